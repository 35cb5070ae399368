package ginmw_test

// The behaviour that both packages share is tested in httpmw, against both.

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"go.uber.org/fx"

	"github.com/tenure/tenure/ginmw"
	"github.com/tenure/tenure/internal/leaks"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/memstore"
)

func TestMain(m *testing.M) {
	gin.SetMode(gin.ReleaseMode)
	leaks.Main(m)
}

// elect returns a node that knows a leader: itself, if it is the store's first.
func elect(t *testing.T, store leader.Store, opts ...leader.Option) *leader.Elector {
	e, err := leader.New(store, "web", append([]leader.Option{
		leader.WithLogger(slog.New(slog.DiscardHandler)), leader.WithTTL(time.Minute), leader.WithDrainTimeout(time.Minute),
	}, opts...)...)
	testenv.Must(t, err)
	testenv.Must(t, e.Start())
	t.Cleanup(func() { _ = e.Stop(context.Background()) })
	_, err = e.WaitForLeader(t.Context())
	testenv.Must(t, err)
	return e
}

func get(handlers ...gin.HandlerFunc) *httptest.ResponseRecorder {
	router, w := gin.New(), httptest.NewRecorder()
	router.GET("/", handlers...)
	router.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	return w
}

func TestNewFitsFx(t *testing.T) {
	var guard *ginmw.Guard
	testenv.Must(t, fx.New(fx.NopLogger, fx.Supply(elect(t, memstore.New())), fx.Provide(ginmw.New), fx.Populate(&guard)).Err())
	if w := get(guard.LeaderProbe()); w.Code != http.StatusOK {
		t.Errorf("the probe says %d", w.Code)
	}
}

func TestEarlierMiddlewareGetsItsContextBack(t *testing.T) {
	e := elect(t, memstore.New())
	guard := ginmw.New(e)
	var token int64
	w := get(func(c *gin.Context) {
		r, w := c.Request, c.Writer
		c.Next()
		if _, ok := ginmw.Token(c); ok || len(c.Keys) > 0 || c.Request != r || c.Writer != w || c.IsAborted() {
			t.Error("the guard left its mark on the context")
		}
	}, guard.Only(), guard.Proxy(), func(c *gin.Context) {
		token, _ = ginmw.Token(c)
		c.Status(http.StatusNoContent)
	})
	if want := e.Status().Leader.Token; token != want || w.Code != http.StatusNoContent {
		t.Errorf("got %d with token %d, want 204 with %d", w.Code, token, want)
	}
}

func TestGinContextBelongsToTheWork(t *testing.T) {
	e := elect(t, memstore.New())
	guard, want := ginmw.New(e), e.Status().Leader.Token
	check := func(c *gin.Context) {
		if token, _ := leader.Token(c); token != want {
			t.Fatalf("got token %d, want %d", token, want)
		}
	}
	get(guard.Only(), func(c *gin.Context) {
		c.Next()
		check(c)
		ctx, cancel := context.WithTimeout(c, testenv.Patience)
		defer cancel()
		testenv.Must(t, e.Resign(ctx)) // it would wait for its own request
	}, guard.Only(), check)
}

func TestReplyIsAGinHandler(t *testing.T) {
	store := memstore.New()
	elect(t, store)
	guard := ginmw.New(elect(t, store), ginmw.WithUnavailable(func(c *gin.Context) {
		c.String(http.StatusTeapot, "ours")
		c.Next()
	}))
	w := get(guard.Only(), func(*gin.Context) { t.Error("the handler ran on a follower") })
	if w.Code != http.StatusTeapot || w.Body.String() != "ours" {
		t.Errorf("got %d %q", w.Code, w.Body)
	}
}

func TestStatus200AloneIsNoAnswer(t *testing.T) {
	e := elect(t, memstore.New(), leader.WithDrainTimeout(0))
	w := get(ginmw.New(e).Only(), func(c *gin.Context) {
		c.Status(http.StatusOK)
		testenv.Must(t, e.Resign(c.Request.Context()))
		<-c.Request.Context().Done()
	})
	if w.Code != http.StatusBadGateway {
		t.Errorf("got %d", w.Code)
	}
}

