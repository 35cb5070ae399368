//go:build unix

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tenure/tenure/internal/control"
	"github.com/tenure/tenure/internal/history"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
)

func (o operator) overwrite(key, text string) {
	o.Helper()
	testenv.Must(o, leader.UpdateValue(o.Context(), o.open(), key, 0, func([]byte) ([]byte, error) { return []byte(text), nil }))
}

func TestLastCandidateNeedsForceAndACordonOutlastsARestart(t *testing.T) {
	o, _ := onRedis(t)
	nodes := o.nodes("billing", "a", "b")
	o.succeeds("cordon", "b")
	o.fails("no candidate is in line", "transfer", "billing")
	o.fails(`last candidate of "billing"`, "cordon", "a")
	o.succeeds("cordon", "a", "--force")

	testenv.Must(t, nodes[0].Stop(t.Context()))
	restarted := o.node("billing", "a")
	testenv.Eventually(t, "a request", func() bool { return restarted.Stats().Requests > 1 })
	if s := restarted.Status(); !s.Paused || restarted.Stats().TermsBegun > 0 {
		t.Fatalf("the restarted node is %+v", s)
	}
	testenv.Must(t, nodes[1].Stop(t.Context()))
	o.fails("the cordon is lifted, but", "uncordon", "b", "--wait", "200ms")
	o.succeeds("uncordon", "a")
	testenv.Leads(t, restarted)
	o.shows(o.succeeds("uncordon", "a"), "was not cordoned")
}

// lostReplies is a store that takes each write of a value, and then fails.
type lostReplies struct{ fullStore }

func (s lostReplies) SwapValue(ctx context.Context, key, version string, data []byte, keep time.Duration) (leader.Value, error) {
	_, err := s.fullStore.SwapValue(ctx, key, version, data, keep)
	return leader.Value{}, cmp.Or(err, io.ErrUnexpectedEOF)
}

func TestCordonWhoseReplyIsLostDoesNotStay(t *testing.T) {
	o, _ := onRedis(t)
	o.nodes("billing", "a", "b")
	c := &client{store: lostReplies{o.open()}, timeout: time.Minute}
	err := c.cordon(t.Context(), "b", false, time.Minute)
	if cordoned := o.status("billing").Cordoned; !errors.Is(err, io.ErrUnexpectedEOF) || len(cordoned) > 0 {
		t.Fatalf("cordon returned %v, and left %q cordoned", err, cordoned)
	}
}

func TestWaitingLetsTheStoreRestAndEndsOnTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, polls := time.Now(), 0
		err := await(t.Context(), 15*time.Second, func() (bool, error) {
			polls++
			time.Sleep(time.Second)
			return false, nil
		})
		if took := time.Since(began); !errors.Is(err, errNoEffect) || polls != 5 || took != 16*time.Second {
			t.Fatalf("%d polls of a second each took %v, and gave %v", polls, took, err)
		}
	})
}

func TestCorruptValuesStopNoElection(t *testing.T) {
	o, _ := onRedis(t)
	o.overwrite(control.Key, `{"format":2,"cordoned":["a"]}`)
	o.overwrite(history.Key("billing"), `{"format":2}`)
	nodes := o.nodes("billing", "a", "b")
	o.fails("later format", "cordon", "b")
	o.fails("later format", "history", "billing")

	o.overwrite(control.Key, "\x1b[2Jgarbage")
	o.overwrite(history.Key("billing"), "garbage")
	o.fails("corrupt", "history", "billing")
	if r := o.try("status", "billing"); r.code != 0 || !strings.Contains(r.stderr, "corrupt") {
		t.Fatalf("status: %+v", r)
	}
	if r := o.try("transfer", "billing"); r.code != 0 || !strings.Contains(r.stderr, "replacing") || strings.Contains(r.stderr, "\x1b") {
		t.Fatalf("transfer: %+v", r)
	}
	testenv.Leads(t, nodes[1])
	testenv.Eventually(t, "a new history", func() bool { return o.try("history", "billing").code == 0 })
	value, err := o.open().Value(t.Context(), control.Key)
	if err != nil || string(value.Data) != `{"format":1}` {
		t.Fatalf("the transfer left %q behind (%v)", value.Data, err)
	}
}

