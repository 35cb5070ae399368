package httpmw_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tenure/tenure/httpmw"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/memstore"
)

var faultBehaviours = []func(*cluster){
	handlersOwn503IsNotRetried,
	closedBeforeAdmissionIsRetried,
	closedAfterAdmissionIsNot,
	cutResponseIsBroken,
	crashIsRiddenOut,
	frozenLeaderIsLeft,
	loopingAddressEnds,
	bodyReadBeforeGuard,
	brokenUploadIsBroken,
	hangUpReachesTheLeader,
	earlyReplyToLargeUpload,
	usersTransportForTLS,
	classicLeaderGetsPlainRequests,
	secondElectionDoesNotForwardAgain,
}

func handlersOwn503IsNotRetried(c *cluster) {
	c.app = func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Tenure-Refused", "0 wait") // as from another service that it called
		http.Error(w, "ours", http.StatusServiceUnavailable)
	}
	_, b := c.pair()
	c.want(c.post(b.url, "x"), 503, "ours")
	c.wantRuns(1)
}

func forgedHeadersGainNothing(c *cluster) {
	c.election = shortTTL
	a, b := c.pair()
	for _, token := range []int64{0, a.token(), 1 << 62} {
		forged := fmt.Sprint("1 ", token, " abc empty")
		c.want(c.post(b.url, "x", "Tenure-Forward", forged), 503, "not_leader")
		c.wantEcho(c.post(a.url, "x", "Tenure-Forward", forged), a, "x")
	}
	c.wantEcho(c.post(b.url, "x", "Tenure-Forward", "nonsense", "Tenure-Refused", "abc wait"), a, "x")
	c.wantRuns(4)
}

type connKey struct{}

// exposeConns lets handlers use hangUp.
func exposeConns(s *http.Server) {
	s.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		return context.WithValue(ctx, connKey{}, conn)
	}
}

func hangUp(r *http.Request) { _ = r.Context().Value(connKey{}).(net.Conn).Close() }

// This is what a server that shuts down does to a request that is just arriving.
func closedBeforeAdmissionIsRetried(c *cluster) {
	var arrivals atomic.Int64
	c.server = exposeConns
	c.before = func(_ http.ResponseWriter, r *http.Request) {
		if arrivals.Add(1)%2 == 0 {
			hangUp(r)
		}
	}
	a := c.add("a")
	c.before = nil
	b := c.add("b")
	for _, size := range []int{1, 0, 100, 200_000} {
		c.wantEcho(c.post(b.url, pattern(size)), a, pattern(size))
	}
	c.wantEcho(c.get(b.url), a, "")
	equal(c, "tries", arrivals.Load(), 9)
	c.wantRuns(5)
}

func closedAfterAdmissionIsNot(c *cluster) {
	c.server = exposeConns
	c.app = func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/fail" {
			hangUp(r)
		}
	}
	_, b := c.pair()
	// On a used connection, Go's transport would repeat the last two by itself.
	for i, r := range []*http.Request{
		c.request(http.MethodPost, b.url+"/fail", strings.NewReader("x")),
		c.request(http.MethodGet, b.url+"/fail", nil),
		c.request(http.MethodPost, b.url+"/fail", nil, "Idempotency-Key", "k"),
	} {
		c.want(c.get(b.url), 200, "")
		c.want(c.do(r), 502, "leader_failed")
		c.wantRuns(2 * (i + 1))
	}
}

func cutResponseIsBroken(c *cluster) {
	cut := make(chan struct{})
	c.server = exposeConns
	c.app = func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "the first half")
		w.(http.Flusher).Flush()
		<-cut
		hangUp(r)
	}
	_, b := c.pair()
	res, err := c.client.Get(b.url)
	close(cut)
	testenv.Must(c, err)
	defer res.Body.Close()
	if body, err := io.ReadAll(res.Body); err == nil {
		c.Fatalf("%q arrived as if it were whole", body)
	}
}

func crashIsRiddenOut(c *cluster) {
	c.election = shortTTL
	a, b := c.pair()
	c.wantEcho(c.post(b.url, "x"), a, "x")
	c.store.SetPartitioned("a", true)
	testenv.Must(c, a.server.Close())
	c.wantEcho(c.post(b.url, pattern(200_000)), b, pattern(200_000))
	c.wantRuns(2)
}

func frozenLeaderIsLeft(c *cluster) {
	c.election = shortTTL
	c.add("a", leader.WithAddress(c.listen().Addr().String())) // connects, and never answers
	b := c.add("b")
	c.store.SetPartitioned("a", true)
	c.wantEcho(c.post(b.url, "x"), b, "x")
}

func vanishedFollowerRunsNothing(c *cluster) {
	a := c.add("a")
	c.wantEcho(c.post(a.url, "x", "Tenure-Forward", "1 1 abc body"), a, "x")
	body, never := io.Pipe()
	defer never.Close()
	got := later(func() reply { return c.do(c.request(http.MethodPost, a.url, body, "Tenure-Forward", "1 1 abc body")) })
	c.arrived(a, 2)
	c.resign(a)
	c.want(<-got, 503, "not_leader")
	c.wantRuns(1)
}

