package redisstore_test

import (
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/fleet"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
)

func TestLateNodeDoesNotNameAKilledLeader(t *testing.T) {
	t.Parallel()
	server, f := testenv.StartRedis(t), fleet.New(t)
	vacate(t, open(t, server.URL()), name)
	f.Start(server.URL(), ttl)
	node, _ := f.Leader()
	node.Kill()
	time.Sleep(ttl + ttl/10)
	started := time.Now()
	e := elect(t, open(t, server.URL()), "late")
	if first, err := e.WaitForLeader(t.Context()); first.ID != "late" || time.Since(started) < ttl {
		t.Fatalf("after %v it named %+v (%v), want itself after a TTL", time.Since(started), first, err)
	}
}

func TestLongTTLIsForgotten(t *testing.T) {
	t.Parallel()
	const long, short = 3 * time.Second, time.Second
	server := testenv.StartRedis(t)
	old := joinWith(t, open(t, server.URL()), name, long)
	old.request.Standing = false
	old.swap(old.read().Version, 7)
	b := elect(t, open(t, server.URL()), "b", leader.WithTTL(short))
	c := elect(t, open(t, server.URL()), "c", leader.WithTTL(short), leader.WithPriority(-1))
	testenv.Eventually(t, "both to know of the long TTL", func() bool { return b.Status().TTL == long && c.Status().TTL == long })
	old.release(7)
	// It is forgotten at the first renewal after this time, which is less than twice its length.
	testenv.Eventually(t, "a short term", func() bool { return c.Status().Leader.Token > 7 })
	due := time.Now().Add(2*long - short)
	testenv.Eventually(t, "a later renewal", func() bool { return c.Status().Renewed.After(due) })
	// Both take effect even if their short timeouts pass.
	_ = c.Pause(t.Context())
	_ = b.Stop(t.Context())

	server.Restart()
	rdb := server.Client()
	testenv.Eventually(t, "a placeholder", func() bool { return rdb.Exists(t.Context(), stateKey).Val() == 1 })
	if got := rdb.HGetAll(t.Context(), stateKey).Val(); got["state"] != "lost" || got["ttl"] != "1000" {
		t.Fatalf("the record is %v, want a placeholder that lasts the short TTL", got)
	}
}

func TestStopJustAfterAFirstReplicaAttaches(t *testing.T) {
	t.Parallel()
	server, ctx := testenv.StartRedis(t, "--repl-diskless-sync", "no"), t.Context()
	vacate(t, open(t, server.URL()), name)
	// With these TTLs no poll finds the change first, and only a handover ends the wait.
	a := elect(t, open(t, server.URL()), "a", leader.WithTTL(time.Hour))
	testenv.Leads(t, a)
	b := elect(t, open(t, server.URL()), "b", leader.WithTTL(time.Hour))
	rdb := server.Client()
	settlesOn(t, rdb, 2)

	replID := func() string { return rdb.InfoMap(ctx, "replication").Item("Replication", "master_replid") }
	before := replID()
	replicate(t, testenv.StartRedis(t), server.Addr)
	testenv.Eventually(t, "a new replication ID", func() bool { return replID() != before })
	testenv.Must(t, a.Stop(ctx))
	testenv.Leads(t, b)
}

func TestOutageOfManyElectionsIsLoggedOnce(t *testing.T) {
	t.Parallel()
	const long = 2 * ttl
	server := testenv.StartRedis(t)
	store := open(t, server.URL())
	var log testenv.Buffer
	logger := leader.WithLogger(slog.New(slog.NewTextHandler(&log, nil)))
	electors := electMany(t, store, 300, leader.WithTTL(long), logger)
	allLead := func() bool {
		return !slices.ContainsFunc(electors, func(e *leader.Elector) bool { return !e.IsLeader() })
	}
	testenv.Eventually(t, "all to lead", allLead)

	// Lines are written late, so only their times tell which belong to the outage.
	stamp := func() string { return "time=" + time.Now().Format("2006-01-02T15:04:05.000") }
	began := stamp()
	server.Kill()
	testenv.Eventually(t, "all terms to end", func() bool { return !slices.ContainsFunc(electors, (*leader.Elector).IsLeader) })
	server.Restart()
	testenv.Eventually(t, "all to lead again", allLead)
	ended := stamp()
	stopAll(electors) // which waits for their lines
	lines := slices.DeleteFunc(strings.Split(log.String(), "\n"), func(line string) bool { return line < began || line >= ended })
	if text := strings.Join(lines, "\n"); !strings.Contains(text, "store is failing") || len(lines) > 20 {
		t.Errorf("the log of one outage:\n%s", text)
	}
}
