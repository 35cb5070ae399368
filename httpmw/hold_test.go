package httpmw_test

import (
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/httpmw"
	"github.com/tenure/tenure/leader"
)

// These behaviours turn on a timeout, which a busy machine would upset on real time.
var timedBehaviours = []func(*cluster){
	stuckNodeIsUnhealthy,
	lostLeaseIsNeverAnEmpty200,
	lostLeaseLeavesHandlersOwnReply,
	handoverWaitsForRequest,
	vanishedFollowerRunsNothing,
	silentLeaderIsNotAwaitedForEver,
	cancelledRequestLeavesItsConnectionUsable,
	unguardedRouteRunsOnce,
	silentLeaderIsNoProofThatNothingRan,
	heldUploadOutlastsReadTimeout,
	holdEndsAtMaxWait,
	forgedHeadersGainNothing,
	bothDirectionsStreamAtOnce,
	lateEndOfAUsedBodyIsRefused,
	successorCatchesUp,
	eventsFlowAndEndAtStepDown,
	holdEndsBeforeWriteTimeout,
	defaultHoldCoversTheDrainTimeout,
	usedConnectionThatClosesCostsNoWait,
	silentClientTimesOutAfterAHold,
	slowErrorIsNotFlushedAtOnce,
}

func TestBehaviourOnFakeTime(t *testing.T) {
	for _, behaviour := range timedBehaviours {
		for _, f := range frameworks {
			for _, p := range []protocol{http1, http1OwnTransport, http2OwnTransport} {
				t.Run(fmt.Sprint(nameOf(behaviour), "/", f.name, "/", p), func(t *testing.T) { onFakeTime(t, f, p, behaviour) })
			}
		}
	}
}

func onFakeTime(t *testing.T, f framework, p protocol, behaviour func(*cluster)) {
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Second) }) // A server lingers before it closes a connection.
		behaviour(newClusterOn(t, &pipeNetwork{listeners: map[string]*pipeListener{}}, f, p))
	})
}

func holdEndsBeforeWriteTimeout(c *cluster) {
	c.server = func(s *http.Server) { s.WriteTimeout = 3 * time.Second }
	b, began := c.start("b", leader.WithObserveOnly()), time.Now()
	c.want(c.get(b.url), 503, "no_leader")
	equal(c, "held for", time.Since(began), 2700*time.Millisecond)
}

func defaultHoldCoversTheDrainTimeout(c *cluster) {
	c.election = []leader.Option{leader.WithTTL(time.Second), leader.WithDrainTimeout(30 * time.Second)}
	c.client.Timeout = time.Hour
	a, b := c.pair()
	time.AfterFunc(30*time.Second, c.drain(a))
	began := time.Now()
	local := later(func() reply { return c.post(a.url, "x") })
	c.wantEcho(c.post(b.url, "y"), b, "y")
	c.wantEcho(<-local, b, "x")
	equal(c, "held through the drain", time.Since(began) > 29*time.Second, true)
}

// The leader closes an idle connection just as a request is sent on it.
func usedConnectionThatClosesCostsNoWait(c *cluster) {
	var arrivals atomic.Int64
	c.options, c.server = append(c.options, httpmw.WithMaxWait(0)), exposeConns
	c.before = func(_ http.ResponseWriter, r *http.Request) {
		if arrivals.Add(1) == 2 {
			hangUp(r)
		}
	}
	a := c.add("a")
	c.before = nil
	b := c.add("b")
	c.wantEcho(c.post(b.url, "x"), a, "x")
	c.wantEcho(c.post(b.url, "y"), a, "y")
	equal(c, "tries", arrivals.Load(), 3)
	c.wantRuns(2)
}

// The client asks whether to send its body, is held, and then sends none.
func silentClientTimesOutAfterAHold(c *cluster) {
	c.server = func(s *http.Server) { s.ReadTimeout = 2 * time.Second }
	b := c.start("b", leader.WithObserveOnly())
	body, never := io.Pipe()
	defer time.AfterFunc(20*time.Second, func() { _ = never.Close() }).Stop()
	defer never.Close()
	r := c.request(http.MethodPost, b.url, body, "Expect", "100-continue")
	r.ContentLength = 10
	got := later(func() reply { return c.do(r) })
	time.Sleep(5 * time.Second)
	c.add("a")
	c.want(<-got, 400, "bad_body")
}

// A flushCounter stands for middleware that buffers, where a flush would send 200.
type flushCounter struct {
	http.ResponseWriter
	flushes *atomic.Int64
}

func (w flushCounter) Flush() { w.flushes.Add(1) }

// To the follower, a leader that pauses looks like one that is busy, or far away.
func slowErrorIsNotFlushedAtOnce(c *cluster) {
	c.app = func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(http.StatusUnprocessableEntity)
		fmt.Fprint(w, pattern(10_000))
		pause, _ := time.ParseDuration(r.URL.RawQuery)
		time.Sleep(pause)
	}
	c.add("a")
	var flushes atomic.Int64
	c.around = func(_ *leader.Elector, next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { next.ServeHTTP(flushCounter{w, &flushes}, r) })
	}
	b := c.add("b")
	c.want(c.get(b.url+"?4s"), 422, pattern(10_000))
	equal(c, "flushes of a slow reply", flushes.Load(), 0)
	c.want(c.get(b.url+"?6s"), 422, pattern(10_000))
	equal(c, "flushes of a stream", flushes.Load(), 1)
}

func TestLeaderWaitsForABusyFollowerUnlessItDrains(t *testing.T) {
	const never = time.Hour
	for name, test := range map[string]struct {
		bodyAfter, drainAfter, replyAfter time.Duration
		status                            int
	}{
		"a busy follower":              {9 * time.Second, never, 9 * time.Second, 200},
		"a vanished one":               {never, never, 10 * time.Second, 503},
		"a quick one in a drain":       {time.Second, time.Millisecond, time.Second, 200},
		"a vanished one in a drain":    {never, time.Millisecond, 2 * time.Second, 503},
		"a vanished one, then a drain": {never, 5 * time.Second, 5 * time.Second, 503},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, frameworks[0], http1, func(c *cluster) {
				a := c.add("a")
				body, upload := io.Pipe()
				defer upload.Close()
				defer time.AfterFunc(test.bodyAfter, func() { _ = upload.Close() }).Stop()
				defer time.AfterFunc(test.drainAfter, func() { _ = a.Resign(c.Context()) }).Stop()
				began := time.Now()
				c.want(c.do(c.request(http.MethodPost, a.url, body, "Tenure-Forward", "1 1 abc body")), test.status, "")
				equal(c, "the reply came after", time.Since(began), test.replyAfter)
			})
		})
	}
}
