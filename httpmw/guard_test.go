package httpmw_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"os"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tenure/tenure/httpmw"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/memstore"
)

// TestBehaviour runs one table against both packages, on both versions of HTTP.
func TestBehaviour(t *testing.T) {
	runBehaviours(t, allBehaviours, frameworks, http1, http2OwnTransport)
}

// ginmw has no part in how a follower connects.
func TestBehaviourOnOtherConnections(t *testing.T) {
	runBehaviours(t, allBehaviours, frameworks[:1], http1TLS, http1OwnTransport)
}

var allBehaviours = slices.Concat(guardBehaviours, routeBehaviours, faultBehaviours, streamBehaviours, middlewareBehaviours, outcomeBehaviours)

func runBehaviours(t *testing.T, behaviours []func(*cluster), frameworks []framework, protocols ...protocol) {
	t.Parallel()
	for _, behaviour := range behaviours {
		t.Run(nameOf(behaviour), func(t *testing.T) {
			t.Parallel()
			// The variants mostly wait, so they run at once whatever -parallel says.
			var variants sync.WaitGroup
			for _, f := range frameworks {
				for _, p := range protocols {
					variants.Go(func() {
						t.Run(fmt.Sprint(f.name, "/", p), func(t *testing.T) { behaviour(newCluster(t, f, p)) })
					})
				}
			}
			variants.Wait()
		})
	}
}

func nameOf(behaviour func(*cluster)) string {
	name := runtime.FuncForPC(reflect.ValueOf(behaviour).Pointer()).Name()
	return name[strings.LastIndex(name, ".")+1:]
}

var guardBehaviours = []func(*cluster){
	onlyTheLeaderServes,
	replyCanBeReplaced,
	exemptRequestsRunAnywhere,
	probesTellRolesApart,
	panicFreesTheTerm,
	uploadLeavesNoFiles,
	nilElectorRefuses,
}

func onlyTheLeaderServes(c *cluster) {
	c.mode = only
	a, b := c.pair()
	c.wantEcho(c.post(a.url, "x"), a, "x")
	got := c.post(b.url, "x")
	c.want(got, 503, `"error":"not_leader"`)
	equal(c, "Retry-After", got.header.Get("Retry-After"), "1")
	equal(c, "Cache-Control", got.header.Get("Cache-Control"), "no-store")
	equal(c, "Content-Type", got.header.Get("Content-Type"), "application/json")
	equal(c, "shows an address", strings.Contains(fmt.Sprint(got), "127.0.0.1"), false)
	c.drain(a)
	c.want(c.post(a.url, "x"), 503, "not_leader")
	c.wantRuns(1)
}

func replyCanBeReplaced(c *cluster) {
	c.options = append(c.options, nil, httpmw.WithMaxWait(0), httpmw.WithUnavailable(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, "ours: "+string(httpmw.ReasonOf(r)), http.StatusMisdirectedRequest)
	})))
	a := c.add("a")
	c.mode = only
	c.want(c.get(c.add("b").url), 421, "ours: not_leader")
	c.drain(a)
	c.want(c.get(a.url), 421, "ours: no_leader")
	c.wantRuns(0)
}

func exemptRequestsRunAnywhere(c *cluster) {
	c.options = append(c.options,
		httpmw.WithExempt(func(r *http.Request) bool { return r.Method == http.MethodGet }),
		httpmw.WithExempt(func(r *http.Request) bool { return r.URL.Path == "/open" }))
	a, b := c.pair()
	for _, got := range []reply{c.get(a.url), c.get(b.url), c.post(b.url+"/open", "")} {
		c.want(got, 200, "")
		equal(c, "token", got.header.Get("Token"), "0")
	}
	c.wantEcho(c.post(b.url, "x"), a, "x")
}

func probesTellRolesApart(c *cluster) {
	a, b := c.pair()
	c.want(c.get(a.url+"/leader"), 200, "true")
	c.want(c.get(b.url+"/leader"), 503, "false")
	c.want(c.get(b.url+"/health"), 200, "true")
	c.want(c.get(b.url+"/status"), 200, fmt.Sprintf(
		`{"election":"web","id":"b","role":"follower","leader":{"id":"a","address":%q,"token":%d},"reason":"new_leader"}`, a.address, a.token()))
	testenv.Must(c, b.Stop(c.Context()))
	c.want(c.get(b.url+"/health"), 503, "false")
	c.drain(a)
	c.want(c.get(a.url+"/leader"), 503, "false")
	c.want(c.get(a.url+"/health"), 200, "true")
}