func TestReadingWritesNothingAndNamesNoCrashedLeader(t *testing.T) {
	o, server := onRedis(t)
	o.vacate("billing")
	crashed := o.start("run", "billing", "--id", "a", "--ttl", "2s", "--", "sleep", "600")
	o.awaitLine("billing", 0)
	testenv.Eventually(t, "the term in the history", func() bool { return len(decode[[]pastTerm](o, "history", "billing")) > 0 })
	crashed.Kill()
	testenv.Eventually(t, "the lease to run out", func() bool { return o.status("billing").Leader == nil })

	rdb := server.Client()
	changes := func() string {
		return rdb.InfoMap(t.Context(), "persistence").Item("Persistence", "rdb_changes_since_last_save")
	}
	before := changes()
	o.shows(o.succeeds("list"), "billing - - - expired (a last renewed")
	o.succeeds("status", "billing")
	o.succeeds("history", "billing")
	o.fails("no election", "status", "other")
	watch := o.start("watch", "billing", "--json")
	o.prints(watch, `"leader":null`)
	watch.Terminate()
	stats := rdb.Info(t.Context(), "commandstats").Val()
	if after := changes(); before == "" || after != before || strings.Contains(stats, "cmdstat_keys") {
		t.Fatalf("the changes went from %q to %q, by these commands:\n%s", before, after, stats)
	}

	testenv.Leads(t, o.node("billing", "b"))
	testenv.Eventually(t, "the takeover in the history", func() bool {
		terms := decode[[]pastTerm](o, "history", "billing")
		last := terms[len(terms)-1]
		return last.Leader == "b" && last.PreviousEnded == "lease_expired" && *last.GapSeconds > 2
	})
}

func TestTextFromTheStoreStaysText(t *testing.T) {
	o, _ := onRedis(t)
	const id = "a\x1b[2J\u009b\u202e\tb\U000e0001"
	session, err := hold(o.open(), "$(x) *", id, time.Hour)
	testenv.Must(t, err)
	defer session.Close()
	for _, args := range [][]string{{"list"}, {"list", "--json"}, {"status", "$(x) *"}, {"status", "$(x) *", "--json"}, {"transfer", "$(x) *"}, {"\x1b[2J"}} {
		r := o.try(args...)
		if text := r.stdout + r.stderr; strings.ContainsAny(text, "\x1b\u009b\u202e\U000e0001") || !strings.Contains(text, "[2J") {
			t.Errorf("tenure %q printed %q", args, text)
		}
	}
	if got := o.status("$(x) *").Leader.ID; got != id {
		t.Fatalf("JSON gives the ID %q", got)
	}
}

func TestUnreadableElectionIsListedAndFails(t *testing.T) {
	o, server := onRedis(t)
	testenv.Must(t, server.Client().HSet(t.Context(), "{leader:broken}:state", "stray", "field").Err())
	o.shows(o.fails(`"broken" is unreadable`, "list").stdout, "broken - - - unreadable")
	o.fails(`"broken" is unreadable`, "status", "broken")
}

