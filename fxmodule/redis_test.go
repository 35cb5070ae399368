package leaderfx_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/fx"

	leaderfx "github.com/tenure/tenure/fxmodule"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/memstore"
	"github.com/tenure/tenure/leader/redisstore"
)

func config(ttl time.Duration, opts ...redisstore.Option) fx.Option {
	return fx.Supply(leaderfx.Config{ID: "n1", TTL: ttl, StoreOptions: opts})
}

// startLeader starts an application that leads, with a lease so long that no request
// times out. On an empty Redis the first term takes a TTL to begin, so that one is short.
func startLeader(t *testing.T, store fx.Option, storeOpts []redisstore.Option, opts ...fx.Option) (*fx.App, *leader.Elector) {
	t.Helper()
	first, e := start(t, store, config(time.Second, storeOpts...))
	testenv.Leads(t, e)
	_ = first.Stop(t.Context()) // or else its lease runs out
	app, e := start(t, store, config(time.Minute, storeOpts...), fx.Options(opts...))
	testenv.Eventually(t, "a term", e.IsLeader)
	return app, e
}

// storeClosed reports whether store refuses to be joined.
func storeClosed(store leader.Store) bool {
	e, err := leader.New(store, "probe", leader.WithObserveOnly(), leader.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		return false
	}
	defer e.Stop(context.Background())
	return e.Start() != nil
}

func TestLeadsOnEveryKindOfClientAndLeavesItOpen(t *testing.T) {
	t.Parallel()
	type client struct {
		rdb       redis.UniversalClient
		provide   fx.Option
		storeOpts []redisstore.Option
	}
	for name, connect := range map[string]func(*testing.T) client{
		"Client": func(t *testing.T) client {
			rdb := testenv.StartRedis(t).Client()
			return client{rdb, fx.Supply(rdb), nil}
		},
		"UniversalClient": func(t *testing.T) client {
			rdb := redis.NewUniversalClient(&redis.UniversalOptions{Addrs: []string{testenv.StartRedis(t).Addr}})
			return client{rdb, fx.Provide(func() redis.UniversalClient { return rdb }), nil}
		},
		"ClusterClient": func(t *testing.T) client {
			server := testenv.StartRedis(t, "--cluster-enabled", "yes", "--cluster-announce-ip", "127.0.0.1")
			testenv.Must(t, server.Client().ClusterAddSlotsRange(t.Context(), 0, 16383).Err())
			rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{server.Addr}})
			return client{rdb, fx.Supply(rdb), nil}
		},
		"Sentinel": func(t *testing.T) client {
			monitor := "sentinel monitor main " + strings.Replace(testenv.StartRedis(t).Addr, ":", " ", 1) + " 1"
			sentinels := &redis.FailoverOptions{MasterName: "main", SentinelAddrs: []string{testenv.StartSentinel(t, testenv.FreeAddr(t), monitor).Addr}}
			rdb := redis.NewFailoverClient(sentinels)
			if err := newApp(t, fx.Supply(rdb), leaderfx.Campaign).Err(); err == nil ||
				!strings.Contains(err.Error(), "WithSentinels") || !strings.Contains(err.Error(), "Config.StoreOptions") {
				t.Errorf("without its Sentinels: %v", err)
			}
			return client{rdb, fx.Supply(rdb), []redisstore.Option{redisstore.WithSentinels(sentinels)}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := connect(t)
			testenv.CloseLater(t, c.rdb)
			var store leader.Store
			app, _ := startLeader(t, c.provide, c.storeOpts, leaderfx.PopulateStore(&store))
			if id := c.rdb.Get(t.Context(), "leader:master").Val(); id != "n1" {
				t.Errorf("the key holds %q", id)
			}
			testenv.Must(t, app.Stop(t.Context()))
			if err := c.rdb.Get(t.Context(), "leader:master").Err(); !errors.Is(err, redis.Nil) {
				t.Errorf("the key after the stop: %v", err)
			}
			if !storeClosed(store) {
				t.Error("the store that Module made is still open")
			}
		})
	}
}

func TestStoreComesBeforeClientAndStaysOpen(t *testing.T) {
	t.Parallel()
	stores, tasks := testenv.StartRedis(t), testenv.StartRedis(t).Client()
	onRedis, err := redisstore.New(stores.Client())
	testenv.Must(t, err)
	testenv.CloseLater(t, onRedis)
	inMemory := memstore.New()
	for store, opt := range map[leader.Store]fx.Option{inMemory: on(inMemory), onRedis: fx.Supply(onRedis)} {
		app, e := startLeader(t, fx.Options(opt, fx.Supply(tasks)), nil)
		next := testenv.StartElector(t, store, "master", leader.WithObserveOnly())
		testenv.Follows(t, next, e)
		testenv.Must(t, app.Stop(t.Context()))
		testenv.Leads(t, testenv.StartElector(t, store, "master"))
	}
	if keys := tasks.Keys(t.Context(), "*").Val(); len(keys) > 0 {
		t.Errorf("the client's server has %q", keys)
	}
}

func TestStartsAndStopsWhileRedisIsDown(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	server.Kill()
	early, _ := start(t, fx.Supply(server.Client()), config(2*time.Second))
	_, e := start(t, fx.Supply(server.Client()), config(2*time.Second, redisstore.WithPrefix("app:")), leaderfx.Campaign)
	testenv.Eventually(t, "the outage to show", func() bool { return e.Status().Err != nil })
	testenv.Must(t, early.Stop(t.Context()))
	server.Restart()
	testenv.Leads(t, e)
	if id := server.Client().Get(t.Context(), "app:master").Val(); id != "n1" {
		t.Errorf("the key holds %q", id)
	}
}

func TestStoreOutlastsAStopThatTimesOut(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	var store leader.Store
	app, e := startLeader(t, fx.Supply(server.Client()), nil, leaderfx.PopulateStore(&store), leaderfx.Campaign)
	ctx, timeUp := context.WithCancel(t.Context())
	stopped := make(chan error)
	testenv.Must(t, e.Do(t.Context(), func(work context.Context) error {
		go func() { stopped <- app.Stop(ctx) }()
		<-leader.Draining(work)
		timeUp()
		if err := <-stopped; !errors.Is(err, context.Canceled) {
			t.Errorf("Stop: %v", err)
		}
		<-work.Done()
		time.Sleep(100 * time.Millisecond) // a store closed too early would be by now
		return nil
	}))
	testenv.Must(t, e.Stop(t.Context())) // fails if the release did
	testenv.Eventually(t, "the store to be closed", func() bool { return storeClosed(store) })
}
