package redisstore_test

import (
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/tenure/tenure/internal/fleet"
	"github.com/tenure/tenure/internal/leaks"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/redisstore"
)

const (
	ttl      = 2 * time.Second
	name     = fleet.Election
	key      = "leader:" + name
	stateKey = "{" + key + "}:state"
	lineKey  = "{" + key + "}:line"

	// withCrashDetection, put before a fleet node's URL, turns the option on.
	withCrashDetection = "crash+"
	// besides puts a fleet in an election of its own, whose keys have the slot of key.
	besides       = "besides+"
	besidesPrefix = "other44267:"
)

func TestMain(m *testing.M) {
	logging.Disable()
	fleet.Main(func(url string) (leader.Store, error) {
		var opts []redisstore.Option
		url, ok := strings.CutPrefix(url, withCrashDetection)
		if ok {
			opts = append(opts, redisstore.WithCrashDetection())
		}
		if url, ok = strings.CutPrefix(url, besides); ok {
			opts = append(opts, redisstore.WithPrefix(besidesPrefix))
		}
		if rdb, sentinels := testenv.IslandClient(url); rdb != nil {
			return redisstore.New(rdb, append(opts, redisstore.WithSentinels(sentinels))...)
		}
		return redisstore.Open(url, opts...)
	})
	leaks.Main(m)
}

func open(tb testing.TB, url string, opts ...redisstore.Option) *redisstore.Store {
	tb.Helper()
	store, err := redisstore.Open(url, opts...)
	testenv.Must(tb, err)
	testenv.CloseLater(tb, store)
	return store
}

func wrap(tb testing.TB, o *redis.Options) (*redisstore.Store, *redis.Client) {
	tb.Helper()
	rdb := redis.NewClient(o)
	return storeOn(tb, rdb), rdb
}

func storeOn(tb testing.TB, rdb redis.UniversalClient, opts ...redisstore.Option) *redisstore.Store {
	tb.Helper()
	testenv.CloseLater(tb, rdb)
	store, err := redisstore.New(rdb, opts...)
	testenv.Must(tb, err)
	testenv.CloseLater(tb, store)
	return store
}

func elect(tb testing.TB, store leader.Store, id string, opts ...leader.Option) *leader.Elector {
	tb.Helper()
	return testenv.StartElector(tb, store, name, append([]leader.Option{leader.WithID(id), leader.WithTTL(ttl)}, opts...)...)
}

// pair starts a leader on one store and its follower on another.
func pair(tb testing.TB, first, second leader.Store) (a, b *leader.Elector) {
	tb.Helper()
	a = elect(tb, first, "a")
	testenv.Leads(tb, a)
	b = elect(tb, second, "b")
	testenv.Follows(tb, b, a)
	return a, b
}

// wantHandover fails unless from hands its term to to.
func wantHandover(t *testing.T, from, to *leader.Elector) {
	t.Helper()
	before := testenv.Leads(t, from)
	testenv.Must(t, from.Resign(t.Context()))
	if after := testenv.Leads(t, to); after <= before || to.Status().Reason != leader.ReasonHandedOver {
		t.Fatalf("after term %d: %+v, want a handover with a higher token", before, to.Status())
	}
}

// wantStays fails unless e is in the same term after more than a TTL.
func wantStays(t *testing.T, e *leader.Elector, token int64) {
	t.Helper()
	time.Sleep(ttl + ttl/4)
	if s := e.Status(); !e.IsLeader() || s.Leader.Token != token {
		t.Fatalf("status is %+v, want term %d to go on", s, token)
	}
}

// wantError fails unless e comes to report a store error with all of these words.
func wantError(t *testing.T, e *leader.Elector, words ...string) {
	t.Helper()
	testenv.Eventually(t, "an error with "+strings.Join(words, ", "), func() bool {
		err := e.Status().Err
		for _, word := range words {
			if err == nil || !strings.Contains(err.Error(), word) {
				return false
			}
		}
		return true
	})
	if e.IsLeader() {
		t.Fatal("it leads all the same")
	}
}
