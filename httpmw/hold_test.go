package httpmw_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/httpmw"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/memstore"
)

// A pipeListener accepts connections in memory, which can wait on fake time.
type pipeListener chan net.Conn

func (l pipeListener) Accept() (net.Conn, error) {
	if conn, open := <-l; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l pipeListener) Close() error {
	close(l)
	return nil
}

func (pipeListener) Addr() net.Addr { return new(net.TCPAddr) }

func (l pipeListener) dial(context.Context, string, string) (net.Conn, error) {
	near, far := net.Pipe()
	l <- far
	return near, nil
}

// On real time, a busy machine can use up the tenth that is left for the reply.
func TestHoldEndsBeforeWriteTimeout(t *testing.T) {
	for _, f := range frameworks {
		for _, p := range []protocol{http1, http2OwnTransport} {
			t.Run(fmt.Sprint(f.name, "/", p), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					c, l := newCluster(t, f, p), make(pipeListener)
					c.client.Transport.(*http.Transport).DialContext = l.dial
					c.server = func(s *http.Server) { s.WriteTimeout = 3 * time.Second }
					c.serve(l, f.build(elect(t, c.store, "b", leader.WithObserveOnly()), proxy, echo, nil))
					began := time.Now()
					c.want(c.get("http://b.test"), 503, "no_leader")
					equal(c, "held for", time.Since(began), 2700*time.Millisecond)
				})
			})
		}
	}
}

func TestDefaultHoldCoversTheDrainTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := elect(t, memstore.New(), "a", leader.WithTTL(time.Second), leader.WithDrainTimeout(30*time.Second))
		testenv.Leads(t, e)
		go func() {
			_ = e.Do(t.Context(), func(ctx context.Context) error {
				testenv.Must(t, e.Resign(ctx))
				<-ctx.Done()
				return nil
			})
		}()
		synctest.Wait()
		w, began := httptest.NewRecorder(), time.Now()
		httpmw.New(e).Proxy(http.HandlerFunc(echo)).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		equal(t, "status", w.Code, http.StatusOK)
		equal(t, "held through the drain", time.Since(began) >= 30*time.Second, true)
	})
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
			synctest.Test(t, func(t *testing.T) {
				c, l := newCluster(t, frameworks[0], http1), make(pipeListener)
				c.client.Transport.(*http.Transport).DialContext = l.dial
				e := elect(t, c.store, "a")
				testenv.Leads(t, e)
				c.serve(l, c.build(e, proxy, echo, nil))
				body, upload := io.Pipe()
				defer upload.Close()
				defer time.AfterFunc(test.bodyAfter, func() { _ = upload.Close() }).Stop()
				defer time.AfterFunc(test.drainAfter, func() { _ = e.Resign(t.Context()) }).Stop()
				began := time.Now()
				c.want(c.do(c.request(http.MethodPost, "http://a.test", body, "Tenure-Forward", "1 1 abc body")), test.status, "")
				equal(c, "the reply came after", time.Since(began), test.replyAfter)
				time.Sleep(time.Second) // The server lingers before it closes.
			})
		})
	}
}
