package httpmw_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/tenure/tenure/httpmw"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
)

// A request has the outcome that it would have had on one unguarded server, runs at
// most once, and never costs the election its leader.
var outcomeBehaviours = []func(*cluster){
	silentClientCannotKeepTheTerm,
	loneNodeLeadsAgainDespiteASilentClient,
	unreadUploadGetsItsAnswer,
	bodilessRequestPassesFramingChecks,
	middlewaresOwnErrorIsRelayed,
}

// A logger's writer often has no Unwrap.
type opaqueWriter struct{ http.ResponseWriter }

func silentClientCannotKeepTheTerm(c *cluster) {
	c.election = []leader.Option{leader.WithDrainTimeout(50 * time.Millisecond)}
	c.around = func(_ *leader.Elector, next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.RawQuery == "timeout" {
				ctx, cancel := context.WithTimeout(r.Context(), time.Millisecond)
				defer cancel()
				r = r.WithContext(ctx)
			}
			next.ServeHTTP(opaqueWriter{w}, r)
		})
	}
	c.app = func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			_, _ = io.Copy(w, io.LimitReader(zeros{}, 1<<30))
			return
		}
		if r.URL.RawQuery == "timeout" {
			<-r.Context().Done()
		}
		var text string
		_ = json.NewDecoder(r.Body).Decode(&text)
	}
	a, b := c.pair()
	for _, url := range []string{a.url, a.url + "?timeout", b.url} {
		body, upload := io.Pipe()
		defer upload.Close()
		go fmt.Fprint(upload, `"the beginning`)
		later(func() reply { return c.do(c.request(http.MethodPost, url, body)) })
	}
	unread, err := c.client.Get(a.url)
	testenv.Must(c, err)
	defer unread.Body.Close()
	testenv.Eventually(c, "the handlers", func() bool { return c.runs.Load() == 4 })
	c.resign(a)
	testenv.Eventually(c, "the handover", b.IsLeader)
	c.want(c.get(a.url+"/health"), 200, "true")
}

func loneNodeLeadsAgainDespiteASilentClient(c *cluster) {
	a := c.add("a", leader.WithDrainTimeout(50*time.Millisecond))
	token := a.token()
	body, upload := io.Pipe()
	defer upload.Close()
	go fmt.Fprint(upload, "the beginning")
	later(func() reply { return c.do(c.request(http.MethodPost, a.url, body)) })
	testenv.Eventually(c, "the handler", func() bool { return c.runs.Load() == 1 })
	c.resign(a)
	testenv.Eventually(c, "a new term", func() bool { return a.token() > token })
	c.want(c.get(a.url+"/health"), 200, "true")
}

func cancelledRequestLeavesItsConnectionUsable(c *cluster) {
	c.election = []leader.Option{leader.WithDrainTimeout(0)}
	var a *node
	c.app = func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); string(body) == "resign" {
			testenv.Must(c, a.Resign(r.Context()))
			<-r.Context().Done()
			time.Sleep(20 * time.Millisecond)
		}
		fmt.Fprint(w, "cancelled: ", r.Context().Err() != nil)
	}
	a = c.add("a")
	c.want(c.post(a.url, "resign"), 200, "cancelled: true")
	c.want(c.post(a.url, "next"), 200, "cancelled: false")
}

func unreadUploadGetsItsAnswer(c *cluster) {
	deny := func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "who are you?", http.StatusUnauthorized) }
	c.app = deny
	_, b := c.pair()
	for range 5 {
		r := c.request(http.MethodPut, b.url, io.LimitReader(zeros{}, 8<<20))
		r.ContentLength = 8 << 20
		c.want(c.do(r), 401, "who are you?")
	}
	c.wantRuns(5)
}

func bodilessRequestPassesFramingChecks(c *cluster) {
	c.around = func(_ *leader.Elector, next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			var code int
			if _, _ = fmt.Sscan(r.URL.RawQuery, &code); r.ContentLength != 0 {
				w.WriteHeader(code)
			} else {
				next.ServeHTTP(w, r)
			}
		})
	}
	a, b := c.pair()
	for _, code := range []string{"400", "411", "415"} {
		c.wantEcho(c.get(b.url+"?"+code), a, "")
	}
	c.wantEcho(c.post(b.url+"?415", ""), a, "")
	c.wantRuns(4)
}

