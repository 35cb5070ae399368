package redisstore_test

import (
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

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
	// setTimeout sets after how many ms of silence a primary is replaced.
	setTimeout func(ms int)
}

// A stall must not cause a failover, so only the tests that need one lower the timeout.
const patientMillis, hastyMillis = 60_000, 2000

func startGroup(t *testing.T) *testenv.SentinelGroup {
	g := testenv.StartSentinelGroup(t)
	g.SetDownAfter(patientMillis)
	return g
}

func startCluster(t *testing.T) *testenv.Cluster {
	c := testenv.StartCluster(t)
	c.SetNodeTimeout(patientMillis)
	return c
}

func ofGroup(g *testenv.SentinelGroup) replicated {
	return replicated{g.URL(), g.Members, g.Primary, g.Isolate, g.Island, g.SetDownAfter}
}

func ofCluster(c *testenv.Cluster) replicated {
	return replicated{c.URL(), c.Members, func() *testenv.Member { return c.Primary(key) }, c.Isolate, c.Island, c.SetNodeTimeout}
}

// failovers limits how many tests run a fleet on a group or Cluster at once. All their
// traffic passes through this process, and on a busy machine more would time each other out.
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
		test(t, ofGroup(startGroup(t)))
	})
	t.Run("Cluster", func(t *testing.T) {
		takeTurn(t)
		test(t, ofCluster(startCluster(t)))
	})
}

// startFleet starts a leader on one URL and two followers on another.
func startFleet(t *testing.T, first, others string, ttl time.Duration) (f *fleet.Fleet, token int64) {
	vacate(t, open(t, strings.TrimPrefix(others, withCrashDetection)), name)
	f = fleet.New(t)
	f.Start(first, ttl)
	_, term := f.Leader()
	for range 2 {
		f.Start(others, ttl).Follows(term.Token)
	}
	return f, term.Token
}

// replicate makes server a replica of the one at addr.
func replicate(t *testing.T, server *testenv.Redis, addr string) {
	host, port, _ := net.SplitHostPort(addr)
	testenv.Must(t, server.Client().Do(t.Context(), "REPLICAOF", host, port).Err())
}

// successor waits for a primary other than old, and keeps that one in its role.
func (r replicated) successor(t *testing.T, old *testenv.Member) (next *testenv.Member) {
	t.Helper()
	testenv.Eventually(t, "a new primary", func() bool {
		next = r.primary()
		return next != old
	})
	r.setTimeout(patientMillis)
	return next
}

// settlesOn waits until rdb's server holds a term that was written there, with all n
// nodes subscribed, and all but the leader noted as connected.
func settlesOn(t *testing.T, rdb *redis.Client, n int) {
	t.Helper()
	ctx := t.Context()
	testenv.Eventually(t, "a term and a line on "+rdb.Options().Addr, func() bool {
		rec := rdb.HGetAll(ctx, stateKey).Val()
		replID, _, _ := strings.Cut(rec["server"], " ")
		entries := rdb.HVals(ctx, entriesKey).Val()
		connected := slices.DeleteFunc(entries, func(entry string) bool { return strings.Split(entry, "\n")[2] != "1" })
		return rec["state"] == "held" && strings.Contains(rdb.Info(ctx, "replication").Val(), "master_replid:"+replID) &&
			subscribed(t, rdb) == n && len(connected) == n-1
	})
}

// subscribed counts the nodes that have a subscription on rdb's server.
func subscribed(t *testing.T, rdb *redis.Client) int {
	return len(rdb.PubSubChannels(t.Context(), "{"+key+"}:0:*").Val())
}

// recovers waits for a fleet of three to settle on m, and then for a new term. The
// fleet fails the test if terms have overlapped or a token has fallen.
func recovers(t *testing.T, f *fleet.Fleet, m *testenv.Member) {
	t.Helper()
	settlesOn(t, m.Admin, 3)
	node, term := f.Leader()
	node.Resign()
	f.LeaderAfter(term.Token)
}

func TestPrimaryKilled(t *testing.T) {
	onBoth(t, func(t *testing.T, r replicated) {
		f, _ := startFleet(t, r.url, r.url, ttl)
		old := r.primary()
		r.setTimeout(hastyMillis)
		old.Kill()
		recovers(t, f, r.successor(t, old))
	})
}

func TestReplicaPromotedThatMissedTheAcquisition(t *testing.T) {
	onBoth(t, func(t *testing.T, r replicated) {
		f, old := fleet.New(t), r.primary()
		vacate(t, open(t, r.url), name)
		conn := old.Admin.Conn()
		testenv.CloseLater(t, conn)
		testenv.Must(t, conn.Set(t.Context(), "{"+key+"}:mark", 1, 0).Err())
		replicas := strings.Count(old.Admin.Info(t.Context(), "replication").Val(), "state=online")
		testenv.Eventually(t, "the release to be replicated", func() bool { return conn.Wait(t.Context(), replicas, time.Second).Val() == int64(replicas) })

		// The TTL outlasts the failover, so a follower that believed the free record would overlap.
		island := r.island()
		old.Link.Blackhole()
		f.Start(island.URL, steadyTTL)
		_, term := f.Leader()
		island.Strand(old)
		r.setTimeout(hastyMillis)
		old.Kill()
		old.Link.Reset()
		old.Link.Heal()
		next := r.successor(t, old)
		testenv.Eventually(t, "the record from before the acquisition", func() bool { return next.Admin.HGet(t.Context(), stateKey, "state").Val() == "free" })
		f.Start(r.url, steadyTTL)
		f.LeaderAfter(term.Token)
	})
}

// cutOff lets both sides of a partition take writes.
var cutOff = map[string]func(*testing.T) (r replicated, promote func(old *testenv.Member)){
	"Sentinel": func(t *testing.T) (replicated, func(*testenv.Member)) {
		g := startGroup(t)
		return ofGroup(g), func(*testenv.Member) { g.SetDownAfter(hastyMillis) }
	},
	"Cluster": func(t *testing.T) (replicated, func(*testenv.Member)) {
		c := startCluster(t)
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
			f, token := startFleet(t, island.URL, r.url, ttl)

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

// A managed service promotes a replica and moves its endpoint. The connections to
// the old primary, now a replica, stay open.
func TestFailoverBehindAnEndpoint(t *testing.T) {
	t.Parallel()
	old, ctx := testenv.StartRedis(t, "--repl-diskless-sync", "no"), t.Context()
	server := testenv.StartRedis(t, "--repl-diskless-sync", "no")
	next := &testenv.Member{Redis: server, Admin: server.Client()}
	replicate(t, server, old.Addr)
	testenv.Eventually(t, "replication", next.InSync)
	endpoint := testenv.NewLink(t, old.Addr)
	a, b := pair(t, open(t, "redis://"+endpoint.Addr), open(t, "redis://"+endpoint.Addr))

	replicate(t, old, server.Addr)
	testenv.Must(t, next.Admin.Do(ctx, "REPLICAOF", "NO", "ONE").Err())
	endpoint.SetTarget(server.Addr)
	settlesOn(t, next.Admin, 2)
	wantTermGoesOn(t, a, b)
}
