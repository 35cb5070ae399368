package redisstore_test

import (
	"context"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tenure/tenure/internal/fleet"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/redisstore"
)

// linked waits until the record names its holder's connection.
func linked(t *testing.T, rdb *redis.Client) {
	testenv.Eventually(t, "a link in the record", func() bool { return rdb.HGet(t.Context(), stateKey, "link").Val() != "" })
}

// linkedInLine waits until n candidates have named their connections. A term that
// is handed over sooner has no link until its first renewal.
func linkedInLine(t *testing.T, rdb *redis.Client, n int) {
	testenv.Eventually(t, "links in the line", func() bool {
		entries := rdb.HVals(t.Context(), entriesKey).Val()
		return len(slices.DeleteFunc(entries, func(entry string) bool { return !strings.Contains(entry, "}:link:") })) == n
	})
}

// wantKillsNoticed kills a candidate and then a leader. With a TTL of an hour, no wait would end in time.
func wantKillsNoticed(t *testing.T, url string, primary *redis.Client) {
	f, token := startFleet(t, withCrashDetection+url, withCrashDetection+url, time.Hour)
	f.Start(withCrashDetection+url, time.Hour)
	settlesOn(t, primary, 4)
	linkedInLine(t, primary, 3)
	f.Nodes[1].Kill()
	testenv.Eventually(t, "Redis to notice", func() bool { return subscribed(t, primary) == 3 })
	f.Nodes[0].Terminate()
	node, term := f.LeaderAfter(token)
	linked(t, primary)
	node.Kill()
	f.LeaderAfter(term.Token)
	linked(t, primary)
}

func TestCrashDetectionDoesNotWaitForTheTTL(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	wantKillsNoticed(t, server.URL(), server.Client())
}

func TestKilledCandidatesAreNoticed(t *testing.T) {
	onBoth(t, func(t *testing.T, r replicated) { wantKillsNoticed(t, r.url, r.primary().Admin) })
}

func TestCrashDetectionNeedsTheHoldersConsent(t *testing.T) {
	t.Parallel()
	server, f := testenv.StartRedis(t), fleet.New(t)
	store, rdb := open(t, server.URL(), redisstore.WithCrashDetection()), server.Client()
	vacate(t, store, name)
	node := f.Start(server.URL(), time.Hour)
	f.Leader()
	e := elect(t, store, "follower", steady()...)
	settlesOn(t, rdb, 2)
	node.Kill()
	testenv.Eventually(t, "Redis to notice", func() bool { return subscribed(t, rdb) == 1 })
	wantNoTerm(t, e)
}

func TestCrashIsNoticedAfterAReplyThatCameTooLate(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	holder := joinAs(t, open(t, server.URL(), redisstore.WithCrashDetection()), name)
	receive(t, holder.woken)
	holder.swap(holder.read().Version, 7)

	store, rdb := wrap(t, &redis.Options{Addr: server.Addr})
	liveness := rdb.HGet(t.Context(), stateKey, "link").Val()
	var looks atomic.Int32
	rdb.AddHook(pipelineHook(func(ctx context.Context, cmds []redis.Cmder, send func() error) error {
		if hasArgument(cmds, liveness) && looks.Add(1) == 1 {
			<-ctx.Done()
		}
		return send()
	}))
	follower := joinAs(t, store, name)
	receive(t, follower.woken)
	follower.read()
	testenv.Eventually(t, "a look at the holder's connection", func() bool { return looks.Load() > 0 })
	holder.Close()
	receive(t, follower.woken)
	if s := follower.read(); !s.Gone {
		t.Fatalf("it was woken for %+v", s)
	}
}

// The holder has 80 ms to notice, which a busy machine does not give it. So this checks
// that it waits for nothing: no new connection is ever made.
func TestHolderIsToldOfACutBeforeItDialsAgain(t *testing.T) {
	t.Parallel()
	for what, fault := range map[string]func(*testing.T, *testenv.Redis){
		"CLIENT KILL": func(t *testing.T, r *testenv.Redis) {
			testenv.Must(t, r.Client().ClientKillByFilter(t.Context(), "TYPE", "pubsub").Err())
		},
		"restart": func(_ *testing.T, r *testenv.Redis) { r.Restart() },
	} {
		t.Run(what, func(t *testing.T) {
			t.Parallel()
			server := testenv.StartRedis(t)
			var stuck atomic.Bool
			rdb := redis.NewClient(&redis.Options{DialTimeout: time.Hour, Dialer: func(ctx context.Context, network, _ string) (net.Conn, error) {
				if stuck.Load() {
					select {
					case <-ctx.Done():
					case <-t.Context().Done():
					}
					return nil, context.Canceled
				}
				return new(net.Dialer).DialContext(ctx, network, server.Addr)
			}})
			h := joinAs(t, storeOn(t, rdb, redisstore.WithCrashDetection()), name)
			receive(t, h.woken)
			h.swap(h.read().Version, 7)
			linked(t, server.Client())
			stuck.Store(true)
			fault(t, server)
			receive(t, h.cut)
		})
	}
}

func TestHolderThatCannotProveItselfStopsAfterTheGrace(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	far := testenv.NewLink(t, server.Addr)
	near := testenv.NewLink(t, far.Addr)
	a := lead(t, open(t, server.URL()), "a")
	b := elect(t, open(t, "redis://"+near.Addr, redisstore.WithCrashDetection()), "b", leader.WithTTL(time.Hour))
	testenv.Follows(t, b, a)
	linkedInLine(t, server.Client(), 1)
	wantHandover(t, a, b)
	linked(t, server.Client())

	// The holder's side closes first, so that a stall cannot make the terms overlap.
	far.Blackhole()
	near.Reset()
	testenv.Eventually(t, "the holder to stop", func() bool { return b.Stats().TermsEnded[leader.ReasonExpired] == 1 })
	far.Reset()
	testenv.Leads(t, a)
	far.Heal()
}