// The leader's release does not guard the route. It hands over while the handlers run.
func unguardedRouteRunsOnce(c *cluster) {
	finish := make(chan struct{})
	c.mode, c.app = unguarded, func(w http.ResponseWriter, r *http.Request) {
		<-finish
		var code int
		_, _ = fmt.Sscan(r.URL.RawQuery, &code)
		w.WriteHeader(code)
	}
	a := c.add("a")
	c.mode = proxy
	b := c.add("b")
	replies := map[int]<-chan reply{}
	for _, code := range []int{200, 400, 503, 504} {
		replies[code] = later(func() reply { return c.post(fmt.Sprint(b.url, "?", code), "") })
	}
	c.arrived(a, 4)
	time.Sleep(3 * time.Second)
	c.resign(a)
	time.Sleep(300 * time.Millisecond)
	close(finish)
	for code, got := range replies {
		c.want(<-got, code, "")
	}
	c.wantRuns(4)
}

func silentLeaderIsNoProofThatNothingRan(c *cluster) {
	c.mode, c.app = unguarded, func(http.ResponseWriter, *http.Request) { <-c.Context().Done() }
	a := c.add("a")
	c.mode, c.options = proxy, append(c.options, httpmw.WithMaxWait(2*time.Second))
	c.want(c.post(c.add("b").url, ""), 502, "leader_failed")
	equal(c, "requests", a.arrivals.Load(), 1)
}

func middlewaresOwnErrorIsRelayed(c *cluster) {
	c.election = quickRenewals
	c.around = func(*leader.Elector, http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/named" { // It could be a sidecar's now.
				w.Header().Set("Server", "billing")
			}
			http.Error(w, "maintenance", http.StatusServiceUnavailable)
		})
	}
	a := c.add("a")
	c.around = nil
	b := c.add("b")
	c.want(c.post(b.url, "x"), 503, "maintenance")
	c.want(c.post(b.url+"/named", "x"), 503, "maintenance")
	equal(c, "requests", a.arrivals.Load(), 2)
}

func heldUploadOutlastsReadTimeout(c *cluster) {
	const readTimeout = 2 * time.Second
	c.server = func(s *http.Server) { s.ReadTimeout = readTimeout }
	c.app = func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/stall" {
			echo(w, r)
		} else if _, err := io.ReadAll(r.Body); err != nil {
			w.WriteHeader(http.StatusRequestTimeout)
		}
	}
	a, b := c.pair()
	finish := c.drain(a)
	body := pattern(100 << 10)
	forwarded := later(func() reply { return c.post(a.url, body) })
	local := later(func() reply { return c.post(b.url, body) })
	rest, upload := io.Pipe()
	defer upload.Close()
	go fmt.Fprint(upload, "the beginning")
	stalled := later(func() reply { return c.do(c.request(http.MethodPost, b.url+"/stall", rest)) })
	c.arrived(b, 2)
	time.Sleep(readTimeout + 200*time.Millisecond)
	finish()
	c.wantEcho(<-forwarded, b, body)
	c.wantEcho(<-local, b, body)
	c.want(<-stalled, 408, "")
}

func TestOutcomesOverHTTP1(t *testing.T) {
	runBehaviours(t, []func(*cluster){
		answerSurvivesAReset,
		connectionLingersAfterAnEarlyAnswer,
		sidecarsErrorIsHeld,
		redirectReadsNoBody,
		earlyBytesEnterTheTunnel,
		upgradeToH2CIsNotPassedOn,
	}, frameworks, http1)
}

// Released nodes, and middleware in front of the guard, close without lingering.
func answerSurvivesAReset(c *cluster) {
	c.mode, c.app = unguarded, func(w http.ResponseWriter, r *http.Request) {
		_, _ = r.Body.Read(make([]byte, 1))
		http.Error(w, "who are you?", http.StatusUnauthorized)
	}
	c.add("a")
	c.mode = proxy
	b, body := c.add("b"), strings.Repeat("x", 8<<20)
	for range 10 {
		c.want(c.post(b.url, body), 401, "who are you?")
	}
}