func TestFailuresNameTheirCauseAndNoPassword(t *testing.T) {
	t.Parallel()
	guarded := testenv.StartRedis(t, "--requirepass", "right")
	down := testenv.FreeAddr(t)
	silent := testenv.NewLink(t, guarded.Addr)
	silent.Blackhole()
	for _, c := range []struct {
		url, cause string
		args       []string
	}{
		{"", "TENURE_STORE", []string{"list"}},
		{"localhost:6379", "scheme", []string{"list"}},
		{"mysql://u:secret@" + down, "unknown scheme", []string{"list"}},
		{" REDIS://:secret@" + guarded.Addr + "/ ", "WRONGPASS", []string{"list"}},
		{"redis://:secret@" + guarded.Addr, "WRONGPASS", []string{"run", "x", "--timeout", "2s", "--", "true"}},
		{"redis://:secret@" + down, "refused", []string{"status", "x"}},
		{"redis://:secret@" + silent.Addr, "did not answer within 1s", []string{"list", "--timeout", "1s"}},
		{"zk://u:secret@" + down + "/x", down, []string{"list", "--timeout", "2s"}},
		{"postgres://u:secret@" + down + "/x", "refused", []string{"cordon", "x"}},
		{"kube://x?server=http://" + down, "refused", []string{"history", "x"}},
		{"", "unknown command", []string{"redis://:secret@" + down, "list"}},
		{"", "unknown command", []string{"redis://me@example.com:secret@" + down}},
		{"", "unknown command", []string{"redis://:my secret@" + down}},
		{"", "unknown command", []string{"redis://:my@ secret@" + down}},
		{"", "unknown command", []string{"redis://secret@" + down}},
		{"", "unknown flag", []string{"list", "--storeredis://secret@" + down + "?db=1"}},
		{"", "no such file", []string{"run", "x", "--", "psql postgres://u:secret@" + down}},
		{"redis://:secret@" + down + "?%", "has a query that is not name=value", []string{"list"}},
		{"", "unknown command", []string{"host=x password = secret"}},
		{"", "unknown command", []string{"help", "redis://:secret@" + down}},
		{"", "unknown command", []string{"completion", "tcsh"}},
		{"", "TENURE_STORE", []string{"--json", "list"}},
		{"", "TENURE_STORE", []string{"--force", "cordon", "x"}},
		{"", "TENURE_STORE", []string{"--verbose", "run", "x", "--", "true"}},
		{"", "invalid argument", []string{"list", "--timeout", "postgres://" + down + "?password=secret"}},
		{"redis://" + down, "tenure status NAME", []string{"status"}},
		{"redis://" + down, "is empty", []string{"cordon", " "}},
	} {
		t.Run(c.cause, func(t *testing.T) {
			t.Parallel()
			if r := (operator{t, c.url}).fails(c.cause, c.args...); strings.Contains(r.stdout+r.stderr, "secret") || strings.Count(r.stderr, "\n") > 3 {
				t.Errorf("the output is %+v", r)
			}
		})
	}
}

func TestWatchFailsWhenTheStoreStaysDown(t *testing.T) {
	o, server := onRedis(t)
	o.vacate("billing")
	watch := o.start("watch", "billing", "--json", "--timeout", "2s")
	o.prints(watch, `"state":"vacant"`)
	server.Kill()
	if code := o.exitCode(watch); code != 1 {
		t.Fatalf("watch exited with %d", code)
	}
	o.shows(watch.Output(), "refused")
}

func TestHelpCompletionAndVersion(t *testing.T) {
	t.Parallel()
	o := operator{t, "redis://:secret@127.0.0.1:1"}
	help := o.succeeds("--help") + o.succeeds("help", "run")
	o.shows(help, "cordon", "TENURE_STORE", "--cron")
	if strings.Contains(help, "secret") {
		t.Fatal(help)
	}
	o.shows(o.succeeds("--version"), "tenure version ")
	o.shows(o.succeeds("completion", "bash"), "__start_tenure")
	o.shows(o.try("__complete", "unc").stdout, "uncordon")
}

// BenchmarkList times the whole program, on elections that each have a leader.
func BenchmarkList(b *testing.B) {
	for name, start := range servers {
		for _, count := range []int{10, 10_000} {
			b.Run(fmt.Sprint(name, "/", count), func(b *testing.B) {
				o := operator{b, start(b)}
				fill(o, count)
				for b.Loop() {
					if rows := strings.Count(o.succeeds("list"), "\n") - 1; rows != count {
						b.Fatalf("listed %d elections", rows)
					}
				}
			})
		}
	}
}

func fill(o operator, count int) {
	store := o.open()
	var writers errgroup.Group
	writers.SetLimit(32)
	for i := range count {
		writers.Go(func() error {
			session, err := hold(store, fmt.Sprint("election-", i), "node", time.Hour)
			if err == nil {
				session.Close()
			}
			return err
		})
	}
	testenv.Must(o, writers.Wait())
}
