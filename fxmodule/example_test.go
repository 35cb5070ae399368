package leaderfx_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/fx"

	leaderfx "github.com/tenure/tenure/fxmodule"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/memstore"
	"github.com/tenure/tenure/leader/pgstore"
	"github.com/tenure/tenure/leader/redisstore"
	"github.com/tenure/tenure/shard"
)

func newStore() leader.Store { return memstore.New() }

// run is app.Run, but stops when done is closed and not at a signal.
func run(app *fx.App, done <-chan struct{}) {
	if err := app.Start(context.Background()); err != nil {
		log.Fatal(err)
	}
	<-done
	if err := app.Stop(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func Example() {
	leading := make(chan struct{})
	reconcile := func(ctx context.Context) error {
		fmt.Println("leading")
		close(leading)
		<-ctx.Done()
		fmt.Println(context.Cause(ctx))
		return nil
	}

	app := fx.New(
		fx.Provide(newStore, leaderfx.Module),
		fx.Supply(leaderfx.Config{Name: "billing", Address: "10.0.0.7:8080"}),
		fx.Invoke(func(lc fx.Lifecycle, e *leader.Elector) {
			lc.Append(leaderfx.WhileLeader(e, reconcile))
		}),
		leaderfx.Campaign,
	)

	run(app, leading)
	// Output:
	// leading
	// leader: leadership lost: stopped
}

func ExampleNamed() {
	type electors struct {
		fx.In
		Main    *leader.Elector
		Reports *leader.Elector `name:"reports"`
	}
	fx.New(
		fx.Provide(newStore, leaderfx.Module),
		leaderfx.Named("reports", leader.WithTTL(30*time.Second)),
		fx.Invoke(func(e electors) { fmt.Println(e.Main.Name(), e.Reports.Name()) }),
		leaderfx.Campaign,
	)
	// Output: master reports
}

func ExampleShards() {
	serveShard := func(ctx context.Context, _ int) error { <-ctx.Done(); return nil }
	fx.New(
		fx.Provide(newStore),
		leaderfx.Shards("tenants", 64),
		fx.Invoke(func(lc fx.Lifecycle, g *shard.Group) {
			lc.Append(leaderfx.WhileOwner(g, serveShard))
		}),
		leaderfx.Campaign,
	).Run()
}

func Example_postgres() {
	openStore := func(lc fx.Lifecycle) (leader.Store, error) {
		store, err := pgstore.Open(os.Getenv("DATABASE_URL"))
		if err != nil {
			return nil, err
		}
		lc.Append(fx.StopHook(store.Close))
		return store, nil
	}
	fx.New(fx.Provide(openStore, leaderfx.Module), leaderfx.Campaign).Run()
}

func ExampleConfig_sentinel() {
	sentinels := &redis.FailoverOptions{MasterName: "main", SentinelAddrs: []string{"s1:26379", "s2:26379", "s3:26379"}}
	fx.New(
		fx.Provide(func() *redis.Client { return redis.NewFailoverClient(sentinels) }),
		fx.Supply(leaderfx.Config{StoreOptions: []redisstore.Option{redisstore.WithSentinels(sentinels)}}),
		fx.Provide(leaderfx.Module),
		leaderfx.Campaign,
	).Run()
}
