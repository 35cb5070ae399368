package redisstore_test

import (
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/fleet"
	"github.com/tenure/tenure/internal/testenv"
)

// replicated is a Sentinel group or a Cluster, as far as tests treat them alike.
type replicated struct {
	url     string
	members []*testenv.Member
	primary func() *testenv.Member // of the election's keys
	isolate func(*testenv.Member) (heal func())
	island  func() *testenv.Island
}

func ofGroup(g *testenv.SentinelGroup) replicated {
	return replicated{g.URL(), g.Members, g.Primary, g.Isolate, g.Island}
}

func ofCluster(c *testenv.Cluster) replicated {
	return replicated{c.URL(), c.Members, func() *testenv.Member { return c.Primary(key) }, c.Isolate, c.Island}
}

// failovers limits how many of the tests below run at once. All their servers' traffic
// passes through this process, and on a busy machine more would time each other out.
var failovers = make(chan struct{}, 3)

func takeTurn(t *testing.T) {
	t.Parallel()
	failovers <- struct{}{}
	t.Cleanup(func() { <-failovers })
}

func onBoth(t *testing.T, test func(*testing.T, replicated)) {
	t.Parallel()
	t.Run("Sentinel", func(t *testing.T) {
		takeTurn(t)
		test(t, ofGroup(testenv.StartSentinelGroup(t)))
	})
	t.Run("Cluster", func(t *testing.T) {
		takeTurn(t)
		test(t, ofCluster(testenv.StartCluster(t)))
	})
}

// startFleet starts a leader on one URL and two followers on another.
func startFleet(t *testing.T, first, others string) (f *fleet.Fleet, token int64) {
	f = fleet.New(t)
	f.Start(first, ttl)
	_, term := f.Leader()
	for range 2 {
		f.Start(others, ttl).Follows(term.Token)
	}
	return f, term.Token
}

// successor waits for a primary other than old.
func (r replicated) successor(t *testing.T, old *testenv.Member) (next *testenv.Member) {
	t.Helper()
	testenv.Eventually(t, "a new primary", func() bool {
		next = r.primary()
		return next != old
	})
	return next
}

// recovers waits until m holds a term that was written there, with the other two
// nodes in line and subscribed, and then for a handover. The fleet fails the test
// if terms have overlapped or a token has fallen.
func recovers(t *testing.T, f *fleet.Fleet, m *testenv.Member) {
	t.Helper()
	ctx := t.Context()
	testenv.Eventually(t, "a term on the new primary", func() bool {
		rec := m.Admin.HGetAll(ctx, stateKey).Val()
		replID, _, _ := strings.Cut(rec["server"], " ")
		return rec["state"] == "held" && strings.Contains(m.Admin.Info(ctx, "replication").Val(), "master_replid:"+replID) &&
			len(m.Admin.PubSubChannels(ctx, "{"+key+"}:0:*").Val()) == 3 && connected(t, m) == 2
	})
	node, term := f.Leader()
	node.Resign()
	f.LeaderAfter(term.Token)
}

// connected counts the candidates that m has noted as subscribed.
func connected(t *testing.T, m *testenv.Member) int {
	entries := m.Admin.HVals(t.Context(), "{"+key+"}:candidates").Val()
	return len(slices.DeleteFunc(entries, func(entry string) bool { return strings.Split(entry, "\n")[2] != "1" }))
}

func wantOneTerm(t *testing.T, f *fleet.Fleet, token int64) {
	t.Helper()
	time.Sleep(ttl + ttl/4)
	if _, term := f.Leader(); term.Token != token {
		t.Fatalf("the terms are %+v, want %d to go on", f.Terms(), token)
	}
}

func TestPrimaryKilled(t *testing.T) {
	onBoth(t, func(t *testing.T, r replicated) {
		f, token := startFleet(t, r.url, r.url)
		old := r.primary()
		others := slices.DeleteFunc(slices.Clone(r.members), func(m *testenv.Member) bool { return m.IsPrimary() })
		old.Kill()
		testenv.Eventually(t, "a promotion", func() bool { return slices.ContainsFunc(others, (*testenv.Member).IsPrimary) })
		promoted := time.Now()
		next := r.successor(t, old)
		agreed := time.Now()
		_, term := f.LeaderAfter(token)
		t.Logf("the majority agreed %v after the promotion, and a node led %v after it", agreed.Sub(promoted), term.First.Sub(promoted))
		recovers(t, f, next)
	})
}

