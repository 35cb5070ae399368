package redisstore_test

import (
	"context"
	"io"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tenure/tenure/internal/fleet"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
)

// A trio is three processes, of which the first leads and has a link of its own.
type trio struct {
	*fleet.Fleet
	server *testenv.Redis
	link   *testenv.Link
	token  int64
}

func startTrio(t *testing.T, urlPrefix string, ttl time.Duration) trio {
	server := testenv.StartRedis(t)
	c := trio{server: server, link: testenv.NewLink(t, server.Addr)}
	c.Fleet, c.token = startFleet(t, urlPrefix+"redis://"+c.link.Addr, urlPrefix+server.URL(), ttl)
	return c
}

func TestLeaderIsReplacedWithoutOverlap(t *testing.T) {
	t.Parallel()
	for what, fault := range map[string]func(trio) (heal func()){
		"pause":      func(c trio) func() { c.Nodes[0].Pause(); return c.Nodes[0].Resume },
		"black hole": func(c trio) func() { c.link.Blackhole(); return c.link.Heal },
		"no replies": func(c trio) func() { c.link.HoldReplies(); return c.link.Heal },
		"black hole and flush": func(c trio) func() {
			c.link.Blackhole()
			c.server.Client().FlushAll(context.Background())
			return c.link.Heal
		},
		"black hole and restart": func(c trio) func() {
			c.link.Blackhole()
			c.server.Restart()
			return c.link.Heal
		},
	} {
		for _, prefix := range []string{"", withCrashDetection} {
			t.Run(prefix+what, func(t *testing.T) {
				t.Parallel()
				c := startTrio(t, prefix, time.Second)
				heal := fault(c)
				_, next := c.LeaderAfter(c.token)
				heal()
				c.Nodes[0].Follows(next.Token)
			})
		}
	}
}

func TestLossOfDataLeavesTheLeaderInPlace(t *testing.T) {
	t.Parallel()
	ctx := context.Background()
	for what, fault := range map[string]func(*testing.T, *testenv.Redis){
		"FLUSHALL":       func(t *testing.T, r *testenv.Redis) { testenv.Must(t, r.Client().FlushAll(ctx).Err()) },
		"restart":        func(_ *testing.T, r *testenv.Redis) { r.Restart() },
		"key deleted":    func(t *testing.T, r *testenv.Redis) { testenv.Must(t, r.Client().Del(ctx, key).Err()) },
		"record deleted": func(t *testing.T, r *testenv.Redis) { testenv.Must(t, r.Client().Del(ctx, stateKey).Err()) },
		"eviction": func(t *testing.T, r *testenv.Redis) {
			rdb := r.Client()
			testenv.Must(t, rdb.ConfigSet(ctx, "maxmemory-policy", "volatile-lru").Err())
			testenv.Must(t, rdb.ConfigSet(ctx, "maxmemory", "1").Err())
			testenv.Eventually(t, "the eviction", func() bool { return !strings.Contains(rdb.Info(ctx, "stats").Val(), "evicted_keys:0\r") })
			testenv.Must(t, rdb.ConfigSet(ctx, "maxmemory", "0").Err())
		},
		"memory full": func(t *testing.T, r *testenv.Redis) {
			testenv.Must(t, r.Client().ConfigSet(ctx, "maxmemory", "1").Err())
		},
	} {
		t.Run(what, func(t *testing.T) {
			t.Parallel()
			server := testenv.StartRedis(t)
			a, b := pair(t, open(t, server.URL()), open(t, server.URL()))
			fault(t, server)
			wantTermGoesOn(t, a, b)
		})
	}
}

func TestTokensRiseOverATotalLoss(t *testing.T) {
	t.Parallel()
	c := startTrio(t, "", time.Second)
	for _, n := range c.Nodes {
		n.Kill()
	}
	c.server.Restart()
	c.Start(c.server.URL(), time.Second)
	c.LeaderAfter(c.token)
}

func TestReleasePassesOverAKilledCandidate(t *testing.T) {
	t.Parallel()
	c := startTrio(t, "", time.Hour)
	rdb := c.server.Client()
	settlesOn(t, rdb, 3)
	c.Nodes[1].Kill()
	testenv.Eventually(t, "Redis to notice", func() bool { return subscribed(t, rdb) == 2 })
	c.Nodes[0].Terminate()
	if got := rdb.Get(t.Context(), key).Val(); got != c.Nodes[2].ID {
		t.Fatalf("the term went to %q", got)
	}
}

