package redisstore_test

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/redisstore"
)

func TestSteadyWhenARoundTripTakesATenthOfTheTTL(t *testing.T) {
	t.Parallel()
	slowServer := func(t *testing.T) (addr, direct string) {
		server := testenv.StartRedis(t)
		link := testenv.NewLink(t, server.Addr)
		link.SetDelay(steadyTTL / 20)
		return link.Addr, server.URL() + "/1"
	}
	slowIsland := func(t *testing.T, r replicated) (leader.Store, string) {
		island := r.island()
		for _, link := range island.Links {
			link.SetDelay(steadyTTL / 20)
		}
		rdb, sentinels := testenv.IslandClient(island.URL)
		return storeOn(t, rdb, redisstore.WithSentinels(sentinels)), r.url
	}
	for what, start := range map[string]func(*testing.T) (slow leader.Store, direct string){
		"URL": func(t *testing.T) (leader.Store, string) {
			addr, direct := slowServer(t)
			return open(t, "redis://"+addr+"/1"), direct
		},
		"client": func(t *testing.T) (leader.Store, string) {
			addr, direct := slowServer(t)
			return storeOn(t, redis.NewClient(&redis.Options{Addr: addr, DB: 1, ContextTimeoutEnabled: true})), direct
		},
		"Sentinel": func(t *testing.T) (leader.Store, string) { return slowIsland(t, ofGroup(startGroup(t))) },
		"Cluster":  func(t *testing.T) (leader.Store, string) { return slowIsland(t, ofCluster(startCluster(t))) },
	} {
		t.Run(what, func(t *testing.T) {
			t.Parallel()
			store, url := start(t)
			direct, electors := open(t, url), make([]*leader.Elector, 12)
			for i := range electors {
				vacate(t, direct, fmt.Sprint("shard-", i))
				electors[i] = testenv.StartElector(t, store, fmt.Sprint("shard-", i), leader.WithTTL(steadyTTL))
				time.Sleep(steadyTTL / 40) // spreads them over the renew interval
			}
			defer store.Close() // before the electors stop, which would take many round trips
			wantLongTerms(t, electors)
		})
	}
}

// wantLongTerms fails unless each elector has a term that outlasts its first lease. On the
// slowest link a stall of the machine can end a term, so each one that shows excuses one.
func wantLongTerms(t *testing.T, electors []*leader.Elector) {
	t.Helper()
	type term struct {
		number uint64
		began  time.Time
	}
	pending := map[*leader.Elector]term{}
	for _, e := range electors {
		pending[e] = term{}
	}
	stalls, looked := uint64(0), time.Now()
	testenv.Eventually(t, "every election to have a long term", func() bool {
		if time.Since(looked) > 150*time.Millisecond {
			stalls++
		}
		looked = time.Now()
		for e, last := range pending {
			switch n := e.Stats().TermsBegun; {
			case n > 1+stalls:
				t.Fatalf("%s has begun %d terms, with %d stalls: %+v", e.Name(), n, stalls, e.Status())
			case n != last.number:
				pending[e] = term{n, looked}
			case n > 0 && e.IsLeader() && looked.Sub(last.began) > steadyTTL:
				delete(pending, e)
			}
		}
		return len(pending) == 0
	})
}

func TestSlowLinkGetsItsConnectionsInAdvance(t *testing.T) {
	t.Parallel()
	link := testenv.NewLink(t, testenv.StartRedis(t).Addr)
	link.SetDelay(150 * time.Millisecond)
	store, rdb := wrap(t, &redis.Options{Addr: link.Addr})
	joinAs(t, store, name).read()
	testenv.Eventually(t, "a connection for each pipeline of renewals", func() bool { return rdb.PoolStats().PipelineStats.IdleConns >= 4 })
}

