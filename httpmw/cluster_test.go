package httpmw_test

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/tenure/tenure/ginmw"
	"github.com/tenure/tenure/httpmw"
	"github.com/tenure/tenure/internal/leaks"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/memstore"
)

func TestMain(m *testing.M) {
	gin.SetMode(gin.ReleaseMode)
	// A server lingers for half a second before it closes a connection with an unread body.
	leaks.Main(m, "net/http.(*conn).closeWriteAndWait")
}

type mode string

const (
	unguarded mode = "unguarded"
	only      mode = "Only"
	redirect  mode = "Redirect"
	proxy     mode = "Proxy"
)

// A framework puts a guard before app. If before is set, it runs first of all.
type framework struct {
	name  string
	build func(e *leader.Elector, m mode, app, before http.HandlerFunc, opts ...httpmw.Option) http.Handler
}

var frameworks = []framework{
	{"httpmw", func(e *leader.Elector, m mode, app, before http.HandlerFunc, opts ...httpmw.Option) http.Handler {
		g := httpmw.New(e, opts...)
		h := map[mode]http.Handler{unguarded: app, only: g.Only(app), redirect: g.Redirect(app), proxy: g.Proxy(app)}[m]
		probes := map[string]http.Handler{"/status": g.Status(), "/leader": g.LeaderProbe(), "/health": g.Health()}
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if before != nil {
				before(w, r)
			}
			if probe := probes[r.URL.Path]; probe != nil {
				probe.ServeHTTP(w, r)
			} else {
				h.ServeHTTP(w, r)
			}
		})
	}},
	{"ginmw", func(e *leader.Elector, m mode, app, before http.HandlerFunc, opts ...httpmw.Option) http.Handler {
		g, router := ginmw.New(e, opts...), gin.New()
		router.Use(gin.RecoveryWithWriter(io.Discard))
		if before != nil {
			router.Use(gin.WrapF(before))
		}
		router.GET("/status", g.Status())
		router.GET("/leader", g.LeaderProbe())
		router.GET("/health", g.Health())
		if m != unguarded {
			router.Use(map[mode]gin.HandlerFunc{only: g.Only(), redirect: g.Redirect(), proxy: g.Proxy()}[m])
		}
		router.Any("/", gin.WrapF(app))
		router.NoRoute(func(c *gin.Context) { c.Status(http.StatusOK) }, gin.WrapF(app))
		return router
	}},
}

var quiet = slog.New(slog.DiscardHandler)

func elect(tb testing.TB, store leader.Store, id string, opts ...leader.Option) *leader.Elector {
	tb.Helper()
	e, err := leader.New(store, "web", append([]leader.Option{
		leader.WithID(id), leader.WithLogger(quiet), leader.WithTTL(time.Minute), leader.WithDrainTimeout(time.Minute),
	}, opts...)...)
	testenv.Must(tb, err)
	testenv.Must(tb, e.Start())
	tb.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), testenv.Patience)
		defer cancel()
		if _ = e.Stop(ctx); ctx.Err() != nil {
			tb.Errorf("work on %s has not returned", id)
		}
	})
	return e
}

// A cluster is a set of nodes in this process, each with a real server. A test
// sets the fields above the gap before it adds the nodes that they are for.
type cluster struct {
	mode     mode
	app      http.HandlerFunc
	before   http.HandlerFunc
	around   func(*leader.Elector, http.Handler) http.Handler
	options  []httpmw.Option
	election []leader.Option
	server   func(*http.Server)

	*testing.T
	framework
	http2  bool         // between the nodes as well as from the client
	tls    *tls.Config  // for both ends, between the nodes; nil for HTTP
	pipes  *pipeNetwork // nil on real time
	store  *memstore.Store
	client *http.Client
	runs   atomic.Int64 // of app
	log    logBuffer
}

type node struct {
	*leader.Elector
	server   *http.Server
	url      string // for clients
	address  string // for the other nodes
	arrivals atomic.Int64
	active   atomic.Int64
}

type logBuffer struct{ testenv.Buffer }

func (l *logBuffer) count(s string) int { return strings.Count(l.String(), s) }

// A protocol is what the client speaks, and what a follower speaks to the leader.
type protocol string

