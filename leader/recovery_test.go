package leader_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
)

func TestNewcomerNamesNoLeaderWithoutASignOfLife(t *testing.T) {
	for _, age := range []time.Duration{20 * time.Second, leader.AgeUnknown} {
		onFakeTime(t, func(w *world) {
			w.start("a", leader.WithAddress("127.0.0.1:80"))
			w.store.SetPartitioned("a", true)
			w.at(20 * time.Second)
			b := w.node("b")
			b.tamper(edit(func(_ string, s *leader.Snapshot) error { s.Age = age; return nil }))
			w.run(b)
			w.pass(ttl - tick)
			w.want(b.logged("leader=a") == 0 && b.Status().Leader == leader.Info{}, "no leader to be named")
			w.wantLeader(nil, b)
			w.pass(tick)
			w.wantLeader(b)
		})
	}
}

func TestRenewalIsASignOfLife(t *testing.T) {
	// The store's clock is missing, or wrong by an hour.
	for _, age := range []time.Duration{time.Hour, leader.AgeUnknown} {
		onFakeTime(t, func(w *world) {
			w.store.SetMuted(true)
			w.start("a")
			w.at(interval / 2)
			b := w.node("b")
			b.tamper(edit(func(_ string, s *leader.Snapshot) error { s.Age = age; return nil }))
			w.run(b)
			w.pass(interval)
			w.want(b.Status().Leader.ID == "a", "the leader to be named")
			w.pass(5 * ttl)
			w.want(b.logged("no_leader") == 0, "no false alarm")
		})
	}
}

func TestTTLThatNoLeaseCanHaveIsForgotten(t *testing.T) {
	onFakeTime(t, func(w *world) {
		old := w.start("old", leader.WithTTL(5*ttl))
		a, b := w.start("a"), w.start("b")
		w.must(old.Stop(w.Context()))
		w.pass(5 * ttl)
		w.want(b.Status().TTL == 5*ttl, "the long TTL to count for its own length")
		w.pass(5 * ttl)
		w.store.SetPartitioned("a", true)
		w.store.Flush()
		w.pass(interval + ttl)
		w.wantLeader(b, a)
	})
}

func TestTakeoverIsOneWarningWithThePreviousLeaderAndTheGap(t *testing.T) {
	onFakeTime(t, func(w *world) {
		a, b := w.start("a"), w.start("b")
		w.store.SetPartitioned("a", true)
		w.pass(ttl)
		w.want(b.logged("WARN") == 1 && b.logged("previous_leader=a gap=3s") == 1, "the warning")
		w.want(a.logged("previous_leader") == 0, "none for a cold start")
		w.must(b.Resign(w.Context()))
		w.want(b.logged("WARN") == 1, "none after a release")
	})
}

func TestReleaseThatMeetsAPlaceholder(t *testing.T) {
	for _, once := range []bool{true, false} {
		onFakeTime(t, func(w *world) {
			a, b := w.start("a"), w.start("b")
			a.tamper(edit(func(_ string, s *leader.Snapshot) error { s.Once = once; return nil }))
			w.store.Flush()
			err := a.Stop(w.Context())
			if once {
				w.must(err)
				w.pass(interval)
				w.wantLeader(b)
				return
			}
			// An earlier copy of the release may have made a leader that the store has forgotten.
			w.want(mentions(err, "wait one TTL"), "Stop to say so")
			w.pass(ttl - tick)
			w.wantLeader(nil, b)
		})
	}
}

func TestStoreThatLosesEveryWriteIsReportedAndNotHammered(t *testing.T) {
	onFakeTime(t, func(w *world) {
		a := w.start("a")
		a.tamper(edit(func(string, *leader.Snapshot) error { w.store.Flush(); return nil }))
		w.pass(10 * ttl)
		w.want(mentions(a.Status().Err, "keeps losing") && a.logged("keeps losing") == 1, "the cause to be named once")
		w.want(a.requests.Load() < 250, "a pause between requests")
		a.tamper(nil)
		w.pass(2 * ttl)
		w.wantLeader(a)
	})
}

func TestOutageIsLoggedOnceForTheStore(t *testing.T) {
	onFakeTime(t, func(w *world) {
		var log testenv.Buffer
		logger := leader.WithLogger(slog.New(slog.NewTextHandler(&log, nil)))
		var electors []*leader.Elector
		for i := range 300 {
			electors = append(electors, testenv.StartElector(w, w.store, fmt.Sprint("tenant-", i), logger))
			w.pass(3 * time.Millisecond)
		}
		for range 2 {
			before := len(log.String())
			w.store.SetDown(true)
			w.pass(7 * time.Second)
			w.store.SetDown(false)
			w.pass(10 * time.Second)
			text := log.String()[before:]
			if strings.Count(text, "store is failing") != 1 || strings.Count(text, "elections=300") != 1 || strings.Count(text, "\n") > 8 {
				t.Fatalf("the log of one outage:\n%s", text)
			}
		}
		w.must(electors[299].Resign(w.Context()))
		w.pass(0)
		w.want(strings.Contains(log.String(), "reason=resigned"), "later changes to be logged again")
	})
}

func TestLastingFaultIsLoggedAlthoughAnotherCameFirst(t *testing.T) {
	onFakeTime(t, func(w *world) {
		var first, second testenv.Buffer
		w.store.SetDown(true)
		for _, log := range []*testenv.Buffer{&first, &second} {
			testenv.StartElector(w, w.store, fmt.Sprintf("%p", log), leader.WithTTL(ttl), leader.WithLogger(slog.New(slog.NewTextHandler(log, nil))))
			w.pass(0)
		}
		w.pass(100 * ttl)
		w.want(strings.Count(first.String(), "failing") == 1 && strings.Count(second.String(), "failing") == 1, "one line from each")
	})
}

func TestFaultThatFollowsAnOutageIsLoggedToo(t *testing.T) {
	onFakeTime(t, func(w *world) {
		w.store.SetDown(true)
		a := w.start("a")
		a.tamper(edit(func(string, *leader.Snapshot) error { return errInjected }))
		w.store.SetDown(false)
		w.pass(100 * ttl)
		w.want(a.logged("unreachable") == 1 && a.logged(errInjected.Error()) == 1, "one line for each cause")
	})
}

func TestStopLeavesTheLineAlthoughTheLastPollFailed(t *testing.T) {
	onFakeTime(t, func(w *world) {
		a, b := w.start("a"), w.start("b")
		b.tamper(edit(func(string, *leader.Snapshot) error { return errInjected }))
		w.pass(interval)
		b.tamper(nil)
		w.must(b.Stop(w.Context()))
		line, err := a.Candidates(w.Context())
		w.want(err == nil && len(line) == 0, "an empty line")
	})
}

// A callingHandler asks the Elector for its status before it says whether it logs.
type callingHandler struct {
	slog.Handler
	node **node
}

func (h callingHandler) Enabled(context.Context, slog.Level) bool {
	return (*h.node).Status().Role == leader.RoleLeader
}

func TestLogHandlerMayAskForTheStatus(t *testing.T) {
	onFakeTime(t, func(w *world) {
		var (
			a   *node
			log testenv.Buffer
		)
		a = w.node("a", leader.WithLogger(slog.New(callingHandler{slog.NewTextHandler(&log, nil), &a})))
		w.wantLeader(w.run(a))
		w.want(strings.Contains(log.String(), "role=leader"), "the line")
	})
}