func TestLeadsAgainAfterItsConnectionsGoSilent(t *testing.T) {
	t.Parallel()
	for _, timeout := range []time.Duration{0, -1, -2, time.Hour} {
		t.Run(fmt.Sprint("ReadTimeout ", timeout), func(t *testing.T) {
			t.Parallel()
			server, ctx := testenv.StartRedis(t), t.Context()
			old := testenv.NewLink(t, server.Addr)
			defer old.Reset()
			var addr atomic.Pointer[string]
			addr.Store(&old.Addr)
			store, rdb := wrap(t, &redis.Options{ReadTimeout: timeout, Dialer: func(ctx context.Context, network, _ string) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, network, *addr.Load())
			}})
			var pipelines sync.WaitGroup
			for range redis.DefaultPipelinePoolSize { // each leaves an idle connection
				pipelines.Go(func() {
					_, _ = rdb.Pipelined(ctx, func(p redis.Pipeliner) error { return p.BLPop(ctx, time.Second, "nothing").Err() })
				})
			}
			pipelines.Wait()
			vacate(t, open(t, server.URL()), name)
			e := elect(t, store, "a")
			testenv.Leads(t, e)

			addr.Store(&server.Addr)
			old.Blackhole()
			before := e.Stats().Errors
			testenv.Eventually(t, "a failure", func() bool { return e.Stats().Errors > before })
			testenv.Eventually(t, "it to lead again", func() bool { return e.Status().Err == nil && e.IsLeader() })
			// A stall may add a failure or two. Finding the ten silent connections one at a time takes more.
			if n := e.Stats().Errors - before; n > 5 {
				t.Errorf("it took %d failed requests", n)
			}
		})
	}
}

// A pipelineHook is a hook for pipelines and single commands alike.
type pipelineHook func(ctx context.Context, cmds []redis.Cmder, send func() error) error

func (pipelineHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h pipelineHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		return h(ctx, []redis.Cmder{cmd}, func() error { return next(ctx, cmd) })
	}
}

func (h pipelineHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		return h(ctx, cmds, func() error { return next(ctx, cmds) })
	}
}

func hasArgument(cmds []redis.Cmder, arg string) bool {
	return slices.ContainsFunc(cmds, func(cmd redis.Cmder) bool { return slices.Contains(cmd.Args(), any(arg)) })
}

func TestRenewalsDoNotWaitForPolls(t *testing.T) {
	t.Parallel()
	store, rdb := wrap(t, &redis.Options{Addr: testenv.StartRedis(t).Addr})
	var jammed atomic.Bool
	rdb.AddHook(pipelineHook(func(ctx context.Context, cmds []redis.Cmder, send func() error) error {
		if jammed.Load() && hasArgument(cmds, "read") {
			<-ctx.Done()
		}
		return send()
	}))
	e := lead(t, store, "a")
	jammed.Store(true)
	for i := range 50 {
		h := joinAs(t, store, fmt.Sprint("polled-", i))
		go func() { _, _ = h.Read(t.Context(), h.request) }()
		time.Sleep(time.Millisecond)
	}
	wantRenewed(t, e)
	if stats := e.Stats(); stats.Errors > 0 {
		t.Errorf("%d renewals timed out", stats.Errors)
	}
}

func TestReleaseSaysWhetherItWasSentOnce(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	link := testenv.NewLink(t, server.Addr)
	admin, h := server.Client(), joinAs(t, storeOn(t, redis.NewClient(&redis.Options{Addr: link.Addr})), name)
	h.swap(h.read().Version, 7)
	testenv.Must(t, admin.ScriptFlush(t.Context()).Err())
	free := h.release(7)
	if !free.Once {
		t.Error("a release that Redis first refused as an unknown script counts as sent twice")
	}

	h.swap(free.Version, 8)
	link.HoldReplies()
	ctx, r := h.next()
	replies := make(chan leader.Snapshot, 1)
	go func() {
		s, _ := h.Release(ctx, r, leader.Handover{Token: 8, Next: 9})
		replies <- s
	}()
	testenv.Eventually(t, "the release to be applied", func() bool { return admin.HGet(ctx, stateKey, "state").Val() == "free" })
	testenv.Must(t, admin.FlushAll(ctx).Err())
	link.Reset()
	link.Heal()
	if s := <-replies; s.State != leader.Lost || s.Once {
		t.Errorf("a release that go-redis sent again returned %+v", s)
	}
}
