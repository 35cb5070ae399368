package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/tenure/tenure/httpmw"
	"github.com/tenure/tenure/internal/openstore"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/shard"
)

// allTenants stands for a table in the service's database.
func allTenants() (names []string) {
	for i := range tenants {
		names = append(names, fmt.Sprint("tenant-", i))
	}
	return names
}

// A receipt is a replica's reply to an order.
type receipt struct {
	Replica string
	Token   int64
}

// A share is what one replica runs.
type share struct {
	Shards  int
	Workers []string // their tenants
}

// serve is one replica. It prints its address and then each order that it takes, and
// stops gracefully when its standard input is closed.
func serve(id, url string, ttl time.Duration) error {
	store, err := openstore.Open(url, "")
	if err != nil {
		return err
	}
	defer store.Close()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	fmt.Println(listener.Addr())
	slog.SetLogLoggerLevel(slog.LevelWarn)
	g, err := shard.New(store, "tenants-example", shards,
		leader.WithID(id), leader.WithAddress(listener.Addr().String()), leader.WithTTL(ttl))
	if err != nil {
		return err
	}

	var running sync.Map // the tenants whose workers run here
	work := func(ctx context.Context, tenant string) {
		running.Store(tenant, true)
		defer running.Delete(tenant)
		<-ctx.Done() // A real worker would now read the tenant's queue, or sync its data.
	}
	go g.WhileOwner(context.Background(), func(ctx context.Context, shard int) error { //nolint:errcheck // it returns nil when the group stops
		var workers sync.WaitGroup
		for _, tenant := range allTenants() {
			if g.Of(tenant) == shard {
				workers.Go(func() { work(ctx, tenant) })
			}
		}
		workers.Wait()
		return nil
	})

	mux := http.NewServeMux()
	guard := httpmw.ByKey(g, func(r *http.Request) string { return r.PathValue("tenant") })
	mux.Handle("POST /tenants/{tenant}/orders", guard.Proxy(takeOrder(id)))
	mux.HandleFunc("GET /share", func(w http.ResponseWriter, _ *http.Request) {
		s := share{Shards: len(g.Status().Owned)}
		for tenant := range running.Range {
			s.Workers = append(s.Workers, fmt.Sprint(tenant))
		}
		_ = json.NewEncoder(w).Encode(s) // the client has gone
	})
	server := &http.Server{Handler: mux, ReadHeaderTimeout: time.Minute}
	go server.Serve(listener) //nolint:errcheck // it returns when the server is shut down

	if err := g.Start(); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, os.Stdin)
	return errors.Join(err, g.Stop(context.Background()), server.Shutdown(context.Background()))
}

// takeOrder runs on the owner of the request's tenant.
func takeOrder(id string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var order int64
		if _, err := fmt.Fscan(r.Body, &order); err != nil {
			http.Error(w, "the body must be the number of an order", http.StatusBadRequest)
			return
		}
		fmt.Println(order)
		time.Sleep(5 * time.Millisecond) // so that moves find requests to wait for
		token, _ := leader.Token(r.Context())
		_ = json.NewEncoder(w).Encode(receipt{id, token}) // the client has gone
	}
}