// The wait is two minutes here, which is longer than the client's timeout.
func loopingAddressEnds(c *cluster) {
	l := c.listen()
	c.add("a", leader.WithAddress(l.Addr().String()), leader.WithRenewInterval(50*time.Millisecond))
	b := c.add("b")
	c.serve(l, b.server.Handler)
	c.want(c.post(b.url, "x"), 503, "no_leader")
	equal(c, "log lines", c.log.count("WithAddress"), 1)
	c.wantRuns(0)
}

// Middleware that checks a signature reads the body before the guard can refuse it.
func bodyReadBeforeGuard(c *cluster) {
	c.before = func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
	}
	a, b := c.pair()
	finish := c.drain(a)
	c.want(c.post(b.url, pattern(200_000)), 503, "no_leader")
	small := later(func() reply { return c.post(b.url, pattern(60_000)) })
	c.arrived(a, 3)
	finish()
	c.wantEcho(<-small, b, pattern(60_000))
	c.wantRuns(1)
}

func brokenUploadIsBroken(c *cluster) {
	result := make(chan error, 1)
	body, upload := io.Pipe()
	c.app = func(_ http.ResponseWriter, r *http.Request) {
		upload.CloseWithError(io.ErrClosedPipe)
		_, err := io.ReadAll(r.Body)
		result <- err
	}
	_, b := c.pair()
	go fmt.Fprint(upload, "the first half")
	c.do(c.request(http.MethodPost, b.url, body))
	equal(c, "the upload seemed whole", <-result == nil, false)
}

func hangUpReachesTheLeader(c *cluster) {
	ctx, leave := context.WithCancel(c.Context())
	defer leave()
	c.app = func(_ http.ResponseWriter, r *http.Request) {
		leave()
		<-r.Context().Done()
	}
	a, b := c.pair()
	c.do(c.request(http.MethodGet, b.url, nil).WithContext(ctx))
	testenv.Eventually(c, "the request to end", func() bool { return a.active.Load()+b.active.Load() == 0 })
	c.wantRuns(1)
}

func earlyReplyToLargeUpload(c *cluster) {
	c.app = func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Connection", "close")
		http.Error(w, "too large", http.StatusRequestEntityTooLarge)
	}
	_, b := c.pair()
	body, upload := io.Pipe()
	defer upload.Close()
	go fmt.Fprint(upload, "the beginning")
	c.want(c.do(c.request(http.MethodPost, b.url, body)), 413, "too large")
}

func usersTransportForTLS(c *cluster) {
	s := httptest.NewUnstartedServer(nil)
	a := c.add("a", leader.WithAddress("https://"+s.Listener.Addr().String()))
	s.Config.Handler, s.EnableHTTP2 = a.server.Handler, c.http2
	s.StartTLS()
	c.Cleanup(s.Close)
	c.options = append(c.options, httpmw.WithTransport(s.Client().Transport))
	c.wantEcho(c.post(c.add("b").url, "x"), a, "x")
}

// classicStore shows an election that a node with a classic recipe has won.
type classicStore struct {
	leader.Session
	address string
}

type classicSession struct{ classicStore }

func (s classicStore) Join(string, leader.Candidate, leader.Listener) (leader.Session, error) {
	return classicSession{s}, nil
}

func (s classicStore) Read(context.Context, leader.Request) (leader.Snapshot, error) {
	return leader.Snapshot{Record: leader.Record{State: leader.Foreign, Version: "1", ID: "old", Address: s.address}}, nil
}

func (classicStore) Close() error { return nil }
func (classicSession) Close()     {}

func classicLeaderGetsPlainRequests(c *cluster) {
	c.server = exposeConns
	back, front := c.listen(), c.listen()
	c.serve(back, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if c.runs.Add(1); r.URL.Path == "/fail" {
			hangUp(r)
		}
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%s %q %v %q", r.Method, r.Header["Expect"], r.TransferEncoding, body)
	}))
	c.serve(front, c.build(elect(c, classicStore{address: back.Addr().String()}, "b"), proxy, echo, nil, c.options...))
	url := "http://" + front.Addr().String()
	c.want(c.post(url, "x"), 200, `POST [] [] "x"`)
	c.want(c.post(url, ""), 200, `POST [] [] ""`)
	c.want(c.get(url), 200, `GET [] [] ""`)
	c.want(c.get(url+"/fail"), 502, "leader_failed")
	c.wantRuns(4)
}

// Each node leads one of two elections that guard the same route.
func secondElectionDoesNotForwardAgain(c *cluster) {
	other, l := memstore.New(), c.listen()
	testenv.Eventually(c, "the second election", elect(c, other, "b", leader.WithAddress(l.Addr().String())).IsLeader)
	c.app = c.build(elect(c, other, "a"), proxy, echo, nil, c.options...).ServeHTTP
	a, b := c.pair()
	c.serve(l, b.server.Handler)
	c.want(c.post(b.url, "x"), 503, "not_leader")
	equal(c, "requests", a.arrivals.Load()+b.arrivals.Load(), 2)
}

func silentLeaderIsNotAwaitedForEver(c *cluster) {
	c.election = shortTTL
	thaw := make(chan struct{})
	defer close(thaw)
	c.app = func(http.ResponseWriter, *http.Request) {
		c.store.SetPartitioned("a", true)
		<-thaw
	}
	_, b := c.pair()
	c.want(c.post(b.url, "x"), 502, "leader_failed")
	c.wantRuns(1)
}