const (
	http1             protocol = "HTTP1"
	http1TLS          protocol = "HTTP1-WithTLS"
	http1OwnTransport protocol = "HTTP1-WithTransport"
	http2OwnTransport protocol = "HTTP2-WithTransport"
)

func newCluster(t *testing.T, f framework, p protocol) *cluster { return newClusterOn(t, nil, f, p) }

func newClusterOn(t *testing.T, pipes *pipeNetwork, f framework, p protocol) *cluster {
	c := &cluster{T: t, framework: f, http2: p == http2OwnTransport, pipes: pipes, store: memstore.New(), mode: proxy, app: echo}
	if p == http1TLS {
		c.tls = mutualTLS(t)
	}
	c.client = &http.Client{
		Transport:     c.transport(),
		Timeout:       testenv.Patience,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	if pipes == nil { // A busy machine would pass for a client that is slow to begin its body.
		c.options = append(c.options, httpmw.WithFirstByteWait(testenv.Patience))
	}
	if p == http1TLS {
		c.options = append(c.options, httpmw.WithTLS(c.tls))
	} else if p != http1 {
		c.options = append(c.options, httpmw.WithTransport(c.transport()))
	} else if pipes != nil {
		c.options = append(c.options, httpmw.WithDial(pipes.dial))
	}
	return c
}

// mutualTLS returns a configuration for both ends of a connection, which offers HTTP/2
// as a server's does.
func mutualTLS(tb testing.TB) *tls.Config {
	certFile, keyFile, config := testenv.Certificate(tb)
	cert, err := tls.LoadX509KeyPair(certFile, keyFile)
	testenv.Must(tb, err)
	config.Certificates, config.ClientAuth, config.NextProtos = []tls.Certificate{cert}, tls.RequireAnyClientCert, []string{"h2", "http/1.1"}
	return config
}

func (c *cluster) transport() *http.Transport {
	t := &http.Transport{Protocols: new(http.Protocols), DisableCompression: true, DialContext: dialPatiently}
	if c.pipes != nil {
		t.DialContext = c.pipes.dial
	}
	if t.TLSClientConfig = c.tls.Clone(); c.tls != nil {
		t.TLSClientConfig.NextProtos = nil
	}
	t.Protocols.SetHTTP1(!c.http2)
	t.Protocols.SetUnencryptedHTTP2(c.http2)
	c.Cleanup(t.CloseIdleConnections)
	return t
}

// echo answers with the request's body, and names the term in a header.
func echo(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	token, _ := leader.Token(r.Context())
	w.Header().Set("Token", strconv.FormatInt(token, 10))
	_, _ = w.Write(body)
}

func (c *cluster) listen() net.Listener {
	if c.pipes != nil {
		return c.pipes.listen()
	}
	l, err := net.Listen("tcp", testenv.FreeAddr(c))
	testenv.Must(c, err)
	testenv.CloseLater(c, l)
	return l
}

// listenForNodes returns a listener for the cluster's protocol, and its address.
func (c *cluster) listenForNodes() (net.Listener, string) {
	l := c.listen()
	if c.tls == nil {
		return l, "http://" + l.Addr().String()
	}
	return tls.NewListener(l, c.tls), "https://" + l.Addr().String()
}

func (c *cluster) serve(l net.Listener, h http.Handler) *http.Server {
	s := &http.Server{Handler: h, Protocols: new(http.Protocols), ErrorLog: log.New(&c.log, "", 0)}
	s.Protocols.SetHTTP1(true)
	s.Protocols.SetUnencryptedHTTP2(true)
	if c.server != nil {
		c.server(s)
	}
	go func() { _ = s.Serve(l) }()
	c.Cleanup(func() {
		_ = s.Close()
		if c.log.count("panic") > 0 {
			c.Error(c.log.String())
		}
	})
	return s
}

// add starts a node, and waits until it knows a leader.
func (c *cluster) add(id string, opts ...leader.Option) *node {
	n := c.start(id, opts...)
	testenv.Eventually(c, id+" to know a leader", func() bool { return n.token() != 0 })
	return n
}

func (c *cluster) start(id string, opts ...leader.Option) *node {
	l, app := c.listen(), c.app
	n := &node{url: "http://" + l.Addr().String()}
	var secure net.Listener
	if n.address = n.url; c.tls != nil {
		secure, n.address = c.listenForNodes()
	}
	n.Elector = elect(c, c.store, id, append(append([]leader.Option{leader.WithAddress(n.address)}, c.election...), opts...)...)
	h := c.build(n.Elector, c.mode, func(w http.ResponseWriter, r *http.Request) {
		c.runs.Add(1)
		app(w, r)
	}, c.before, append([]httpmw.Option{httpmw.WithLogger(slog.New(slog.NewTextHandler(&c.log, nil)))}, c.options...)...)
	if c.around != nil {
		h = c.around(n.Elector, h)
	}
	n.server = c.serve(l, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		n.arrivals.Add(1)
		n.active.Add(1)
		defer n.active.Add(-1)
		h.ServeHTTP(w, r)
	}))
	if secure != nil {
		go func() { _ = n.server.Serve(secure) }()
	}
	return n
}