func TestPromotedReplicaThatLacksTheLease(t *testing.T) {
	t.Parallel()
	primary, f, ctx := testenv.StartRedis(t, "--repl-diskless-sync", "no"), fleet.New(t), t.Context()
	feed := testenv.NewLink(t, primary.Addr)
	replica := testenv.StartRedis(t)
	replicate(t, replica, feed.Addr)
	rdb := replica.Client()
	testenv.Eventually(t, "replication", func() bool { return strings.Contains(rdb.Info(ctx, "replication").Val(), "link_status:up") })
	wantError(t, elect(t, open(t, replica.URL()), "misdirected", leader.WithObserveOnly()), "replica")

	// The replica sees the record as free, and misses the acquisition that follows.
	vacate(t, open(t, primary.URL()), name)
	testenv.Eventually(t, "the release to arrive", func() bool { return rdb.HGet(ctx, stateKey, "state").Val() == "free" })
	feed.Blackhole()
	f.Start(primary.URL(), ttl)
	_, term := f.Leader()

	primary.Kill()
	testenv.Must(t, rdb.Do(ctx, "REPLICAOF", "NO", "ONE").Err())
	f.Start(replica.URL(), ttl)
	// That server has no replica, and leadership goes on.
	testenv.Eventually(t, "a term that outlasts its first lease", func() bool {
		_, next := f.LeaderAfter(term.Token)
		return next.Last.Sub(next.First) > ttl
	})
}

func TestAcquisitionWhoseReplyIsLostIsRecognised(t *testing.T) {
	t.Parallel()
	server := withUser(t, "+@all") // without channels, so that no announcement tells it
	store, rdb := wrap(t, &redis.Options{Addr: server.Addr, Username: "app", Password: "s3cret"})
	admin, lost := server.Client(), make(chan int64, 1)
	vacate(t, open(t, server.URL()), name)
	var done atomic.Bool
	rdb.AddHook(pipelineHook(func(ctx context.Context, cmds []redis.Cmder, send func() error) error {
		err := send()
		if hasArgument(cmds, "swap") && admin.Exists(ctx, key).Val() == 1 && !done.Swap(true) {
			token, _ := admin.HGet(ctx, stateKey, "token").Int64()
			lost <- token
			for _, cmd := range cmds {
				cmd.SetErr(io.ErrUnexpectedEOF)
			}
		}
		return err
	}))
	e := elect(t, store, "a", steady()...)
	if token, written := testenv.Leads(t, e), <-lost; token != written || e.Stats().Errors == 0 {
		t.Fatalf("leads with token %d after %d errors, want the %d that it wrote", token, e.Stats().Errors, written)
	}
}

func TestFailedReleaseStillEndsTheTerm(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	link := testenv.NewLink(t, server.Addr)
	a, b := pair(t, open(t, "redis://"+link.Addr), open(t, server.URL()))
	link.Blackhole()
	if err := a.Stop(t.Context()); err == nil || !strings.Contains(err.Error(), "releasing") || a.IsLeader() {
		t.Fatalf("Stop returned %v, and IsLeader is %v", err, a.IsLeader())
	}
	testenv.Leads(t, b)
}

func TestQuietSubscriptionStillElects(t *testing.T) {
	t.Parallel()
	// Nothing that this user writes is announced, although the follower listens.
	server := withUser(t, "+@all", "-publish")
	a, b := pair(t, open(t, "redis://app:s3cret@"+server.Addr), open(t, server.URL()))
	wantHandover(t, a, b)
}

func TestLeaseIsRenewedThroughADrain(t *testing.T) {
	t.Parallel()
	url := testenv.StartRedis(t).URL()
	a, b := pair(t, open(t, url), open(t, url))
	testenv.Must(t, a.Do(t.Context(), func(ctx context.Context) error {
		testenv.Must(t, a.Resign(ctx))
		wantRenewed(t, a)
		wantNoTerm(t, b)
		return ctx.Err()
	}))
	testenv.Leads(t, b)
}

func TestStartsWhileRedisIsDown(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	server.Kill()
	e := elect(t, open(t, server.URL()), "a")
	wantError(t, e, "connection refused")
	server.Restart()
	testenv.Eventually(t, "it to lead without an error", func() bool { return e.IsLeader() && e.Status().Err == nil })
}
