package zkstore_test

import (
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/zkstore"
)

// These tests count goroutines, so they do not run in parallel with others.
func TestCosts(t *testing.T) {
	server := testenv.StartZooKeeper(t, noSync, longSessions)
	for name, test := range map[string]func(*testing.T, *testenv.ZooKeeper){
		"nothing piles up over hundreds of terms": nothingPilesUp,
		"a handover is two writes":                handoverIsTwoWrites,
		"many elections share a connection":       manyElections,
	} {
		t.Run(name, func(t *testing.T) { test(t, server) })
	}
}

// electionsOnly hides a store's values, so that electors write no history.
type electionsOnly struct{ leader.Store }

func withoutValues(t *testing.T, server *testenv.ZooKeeper) func() leader.Store {
	return func() leader.Store { return electionsOnly{open(t, server.URL())} }
}

// A usage is what could pile up.
type usage struct{ znodes, watches, goroutines int }

func measure(t *testing.T, server *testenv.ZooKeeper) usage {
	return usage{gauge(t, server, "znode_count"), gauge(t, server, "watch_count"), runtime.NumGoroutine()}
}

func wantAtMost(t *testing.T, server *testenv.ZooKeeper, most usage) {
	t.Helper()
	var now usage
	defer func() { t.Logf("in use: %+v, at most: %+v", now, most) }()
	testenv.Eventually(t, "usage to fall", func() bool {
		time.Sleep(50 * time.Millisecond)
		now = measure(t, server)
		return now.znodes <= most.znodes && now.watches <= most.watches && now.goroutines <= most.goroutines
	})
}

func nothingPilesUp(t *testing.T, server *testenv.ZooKeeper) {
	r := newRing(t, server.Client(), withoutValues(t, server), "terms", 3, idleTTL)
	most := measure(t, server)
	most.watches += 2 * 3 // which may not have been set yet
	most.goroutines += 3
	for range 200 {
		r.handOver()
	}
	wantAtMost(t, server, most)
}

func handoverIsTwoWrites(t *testing.T, server *testenv.ZooKeeper) {
	const nodes, handovers = 20, 5
	admin := server.Client()
	r := newRing(t, admin, withoutValues(t, server), "herd", nodes, idleTTL)
	observer := elect(t, open(t, server.URL()), "herd", idleTTL, leader.WithObserveOnly())
	zxid := func() int64 {
		testenv.Eventually(t, "a watch to tell the observer", func() bool {
			seen, _ := observer.Leader()
			known, _ := r.leading.Leader()
			return seen == known
		})
		stat, err := admin.Set("/tenure", nil, -1)
		testenv.Must(t, err)
		return stat.Mzxid
	}
	before := zxid()
	for range handovers {
		r.handOver()
	}
	// Failed writes have zxids too. A few are allowed for polls that were under way.
	if writes := zxid() - before - 1; writes > 2*handovers+nodes/2 {
		t.Fatalf("%d handovers among %d nodes took %d writes, want two each", handovers, nodes, writes)
	}
}

func manyElections(t *testing.T, server *testenv.ZooKeeper) {
	const elections, ttl = 50, 3 * time.Second
	store, admin := open(t, server.URL()+"/many"), server.Client()
	join(t, store, "waiting").read() // as old as the rest, but somebody is in line
	before, connections := measure(t, server), gauge(t, server, "num_alive_connections")

	var electors []*leader.Elector
	for i := range elections {
		electors = append(electors, elect(t, electionsOnly{store}, fmt.Sprint("tenant-", i), ttl))
	}
	for _, e := range electors {
		testenv.Eventually(t, "a term", e.IsLeader)
	}
	if n := gauge(t, server, "num_alive_connections"); n > connections+1 { // one may be the last question's
		t.Errorf("%d elections took %d more connections", elections, n-connections)
	}
	for _, e := range electors {
		testenv.Must(t, e.Stop(t.Context()))
	}
	before.watches += 2 // those of "waiting"
	wantAtMost(t, server, usage{before.znodes + 2*elections, before.watches, before.goroutines + 1})

	left := func() []string {
		names, _, err := admin.Children("/tenure/many")
		testenv.Must(t, err)
		slices.Sort(names)
		return names
	}
	testenv.Must(t, store.Sweep(t.Context()))
	if n := len(left()); n != elections+1 {
		t.Fatalf("a sweep left %d of %d recent elections", n, elections+1)
	}
	time.Sleep(100 * time.Millisecond)
	sweeping := open(t, server.URL()+"/many", zkstore.WithRetention(50*time.Millisecond))
	join(t, sweeping, "new").read() // in line, and so in use
	want := []string{"new{state}", "waiting{state}"}
	testenv.Eventually(t, "a new election to sweep abandoned ones away", func() bool { return slices.Equal(left(), want) })
}
