package httpmw_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/tenure/tenure/httpmw"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/memstore"
	"github.com/tenure/tenure/shard"
)

// Two replicas serve one route, and whichever is asked, the leader answers.
func Example() {
	ctx, store := context.Background(), memstore.New()
	var url string
	for _, id := range []string{"first", "second"} {
		server := httptest.NewUnstartedServer(nil)
		e, err := leader.New(store, "billing", leader.WithID(id), leader.WithAddress(server.Listener.Addr().String()))
		if err != nil {
			log.Fatal(err)
		}
		charge := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "charged by ", id) })

		guard := httpmw.New(e)
		mux := http.NewServeMux()
		mux.Handle("GET /healthz", guard.Health())
		mux.Handle("POST /charge", guard.Proxy(charge))

		server.Config.Handler = mux
		server.Start()
		if err := e.Start(); err != nil {
			log.Fatal(err)
		}
		defer func() {
			server.Close()
			_ = e.Stop(ctx)
		}()
		if _, err := e.WaitForLeader(ctx); err != nil {
			log.Fatal(err)
		}
		url = server.URL
	}

	res, err := http.Post(url+"/charge", "", nil)
	if err != nil {
		log.Fatal(err)
	}
	defer res.Body.Close()
	body, _ := io.ReadAll(res.Body)
	fmt.Println(string(body))
	// Output: charged by first
}

// A node leaves the load balancer, hands over, and only then closes its server.
func Example_stopping() {
	const linger = 2 * time.Second // longer than the load balancer takes to notice
	ctx := context.Background()
	terminated, stop := signal.NotifyContext(ctx, syscall.SIGTERM)
	defer stop()
	e, err := leader.New(memstore.New(), "billing", leader.WithAddress("127.0.0.1:8080"))
	if err != nil {
		log.Fatal(err)
	}
	var ready atomic.Bool
	mux := http.NewServeMux()
	mux.Handle("/", httpmw.New(e).Proxy(http.NotFoundHandler()))
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if !ready.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	server := &http.Server{Addr: "127.0.0.1:8080", Handler: mux}
	go func() { log.Print(server.ListenAndServe()) }()
	if err := e.Start(); err != nil {
		log.Fatal(err)
	}
	ready.Store(true)

	<-terminated.Done()
	ready.Store(false)
	time.Sleep(linger)
	err = errors.Join(e.Stop(ctx), server.Shutdown(ctx))
	if err != nil {
		log.Print(err)
	}
}

func ExampleWithExempt() {
	e, err := leader.New(memstore.New(), "billing") // not started, so it does not lead
	if err != nil {
		log.Fatal(err)
	}
	guard := httpmw.New(e, httpmw.WithExempt(func(r *http.Request) bool {
		return r.Method == http.MethodGet
	}))
	handler := guard.Only(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))

	for _, method := range []string{http.MethodGet, http.MethodPost} {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(method, "/", nil))
		fmt.Println(method, w.Code)
	}
	// Output:
	// GET 200
	// POST 503
}

func ExampleByKey() {
	tenants, err := shard.New(memstore.New(), "tenants", 64)
	if err != nil {
		log.Fatal(err)
	}
	if err := tenants.Start(); err != nil {
		log.Fatal(err)
	}
	defer tenants.Stop(context.Background())
	charge := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "charged ", r.PathValue("tenant")) })

	mux := http.NewServeMux()
	guard := httpmw.ByKey(tenants, func(r *http.Request) string { return r.PathValue("tenant") })
	mux.Handle("POST /tenants/{tenant}/charge", guard.Proxy(charge))

	w := httptest.NewRecorder()
	mux.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/tenants/acme/charge", nil))
	fmt.Println(w.Body)
	// Output: charged acme
}