// A reset can overtake the answer, so it must not come at once. After "100 Continue",
// net/http does not see to that.
func connectionLingersAfterAnEarlyAnswer(c *cluster) {
	c.app = func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) }
	a, b := c.pair()
	for n, header := range map[*node]string{a: "Tenure-Forward: 1 1 abc body\r\n", b: ""} {
		began := time.Now()
		conn := c.connect(n, "PUT / HTTP/1.1\r\nHost: h\r\nExpect: 100-continue\r\nContent-Length: 1000000000\r\n"+header+"\r\n")
		_, err := io.CopyN(conn, zeros{}, 1e9)
		equal(c, "the upload was cut off", errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE), true)
		equal(c, n.ID()+" lingered", time.Since(began) >= 500*time.Millisecond, true)
	}
}

func sidecarsErrorIsHeld(c *cluster) {
	l := c.listen()
	a, b := c.add("a", leader.WithAddress(l.Addr().String())), c.add("b")
	app, err := url.Parse(a.url)
	testenv.Must(c, err)
	var failures atomic.Int64
	sidecar := httputil.NewSingleHostReverseProxy(app)
	sidecar.Transport = c.transport()
	sidecar.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) {
		failures.Add(1)
		w.WriteHeader(http.StatusBadGateway)
	}
	c.serve(l, sidecar)
	testenv.Must(c, a.server.Close())
	got := later(func() reply { return c.post(b.url, pattern(200_000)) })
	testenv.Eventually(c, "the sidecar to fail", func() bool { return failures.Load() > 0 })
	c.resign(a)
	c.wantEcho(<-got, b, pattern(200_000))
	c.wantRuns(1)
}

// dial sends text to n, and returns a reader of what comes back.
func (c *cluster) dial(n *node, text string) *bufio.Reader {
	return bufio.NewReader(c.connect(n, text))
}

func (c *cluster) connect(n *node, text string) net.Conn {
	conn, err := net.Dial("tcp", strings.TrimPrefix(n.url, "http://"))
	testenv.Must(c, err)
	testenv.CloseLater(c, conn)
	testenv.Must(c, conn.SetDeadline(time.Now().Add(testenv.Patience)))
	fmt.Fprint(conn, text)
	return conn
}

func redirectReadsNoBody(c *cluster) {
	c.mode = redirect
	_, b := c.pair()
	for _, framing := range []string{"Content-Length: 10", "Content-Length: 100000000", "Transfer-Encoding: chunked"} {
		from := c.dial(b, "PUT / HTTP/1.1\r\nHost: h\r\nExpect: 100-continue\r\n"+framing+"\r\n\r\n")
		c.wantLine(from, "HTTP/1.1 307 Temporary Redirect\r")
	}
}

func earlyBytesEnterTheTunnel(c *cluster) {
	c.app = func(w http.ResponseWriter, _ *http.Request) {
		if conn, rw, err := http.NewResponseController(w).Hijack(); err == nil {
			defer conn.Close()
			fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
			line, _ := rw.ReadString('\n')
			fmt.Fprint(conn, line)
		}
	}
	_, b := c.pair()
	all, err := io.ReadAll(c.dial(b, "GET / HTTP/1.1\r\nHost: h\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\nearly\n"))
	testenv.Must(c, err)
	equal(c, "the echo came", strings.HasSuffix(string(all), "\r\n\r\nearly\n"), true)
}

func upgradeToH2CIsNotPassedOn(c *cluster) {
	c.app = func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "Upgrade: ", r.Header["Upgrade"]) }
	_, b := c.pair()
	c.want(c.get(b.url, "Connection", "Upgrade", "Upgrade", "h2c"), 200, "Upgrade: []")
}

// The leader is slow to admit them, so that all are under way at once.
func TestBurstIsNotCountedAsWaiting(t *testing.T) {
	requests := int64(2000)
	if testing.Short() {
		requests = 50
	}
	c := newCluster(t, frameworks[0], http1)
	c.client.Timeout = 4 * testenv.Patience
	c.options = append(c.options, httpmw.WithMaxWaiting(int(requests/2)))
	admit, open := context.WithCancel(t.Context())
	defer open()
	c.before = func(http.ResponseWriter, *http.Request) { <-admit.Done() }
	a := c.add("a")
	c.before = nil
	b := c.add("b")
	var load sync.WaitGroup
	var report sync.Once
	for range requests {
		load.Go(func() {
			if got := c.post(b.url, "x"); got.code != http.StatusOK {
				report.Do(func() { t.Errorf("a request got %d %s (%v)", got.code, got.body, got.err) })
			}
		})
	}
	c.arrived(a, requests)
	time.Sleep(300 * time.Millisecond)
	open()
	load.Wait()
	c.wantRuns(int(requests))
}
