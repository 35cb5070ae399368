// Package http_test checks the guard under real routers and their middleware, behind
// real proxies, and beside released nodes.
package http_test

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"
	gingzip "github.com/gin-contrib/gzip"
	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	chimw "github.com/go-chi/chi/v5/middleware"
	"github.com/labstack/echo/v4"
	echomw "github.com/labstack/echo/v4/middleware"

	"github.com/tenure/tenure/ginmw"
	"github.com/tenure/tenure/httpmw"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/memstore"
)

// An app's error goes to the router's error handling.
type app func(http.ResponseWriter, *http.Request) error

// A router puts its usual middleware, and then the guard of e if there is one, before app.
type router func(e *leader.Elector, app app) http.Handler

var routers = map[string]router{
	"chi": func(e *leader.Elector, app app) http.Handler {
		r := chi.NewRouter()
		r.Use(chimw.Recoverer, chimw.AllowContentType("application/json"), chimw.RequestSize(16<<20), chimw.Compress(1), chimw.NoCache)
		if e != nil {
			r.Use(httpmw.New(e).Proxy)
		}
		r.HandleFunc("/*", func(w http.ResponseWriter, r *http.Request) {
			if err := app(w, r); err != nil && r.Context().Err() == nil {
				http.Error(w, err.Error(), http.StatusInternalServerError)
			}
		})
		return r
	},
	"Echo": func(e *leader.Elector, app app) http.Handler {
		r := echo.New()
		r.Use(echomw.Recover(), echomw.CORS(), echomw.BodyLimit("16M"), echomw.Decompress(), echomw.Gzip())
		if e != nil {
			r.Use(echo.WrapMiddleware(httpmw.New(e).Proxy))
		}
		r.Any("/*", func(c echo.Context) error { return app(c.Response(), c.Request()) })
		return r
	},
	"Gin": func(e *leader.Elector, app app) http.Handler {
		r := gin.New()
		r.Use(gin.Recovery(), gingzip.Gzip(1, gingzip.WithDecompressFn(gingzip.DefaultDecompressHandle)), func(c *gin.Context) {
			c.Next()
			if len(c.Errors) > 0 {
				c.JSON(http.StatusInternalServerError, gin.H{"error": c.Errors.String()})
			}
		})
		if e != nil {
			r.Use(ginmw.New(e).Proxy())
		}
		r.Any("/*path", func(c *gin.Context) {
			if err := app(c.Writer, c.Request); err != nil {
				_ = c.Error(err)
			}
		})
		return r
	},
}

// A service is a leader, a follower, and a server without a guard.
type service struct {
	*testing.T
	leader              *leader.Elector
	follower, unguarded string
	client              *http.Client
	runs                atomic.Int64
}

// A patientConn reads the reply even if the rest of its upload was refused. Go's client
// loses the reply if it stalls for the half second that a server lingers.
type patientConn struct{ net.Conn }

func (c patientConn) Write(p []byte) (int, error) {
	_, _ = c.Conn.Write(p) // The reader finds that the connection is broken.
	return len(p), nil
}

func dialPatiently(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	return patientConn{conn}, err
}

func startService(t *testing.T, route router, inFront sidecar) *service {
	s, store := &service{T: t, client: &http.Client{Transport: &http.Transport{DialContext: dialPatiently}, Timeout: testenv.Patience}}, memstore.New()
	t.Cleanup(s.client.CloseIdleConnections)
	for _, id := range []string{"leader", "follower"} {
		server := httptest.NewUnstartedServer(nil)
		t.Cleanup(server.Close)
		e := testenv.StartElector(t, store, "web", leader.WithID(id), leader.WithTTL(time.Minute), leader.WithDrainTimeout(0),
			leader.WithAddress(inFront(t, server.Listener.Addr().String())))
		server.Config.Handler = route(e, s.app)
		server.Start()
		if s.leader == nil {
			s.leader = e
		}
		testenv.Follows(t, e, s.leader)
		s.follower = server.URL
	}
	plain := httptest.NewServer(route(nil, s.app))
	t.Cleanup(plain.Close)
	s.unguarded = plain.URL
	return s
}

// app describes the request that it got, with the status and padding that the query asks for.
func (s *service) app(w http.ResponseWriter, r *http.Request) error {
	s.runs.Add(1)
	switch r.URL.Path {
	case "/deny":
		http.Error(w, "who are you?", http.StatusUnauthorized)
		return nil
	case "/fail":
		return io.ErrNoProgress
	case "/resign":
		_ = s.leader.Resign(r.Context())
		<-r.Context().Done()
		return r.Context().Err()
	case "/events":
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, "data: first\n\n")
		err := http.NewResponseController(w).Flush()
		<-r.Context().Done()
		return err
	case "/socket":
		conn, err := websocket.Accept(w, r, nil)
		if err != nil {
			return err
		}
		defer conn.CloseNow() //nolint:errcheck // The peer may have closed it.
		kind, message, _ := conn.Read(r.Context())
		return conn.Write(r.Context(), kind, message)
	}
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header()["Set-Cookie"] = []string{"a=1", "b=2"}
	if status, err := strconv.Atoi(r.URL.Query().Get("status")); err == nil {
		w.WriteHeader(status)
	}
	padding, _ := strconv.Atoi(r.URL.Query().Get("padding"))
	_, _ = fmt.Fprintf(w, `"%s %s %s %d %x%s"`, r.Method, r.Host, r.RequestURI, len(body), crc32.ChecksumIEEE(body), strings.Repeat(" ", padding))
	return nil
}