func TestReplicaPromotedThatMissedTheAcquisition(t *testing.T) {
	onBoth(t, func(t *testing.T, r replicated) {
		f, old := fleet.New(t), r.primary()
		f.Start(r.url, ttl)
		first, _ := f.Leader()
		first.Terminate()
		conn := old.Admin.Conn()
		testenv.CloseLater(t, conn)
		testenv.Must(t, conn.Set(t.Context(), "{"+key+"}:mark", 1, 0).Err())
		replicas := strings.Count(old.Admin.Info(t.Context(), "replication").Val(), "state=online")
		testenv.Eventually(t, "the release to be replicated", func() bool { return conn.Wait(t.Context(), replicas, time.Second).Val() == int64(replicas) })

		// The TTL outlasts the failover, so a follower that believed the free record would overlap.
		const long = 8 * time.Second
		island := r.island()
		old.Link.Blackhole()
		for _, m := range r.members {
			if !m.IsPrimary() {
				m.Link.Blackhole() // no promotion until the term has begun
			}
		}
		f.Start(island.URL, long)
		_, term := f.Leader()
		island.Strand(old)
		old.Kill()
		for _, m := range r.members {
			m.Link.Reset()
			m.Link.Heal()
		}
		next := r.successor(t, old)
		testenv.Eventually(t, "the record from before the acquisition", func() bool { return next.Admin.HGet(t.Context(), stateKey, "state").Val() == "free" })
		f.Start(r.url, long)
		f.LeaderAfter(term.Token)
	})
}

// cutOff lets both sides of a partition take writes.
var cutOff = map[string]func(*testing.T) (r replicated, promote func(old *testenv.Member)){
	"Sentinel": func(t *testing.T) (replicated, func(*testenv.Member)) {
		return ofGroup(testenv.StartSentinelGroup(t)), func(*testenv.Member) {}
	},
	"Cluster": func(t *testing.T) (replicated, func(*testenv.Member)) {
		c := testenv.StartCluster(t)
		c.SetNodeTimeout(60000)
		return ofCluster(c), func(old *testenv.Member) { c.Failover(c.Partner(old), "TAKEOVER") }
	},
}

func TestLeaderCutOffWithTheOldPrimary(t *testing.T) {
	t.Parallel()
	for what, start := range cutOff {
		t.Run(what, func(t *testing.T) {
			takeTurn(t)
			r, promote := start(t)
			island, old := r.island(), r.primary()
			f, token := startFleet(t, island.URL, r.url)

			// Beside them, nodes that ask no majority show that the partition is a real danger.
			unguarded := fleet.New(t)
			unguarded.ExpectOverlap = true
			unguarded.Start(besides+old.URL(), ttl)
			_, first := unguarded.Leader()

			healIsland, healServer := island.Strand(old), r.isolate(old)
			promote(old)
			next := r.successor(t, old)
			unguarded.Start(besides+next.URL(), ttl)
			_, term := f.LeaderAfter(token)
			unguarded.LeaderAfter(first.Token)
			testenv.Eventually(t, "two leaders among the unguarded", func() bool { return unguarded.Check() != nil })
			testenv.Must(t, f.Check())
			if !old.IsPrimary() {
				t.Fatal("the old primary has learned of the failover")
			}

			healIsland()
			healServer()
			f.Nodes[0].Follows(term.Token)
			recovers(t, f, next)
		})
	}
}

func TestKilledCandidatesAreNoticed(t *testing.T) {
	onBoth(t, func(t *testing.T, r replicated) {
		f, m, ctx := fleet.New(t), r.primary(), t.Context()
		f.Start(r.url, ttl)
		node, term := f.Leader()
		for range 3 {
			f.Start(withCrashDetection+r.url, time.Hour).Follows(term.Token)
		}
		testenv.Eventually(t, "the followers to be noted as connected", func() bool { return connected(t, m) == 3 })
		linkedInLine(t, m.Admin, 3)
		f.Nodes[1].Kill()
		testenv.Eventually(t, "Redis to notice", func() bool { return len(m.Admin.PubSubChannels(ctx, "{"+key+"}:0:*").Val()) == 3 })

		// With a TTL of an hour, no wait would end in time.
		node.Terminate()
		node, term = f.LeaderAfter(term.Token)
		testenv.Eventually(t, "a link in the record", func() bool { return m.Admin.HGet(ctx, stateKey, "link").Val() != "" })
		node.Kill()
		f.LeaderAfter(term.Token)
	})
}

// A managed service promotes a replica and moves its endpoint. The connections to
// the old primary, now a replica, stay open.
func TestFailoverBehindAnEndpoint(t *testing.T) {
	t.Parallel()
	old, ctx := testenv.StartRedis(t, "--repl-diskless-sync", "no"), t.Context()
	server := testenv.StartRedis(t, "--repl-diskless-sync", "no")
	next := &testenv.Member{Redis: server, Admin: server.Client()}
	follow := func(replica, primary *testenv.Redis) {
		host, port, _ := net.SplitHostPort(primary.Addr)
		testenv.Must(t, replica.Client().Do(ctx, "REPLICAOF", host, port).Err())
	}
	follow(server, old)
	testenv.Eventually(t, "replication", next.InSync)
	endpoint := testenv.NewLink(t, old.Addr)
	f, token := startFleet(t, "redis://"+endpoint.Addr, "redis://"+endpoint.Addr)

	follow(old, server)
	testenv.Must(t, next.Admin.Do(ctx, "REPLICAOF", "NO", "ONE").Err())
	endpoint.SetTarget(server.Addr)
	wantOneTerm(t, f, token)
	recovers(t, f, next)
}
