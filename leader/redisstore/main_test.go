package redisstore_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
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
	// ttl is for leases that a test waits out. A busy machine may let one lapse at any time.
	ttl = 2 * time.Second
	// steadyTTL is for leases that must not lapse.
	steadyTTL = 8 * time.Second

	name       = fleet.Election
	key        = "leader:" + name
	stateKey   = "{" + key + "}:state"
	lineKey    = "{" + key + "}:line"
	entriesKey = "{" + key + "}:candidates"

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

// steady adds to opts what lets a term outlast a stall of several seconds, and shows its renewals soon.
func steady(opts ...leader.Option) []leader.Option {
	return append(opts, leader.WithTTL(steadyTTL), leader.WithRenewInterval(100*time.Millisecond))
}

// vacate takes a term and releases it, which spares a new election its wait of one TTL.
func vacate(tb testing.TB, store leader.Store, name string) {
	tb.Helper()
	h := joinWith(tb, store, name, time.Second)
	defer h.Close()
	h.request.Standing = false
	s := h.read()
	h.swap(s.Version, s.Token+1)
	if s := h.release(s.Token + 1); s.State != leader.Free {
		tb.Fatalf("the record is %+v, want it free", s.Record)
	}
}

// lead returns the steady leader of a new election.
func lead(tb testing.TB, store leader.Store, id string) *leader.Elector {
	tb.Helper()
	vacate(tb, store, name)
	e := elect(tb, store, id, steady()...)
	testenv.Leads(tb, e)
	return e
}

// follow returns a steady follower of head.
func follow(tb testing.TB, store leader.Store, id string, head *leader.Elector) *leader.Elector {
	tb.Helper()
	e := elect(tb, store, id, steady()...)
	testenv.Follows(tb, e, head)
	return e
}

// pair starts a leader on one store and its follower on another.
func pair(tb testing.TB, first, second leader.Store) (a, b *leader.Elector) {
	tb.Helper()
	a = lead(tb, first, "a")
	return a, follow(tb, second, "b", a)
}

// replace waits until old has won its election, and returns a steady leader in its place.
func replace(tb testing.TB, old *leader.Elector, store leader.Store, id string) *leader.Elector {
	tb.Helper()
	testenv.Leads(tb, old)
	e := elect(tb, store, id, steady()...)
	testenv.Eventually(tb, "a place in line", func() bool { return e.Status().Leader.ID != "" })
	_ = old.Stop(tb.Context()) // if its short timeout passes, the term only takes longer to move
	testenv.Leads(tb, e)
	return e
}

// electMany stands in n elections. At the end they stop together, which is much quicker.
func electMany(tb testing.TB, store leader.Store, n int, opts ...leader.Option) (electors []*leader.Elector) {
	tb.Helper()
	for i := range n {
		electors = append(electors, testenv.StartElector(tb, store, fmt.Sprint("shärd-", i), opts...))
	}
	tb.Cleanup(func() { stopAll(electors) })
	return electors
}

func stopAll(electors []*leader.Elector) {
	var stopping sync.WaitGroup
	for _, e := range electors {
		stopping.Go(func() { _ = e.Stop(context.Background()) }) // the test may have broken the store
	}
	stopping.Wait()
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

// wantRenewed fails unless e, still in its first term, gets a lease that outlasts all it has had so far.
func wantRenewed(t *testing.T, e *leader.Elector) {
	t.Helper()
	began := time.Now()
	var left time.Duration
	testenv.Eventually(t, "a longer lease", func() bool {
		passed := time.Since(began)
		left = e.Status().LeaseLeft
		return passed+left > steadyTTL || left == 0
	})
	if begun := e.Stats().TermsBegun; begun != 1 || left == 0 {
		t.Fatalf("%s has begun %d terms, and had %v left of its lease: %+v", e.ID(), begun, left, e.Status())
	}
}

// wantNoTerm fails if e has led by the time that it has made five more requests.
func wantNoTerm(t *testing.T, e *leader.Elector) {
	t.Helper()
	before := e.Stats().Requests
	testenv.Eventually(t, "five requests", func() bool { return e.Stats().Requests >= before+5 })
	if e.Stats().TermsBegun > 0 {
		t.Fatalf("%s has led: %+v", e.ID(), e.Status())
	}
}

// wantTermGoesOn fails unless a keeps its first term, and can then hand it to b.
func wantTermGoesOn(t *testing.T, a, b *leader.Elector) {
	t.Helper()
	wantRenewed(t, a)
	wantNoTerm(t, b)
	testenv.Eventually(t, "the follower to be in line", func() bool {
		line, _ := a.Candidates(t.Context())
		return len(line) == 1
	})
	wantHandover(t, a, b)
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