func TestStreamEndsAtStepDown(t *testing.T) {
	e := elect(t, memstore.New())
	deadline := time.Now().Add(testenv.Patience)
	get(ginmw.New(e).Only(), func(c *gin.Context) {
		testenv.Must(t, e.Resign(c.Request.Context()))
		ended := c.Stream(func(io.Writer) bool {
			c.SSEvent("tick", 1)
			time.Sleep(time.Millisecond)
			return time.Now().Before(deadline)
		})
		if !ended {
			t.Error("the stream went on")
		}
	})
}

// wrapped has no Unwrap, like the writers of most Gin middleware.
type wrapped struct{ gin.ResponseWriter }

func TestCutResponseIsBrokenBehindAWrappedWriter(t *testing.T) {
	back := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		_, _ = io.WriteString(w, "the first half")
		w.(http.Flusher).Flush()
		panic(http.ErrAbortHandler)
	}))
	defer back.Close()
	store, router := memstore.New(), gin.New()
	elect(t, store, leader.WithAddress(back.URL))
	router.Use(gin.RecoveryWithWriter(io.Discard), func(c *gin.Context) { c.Writer = &wrapped{c.Writer} })
	router.GET("/", ginmw.New(elect(t, store)).Proxy())
	front := httptest.NewServer(router)
	defer front.Close()

	res, err := front.Client().Get(front.URL)
	testenv.Must(t, err)
	defer res.Body.Close()
	if body, err := io.ReadAll(res.Body); err == nil {
		t.Errorf("%q arrived as if it were whole", body)
	}
}

func TestErrorMiddlewareAddsNothingToTheGuardsReply(t *testing.T) {
	e := elect(t, memstore.New(), leader.WithDrainTimeout(0))
	report := func(c *gin.Context) {
		c.Next()
		if len(c.Errors) == 0 {
			t.Error("the handler's error is lost")
		}
		c.JSON(http.StatusInternalServerError, gin.H{"error": "ours"})
	}
	w := get(report, ginmw.New(elect(t, memstore.New())).Only(), ginmw.New(e).Only(), func(c *gin.Context) {
		testenv.Must(t, e.Resign(c.Request.Context()))
		<-c.Request.Context().Done()
		_ = c.Error(c.Request.Context().Err())
	})
	if w.Code != http.StatusBadGateway || !json.Valid(w.Body.Bytes()) {
		t.Errorf("got %d %s", w.Code, w.Body)
	}
}

// buffered keeps a reply back, and like most such writers it leaves Flush alone.
type buffered struct {
	gin.ResponseWriter
	status int
	body   bytes.Buffer
}

func (w *buffered) WriteHeader(code int)              { w.status = code }
func (w *buffered) Write(p []byte) (int, error)       { return w.body.Write(p) }
func (w *buffered) WriteString(s string) (int, error) { return w.body.WriteString(s) }

func TestStatusSurvivesMiddlewareThatBuffers(t *testing.T) {
	store := memstore.New()
	var front *httptest.Server
	for range 2 {
		router := gin.New()
		front = httptest.NewServer(router)
		defer front.Close()
		router.Use(func(c *gin.Context) {
			w := &buffered{ResponseWriter: c.Writer}
			c.Writer = w
			c.Next()
			c.Writer = w.ResponseWriter
			c.Status(w.status)
			_, _ = w.body.WriteTo(c.Writer)
		}, ginmw.New(elect(t, store, leader.WithAddress(front.URL))).Proxy())
		router.GET("/", func(c *gin.Context) {
			c.Status(http.StatusUnprocessableEntity)
			_, _ = c.Writer.WriteString(c.Query("text"))
		})
	}
	for _, size := range []int{10, 3000, 100_000} {
		res, err := front.Client().Get(front.URL + "?text=" + strings.Repeat("x", size))
		testenv.Must(t, err)
		defer res.Body.Close()
		if n, _ := io.Copy(io.Discard, res.Body); res.StatusCode != http.StatusUnprocessableEntity || int(n) != size {
			t.Errorf("got %s with %d of %d bytes", res.Status, n, size)
		}
	}
}