func handoverWaitsForRequest(c *cluster) {
	finish := make(chan struct{})
	c.app = func(w http.ResponseWriter, r *http.Request) {
		<-leader.Draining(r.Context())
		<-finish
		fmt.Fprint(w, "finished: ", r.Context().Err())
	}
	a, b := c.pair()
	// A client that would also take a stream gets no less for it.
	got := later(func() reply { return c.post(b.url, "x", "Accept", "text/event-stream, application/json") })
	testenv.Eventually(c, "the handler", func() bool { return c.runs.Load() == 1 })
	c.drain(a)()
	time.Sleep(50 * time.Millisecond)
	equal(c, "the follower leads", b.IsLeader(), false)
	close(finish)
	c.want(<-got, 200, "finished: <nil>")
	testenv.Eventually(c, "the handover", b.IsLeader)
}

// loseLease sends a request through a follower, and cuts off the leader that runs it.
func loseLease(c *cluster, then http.HandlerFunc) reply {
	c.election = shortTTL
	c.app = func(w http.ResponseWriter, r *http.Request) {
		c.store.SetPartitioned("a", true)
		<-r.Context().Done()
		equal(c, "the cause is ErrLeadershipLost", errors.Is(context.Cause(r.Context()), leader.ErrLeadershipLost), true)
		then(w, r)
	}
	_, b := c.pair()
	defer c.wantRuns(1)
	return c.post(b.url, "x")
}

func lostLeaseIsNeverAnEmpty200(c *cluster) {
	c.options = append(c.options, httpmw.WithUnavailable(http.NotFoundHandler())) // It is not for a handler that has run.
	got := loseLease(c, func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Content-Length", "3") })
	c.want(got, 502, "leadership_lost")
	equal(c, "Retry-After", got.header.Get("Retry-After"), "")
}

func lostLeaseLeavesHandlersOwnReply(c *cluster) {
	got := loseLease(c, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusConflict) })
	c.want(got, 409, "")
	equal(c, "body", got.body, "")
}

func panicFreesTheTerm(c *cluster) {
	c.app = func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }
	a, _ := c.pair()
	c.post(a.url, "x", "Accept", "text/event-stream")
	c.wantRuns(1)
	testenv.Must(c, a.Resign(c.Context()))
}

func uploadLeavesNoFiles(c *cluster) {
	c.app = func(w http.ResponseWriter, r *http.Request) {
		if r.ParseMultipartForm(0) == nil {
			f, _, _ := r.FormFile("f")
			defer f.Close()
			fmt.Fprint(w, f.(*os.File).Name())
		}
	}
	a := c.add("a")
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	file, _ := form.CreateFormFile("f", "f")
	_, _ = io.WriteString(file, "content")
	testenv.Must(c, form.Close())
	got := c.post(a.url, body.String(), "Content-Type", form.FormDataContentType())
	c.want(got, 200, "multipart")
	testenv.Eventually(c, "the file to go", func() bool {
		_, err := os.Stat(got.body)
		return os.IsNotExist(err)
	})
}

func nilElectorRefuses(c *cluster) {
	l := c.listen()
	c.serve(l, c.build(nil, proxy, echo, nil, httpmw.WithLogger(quiet)))
	c.want(c.get("http://"+l.Addr().String()), 503, "no_leader")
}

func stuckNodeIsUnhealthy(c *cluster) {
	a := c.add("a", leader.WithTTL(2*time.Second), leader.WithDrainTimeout(0))
	finish := c.drain(a)
	testenv.Eventually(c, "ill health", func() bool { return c.get(a.url+"/health").code == 503 })
	finish()
	testenv.Eventually(c, "recovery", func() bool { return c.get(a.url+"/health").code == 200 })
}

func TestElectorThatWasNeverStartedIsUnhealthy(t *testing.T) {
	e, err := leader.New(memstore.New(), "web")
	testenv.Must(t, err)
	w := httptest.NewRecorder()
	httpmw.New(e).Health().ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	equal(t, "status", w.Code, http.StatusServiceUnavailable)
	equal(t, "body", w.Body.String(), `{"healthy":false,"reason":"the elector is not started: call Start or Run"}`+"\n")
}

func TestNilHandlerIsRefusedAtOnce(t *testing.T) {
	g := httpmw.New(elect(t, memstore.New(), "a"))
	for _, middleware := range []func(http.Handler) http.Handler{g.Only, g.Redirect, g.Proxy} {
		for _, next := range []http.Handler{nil, http.HandlerFunc(nil), (*http.ServeMux)(nil)} {
			func() {
				defer func() { equal(t, "panic", recover(), "httpmw: the handler is nil") }()
				middleware(next)
			}()
		}
	}
}
