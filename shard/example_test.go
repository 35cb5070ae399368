package shard_test

import (
	"context"
	"fmt"
	"log"
	"net/http"

	"github.com/tenure/tenure/httpmw"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/memstore"
	"github.com/tenure/tenure/shard"
)

func Example() {
	store := memstore.New()
	defer store.Close()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	syncTenants := func(ctx context.Context, mine func(tenant string) bool) error {
		if mine("acme") {
			fmt.Println("syncing acme")
			stop()
		}
		<-ctx.Done()
		return nil
	}

	g, err := shard.New(store, "tenants", 64, leader.WithAddress("10.0.0.7:8080"))
	if err != nil {
		log.Fatal(err)
	}
	if err := g.Start(); err != nil {
		log.Fatal(err)
	}
	defer g.Stop(context.Background())

	err = g.WhileOwner(ctx, func(ctx context.Context, shard int) error {
		return syncTenants(ctx, func(tenant string) bool { return g.Of(tenant) == shard })
	})
	fmt.Println(err)
	// Output:
	// syncing acme
	// context canceled
}

func ExampleGroup_For() {
	g, err := shard.New(memstore.New(), "tenants", 64)
	if err != nil {
		log.Fatal(err)
	}
	ctx, tenant := context.Background(), "acme"
	bill := func(context.Context, string) error { return nil }

	err = g.For(tenant).Do(ctx, func(ctx context.Context) error { return bill(ctx, tenant) })

	fmt.Println(err) // The group was never started.
	// Output: leader: this node is not the leader
}

func Example_requests() {
	g, err := shard.New(memstore.New(), "tenants", 64, leader.WithAddress("10.0.0.7:8080"))
	if err != nil {
		log.Fatal(err)
	}
	mux, orders := http.NewServeMux(), http.NotFoundHandler()

	guard := httpmw.ByKey(g, func(r *http.Request) string { return r.PathValue("tenant") })
	mux.Handle("POST /tenants/{tenant}/orders", guard.Proxy(orders))
}