// pair returns a leader and a follower.
func (c *cluster) pair() (a, b *node) { return c.add("a"), c.add("b") }

// shortTTL is for a leader that is to lose its lease.
var shortTTL = []leader.Option{leader.WithTTL(2 * time.Second), leader.WithRenewInterval(50 * time.Millisecond)}

// quickRenewals lets a follower soon see that the leader is alive.
var quickRenewals = []leader.Option{leader.WithRenewInterval(50 * time.Millisecond)}

func (n *node) token() int64 { return n.Status().Leader.Token }

// drain makes n step down, and keeps it draining until the result is called.
func (c *cluster) drain(n *node) (finish func()) {
	done := make(chan struct{})
	finish = sync.OnceFunc(func() { close(done) })
	c.Cleanup(finish)
	go func() {
		_ = n.Do(context.Background(), func(ctx context.Context) error {
			defer func() { <-done }()
			return n.Resign(ctx)
		})
	}()
	testenv.Eventually(c, "the drain", func() bool { return n.Status().Role == leader.RoleDraining })
	return finish
}

func (c *cluster) arrived(n *node, count int64) {
	c.Helper()
	testenv.Eventually(c, "a request to reach "+n.ID(), func() bool { return n.arrivals.Load() >= count })
}

type reply struct {
	code            int
	header, trailer http.Header
	body            string
	err             error
}

func (c *cluster) request(method, url string, body io.Reader, header ...string) *http.Request {
	r, err := http.NewRequestWithContext(c.Context(), method, url, body)
	testenv.Must(c, err)
	for i := 0; i < len(header); i += 2 {
		r.Header.Add(header[i], header[i+1])
	}
	return r
}

func (c *cluster) do(r *http.Request) reply {
	res, err := c.client.Do(r)
	if err != nil {
		return reply{err: err}
	}
	defer res.Body.Close()
	if (res.ProtoMajor == 2) != c.http2 {
		c.Errorf("spoke %s", res.Proto)
	}
	body, err := io.ReadAll(res.Body)
	return reply{res.StatusCode, res.Header, res.Trailer, string(body), err}
}

func (c *cluster) get(url string, header ...string) reply {
	return c.do(c.request(http.MethodGet, url, nil, header...))
}

func (c *cluster) post(url, body string, header ...string) reply {
	return c.do(c.request(http.MethodPost, url, strings.NewReader(body), header...))
}

func later(f func() reply) <-chan reply {
	ch := make(chan reply, 1)
	go func() { ch <- f() }()
	return ch
}

// want checks the status, and that the body holds some text.
func (c *cluster) want(got reply, code int, text string) {
	c.Helper()
	if got.err != nil || got.code != code || !strings.Contains(got.body, text) {
		c.Fatalf("got %d %.200q (%v), want %d with %.200q", got.code, got.body, got.err, code, text)
	}
}

// wantEcho checks that a request ran in the term that n knows.
func (c *cluster) wantEcho(got reply, n *node, body string) {
	c.Helper()
	c.want(got, http.StatusOK, body)
	equal(c, "length", len(got.body), len(body))
	equal(c, "token", got.header.Get("Token"), strconv.FormatInt(n.token(), 10))
}

func (c *cluster) wantRuns(n int) {
	c.Helper()
	equal(c, "runs of the handler", c.runs.Load(), int64(n))
}

func equal[T comparable](tb testing.TB, what string, got, want T) {
	tb.Helper()
	if got != want {
		tb.Errorf("%s: got %v, want %v", what, got, want)
	}
}