type request struct {
	method, target string
	body           string
	chunked        bool
	header         map[string]string
}

// outcome returns what a client can tell of a request's fate, and how often it ran.
func (s *service) outcome(base string, q request) string {
	var body io.Reader = strings.NewReader(q.body)
	if q.chunked {
		body = io.MultiReader(body)
	}
	r, err := http.NewRequestWithContext(s.Context(), q.method, base+q.target, body)
	testenv.Must(s, err)
	r.Host = "billing.test"
	r.Header.Set("Origin", "http://shop.test")
	if q.body != "" {
		r.Header.Set("Content-Type", "application/json")
	}
	for name, value := range q.header {
		r.Header.Set(name, value)
	}
	before := s.runs.Load()
	res, err := s.client.Do(r)
	testenv.Must(s, err)
	defer res.Body.Close()
	text, err := io.ReadAll(res.Body)
	return fmt.Sprintf("%d, %d runs, %q %q %q, %d bytes (%v): %.150s", res.StatusCode, s.runs.Load()-before,
		res.Header["Content-Type"], res.Header["Set-Cookie"], res.Header["Access-Control-Allow-Origin"], len(text), err, text)
}

func zipped(text string) string {
	var out bytes.Buffer
	zip := gzip.NewWriter(&out)
	_, _ = io.WriteString(zip, text)
	_ = zip.Close()
	return out.String()
}

var requests = map[string]request{
	"a bodiless GET":        {method: "GET", target: "/a%2Fb?x=1;y"},
	"a bodiless POST":       {method: "POST", target: "/"},
	"a bodiless DELETE":     {method: "DELETE", target: "/?status=204"},
	"HEAD":                  {method: "HEAD", target: "/"},
	"a small POST":          {method: "POST", target: "/?status=201", body: "{}"},
	"a chunked POST":        {method: "POST", target: "/", body: "{}", chunked: true},
	"a large PUT":           {method: "PUT", target: "/", body: strings.Repeat("0123456789", 30_000)},
	"an upload with Expect": {method: "PUT", target: "/", body: strings.Repeat("x", 100_000), header: map[string]string{"Expect": "100-continue"}},
	"a gzip body":           {method: "POST", target: "/", body: zipped(strings.Repeat("x", 5000)), header: map[string]string{"Content-Encoding": "gzip"}},
	"a type that is wrong":  {method: "POST", target: "/", body: "x", header: map[string]string{"Content-Type": "text/csv"}},
	"a long 422":            {method: "POST", target: "/?status=422&padding=3000", body: "{}"},
	"a long 200":            {method: "GET", target: "/?padding=500000"},
	"the handler's 503":     {method: "POST", target: "/?status=503", body: "{}"},
	"the handler's 502":     {method: "POST", target: "/?status=502", body: "{}"},
	"the handler's error":   {method: "POST", target: "/fail", body: "{}"},
	"an unread upload":      {method: "PUT", target: "/deny", body: strings.Repeat("x", 8<<20)},
}

func TestFollowerAnswersAsOneServerWould(t *testing.T) {
	gin.SetMode(gin.ReleaseMode)
	for routerName, route := range routers {
		for sidecarName, inFront := range map[string]sidecar{"directly": noSidecar, "behind HAProxy": haproxy, "behind nginx": nginx} {
			t.Run(routerName+"/"+sidecarName, func(t *testing.T) {
				t.Parallel()
				s := startService(t, route, inFront)
				for name, q := range requests {
					if got, want := s.outcome(s.follower, q), s.outcome(s.unguarded, q); got != want {
						t.Errorf("%s:\n got %s\nwant %s", name, got, want)
					}
				}
				s.checkWebSocket()
				s.checkEndOfTerm()
			})
		}
	}
}

func (s *service) checkWebSocket() {
	conn, _, err := websocket.Dial(s.Context(), s.follower+"/socket", &websocket.DialOptions{HTTPClient: s.client}) //nolint:bodyclose // Dial has closed it.
	testenv.Must(s, err)
	defer conn.CloseNow() //nolint:errcheck // The peer may have closed it.
	testenv.Must(s, conn.Write(s.Context(), websocket.MessageText, []byte("hello")))
	if _, message, err := conn.Read(s.Context()); string(message) != "hello" {
		s.Errorf("the WebSocket gave %q (%v)", message, err)
	}
}

// checkEndOfTerm ends the term under an event stream and a handler that returns an error.
func (s *service) checkEndOfTerm() {
	events, err := s.client.Get(s.follower + "/events")
	testenv.Must(s, err)
	defer events.Body.Close()
	if line, err := bufio.NewReader(events.Body).ReadString('\n'); line != "data: first\n" {
		s.Errorf("the stream began with %q (%v)", line, err)
	}
	res, err := s.client.Post(s.follower+"/resign", "application/json", strings.NewReader("{}"))
	testenv.Must(s, err)
	defer res.Body.Close()
	body, err := io.ReadAll(res.Body)
	if res.StatusCode != http.StatusBadGateway || res.Header["Retry-After"] != nil || !json.Valid(body) || !bytes.Contains(body, []byte("leadership_lost")) {
		s.Errorf("the cancelled request got %s with %q (%v)", res.Status, body, err)
	}
	_, err = io.Copy(io.Discard, events.Body)
	testenv.Must(s, err)
}
