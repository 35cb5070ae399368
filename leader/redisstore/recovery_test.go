package redisstore_test

import (
	"fmt"
	"log/slog"
	"net"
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
	old := elect(t, open(t, server.URL()), "old", leader.WithTTL(long))
	testenv.Leads(t, old)
	b := elect(t, open(t, server.URL()), "b", leader.WithTTL(short))
	c := elect(t, open(t, server.URL()), "c", leader.WithTTL(short), leader.WithPriority(-1))
	testenv.Follows(t, b, old)
	testenv.Follows(t, c, old)
	testenv.Must(t, old.Stop(t.Context()))
	time.Sleep(2*long + short)
	testenv.Must(t, c.Pause(t.Context()))
	testenv.Must(t, b.Stop(t.Context()))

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
	first := elect(t, open(t, server.URL()), "first")
	testenv.Leads(t, first)
	// With these TTLs no poll finds the change first, and only a handover ends the wait.
	a := elect(t, open(t, server.URL()), "a", leader.WithTTL(time.Hour))
	testenv.Follows(t, a, first)
	b := elect(t, open(t, server.URL()), "b", leader.WithTTL(time.Hour))
	testenv.Follows(t, b, first)
	testenv.Must(t, first.Stop(ctx))
	testenv.Leads(t, a)

	rdb := server.Client()
	replID := func() string { return rdb.InfoMap(ctx, "replication").Item("Replication", "master_replid") }
	before := replID()
	host, port, _ := net.SplitHostPort(server.Addr)
	testenv.StartRedis(t, "--replicaof", host, port)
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
	var electors []*leader.Elector
	for i := range 300 {
		electors = append(electors, testenv.StartElector(t, store, fmt.Sprint("tenant-", i), leader.WithTTL(long), logger))
	}
	allLead := func() bool {
		return !slices.ContainsFunc(electors, func(e *leader.Elector) bool { return !e.IsLeader() })
	}
	testenv.Eventually(t, "a line for each first term", func() bool { return allLead() && strings.Count(log.String(), "reason=elected") >= 300 })

	before := len(log.String())
	server.Kill()
	testenv.Eventually(t, "all terms to end", func() bool { return !slices.ContainsFunc(electors, (*leader.Elector).IsLeader) })
	server.Restart()
	testenv.Eventually(t, "all to lead again", allLead)
	if text := log.String()[before:]; !strings.Contains(text, "store is failing") || strings.Count(text, "\n") > 20 {
		t.Errorf("the log of one outage:\n%s", text)
	}
}
