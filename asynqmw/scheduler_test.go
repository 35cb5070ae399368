package asynqmw_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/hibiken/asynq"

	"github.com/tenure/tenure/asynqmw"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/memstore"
)

const cursorKey = "leader.cursor.v1:jobs:entry"

func (r *rig) schedule(e *leader.Elector, spec string, opts ...asynq.Option) *asynqmw.Scheduler {
	s := asynqmw.NewScheduler(e, r.rdb, asynqmw.WithLogger(quiet))
	testenv.Must(r.tb, s.Register("entry", spec, asynq.NewTask("job", nil), opts...))
	testenv.Must(r.tb, s.Start())
	r.tb.Cleanup(s.Shutdown)
	return s
}

// setCursor leaves a cursor as a leader would have some time ago.
func (r *rig) setCursor(spec string, ago time.Duration) time.Time {
	at := time.Now().Add(-ago).Truncate(time.Second)
	testenv.Must(r.tb, r.rdb.HSet(r.tb.Context(), cursorKey, "spec", "CRON_TZ=UTC "+spec, "at", at.Unix()).Err())
	return at
}

// awaitCursor waits for as long as the cursor keeps moving.
func (r *rig) awaitCursor(atLeast time.Time) {
	r.tb.Helper()
	for at := int64(0); at < atLeast.Unix(); {
		before := at
		testenv.Eventually(r.tb, "the cursor to move", func() bool {
			at, _ = r.rdb.HGet(r.tb.Context(), cursorKey, "at").Int64()
			return at > before
		})
	}
}

func (r *rig) pendingIDs() (ids []string) {
	tasks, _ := r.inspector.ListPendingTasks("default", asynq.PageSize(2*asynqmw.MaxCatchUp)) // the queue may not exist
	for _, task := range tasks {
		ids = append(ids, task.ID)
	}
	return ids
}

type ticks struct{ list[int64] }

func (l *ticks) record(ctx context.Context, _ *asynq.Task) error {
	tick, ok := asynqmw.Tick(ctx)
	if !ok {
		return fmt.Errorf("not a tick")
	}
	l.add(tick.Unix())
	return nil
}

// wantEvery checks that the ticks have neither a duplicate nor a hole.
func (l *ticks) wantEvery(tb testing.TB, seconds int64) {
	tb.Helper()
	var all []int64
	testenv.Eventually(tb, "every tick before the latest", func() bool { // workers may finish in any order
		all = slices.Sorted(slices.Values(l.all()))
		return int64(len(all))*seconds > all[len(all)-1]-all[0]
	})
	for i := 1; i < len(all); i++ {
		want(tb, fmt.Sprint("seconds before tick ", i), all[i]-all[i-1], seconds)
	}
}

func TestCatchUp(t *testing.T) {
	t.Parallel()
	const missed = asynqmw.MaxCatchUp + 5
	for n, opts := range map[int][]asynq.Option{1: nil, 0: {asynqmw.CatchUp(0)}, 3: {asynqmw.CatchUp(3)}, asynqmw.MaxCatchUp: {asynqmw.CatchUp(asynqmw.MaxCatchUp)}} {
		r := newRig(t)
		last := r.setCursor("@every 1h", missed*time.Hour+time.Second).Add(missed * time.Hour)
		r.schedule(r.elector("a"), "@every 1h", opts...)
		r.awaitCursor(last)
		var ids []string
		for i := n - 1; i >= 0; i-- {
			ids = append(ids, fmt.Sprint("leader.tick.v1:jobs:entry:", last.Unix()-int64(i)*3600))
		}
		if got := r.pendingIDs(); !slices.Equal(got, ids) {
			t.Errorf("CatchUp(%d): got %d ticks: %.200s", n, len(got), fmt.Sprint(got))
		}
		want(t, "days for which the cursor is kept", r.rdb.TTL(t.Context(), cursorKey).Val().Round(24*time.Hour), 90*24*time.Hour)
	}
}

func TestSkippedTicksAreRecordedBeforeTheNextIsEnqueued(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	start := r.setCursor("@every 1h", 5*time.Hour+time.Second)
	rdb := r.connect(r.addr, tap{"}:t:leader.tick", func(func() error) error { return io.ErrUnexpectedEOF }})
	s := asynqmw.NewScheduler(r.elector("a"), rdb, asynqmw.WithLogger(quiet))
	t.Cleanup(s.Shutdown)
	testenv.Must(t, errors.Join(s.Register("entry", "@every 1h", asynq.NewTask("job", nil)), s.Start()))
	r.awaitCursor(start.Add(4 * time.Hour))
	want(t, "cursor", r.rdb.HGet(t.Context(), cursorKey, "at").Val(), fmt.Sprint(start.Add(4*time.Hour).Unix()))
}

func TestCatchUpIsRefusedWhereItWouldDoNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	s := asynqmw.NewScheduler(r.elector("a"), r.rdb)
	task := asynq.NewTask("job", nil, asynq.MaxRetry(7), asynqmw.CatchUp(3), asynq.Unique(time.Hour))
	wantError(t, s.Register("entry", "@every 1h", task), "CatchUp, which belongs among the options of Register")
	want(t, "Enqueue fails", r.try("a", asynqmw.CatchUp(3)) != nil, true)
}

func TestDailySpecFiresOnceADayThroughClockChanges(t *testing.T) {
	t.Parallel()
	york, err := time.LoadLocation("America/New_York")
	testenv.Must(t, err)
	for _, spec := range []string{"CRON_TZ=America/New_York 30 1 * * *", "CRON_TZ=America/New_York 30 2 * * *"} {
		r := newRig(t)
		now := time.Now().In(york)
		start := time.Date(now.Year(), now.Month(), now.Day()-380, 12, 0, 0, 0, york)
		testenv.Must(t, r.rdb.HSet(t.Context(), cursorKey, "spec", spec, "at", start.Unix()).Err())
		r.schedule(r.elector("a"), spec, asynqmw.CatchUp(400))
		r.awaitCursor(start.AddDate(0, 0, 375))
		for i, id := range r.pendingIDs() {
			seconds, err := strconv.ParseInt(id[strings.LastIndex(id, ":")+1:], 10, 64)
			testenv.Must(t, err)
			if got, want := time.Unix(seconds, 0).In(york), start.AddDate(0, 0, i+1); got.YearDay() != want.YearDay() {
				t.Fatalf("%q: the tick for %v is %v", spec, want, got)
			}
		}
		want(t, "a year of ticks", len(r.pendingIDs()) > 375, true)
	}
}

func TestEveryLongerThanAnyTerm(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	var seen ticks
	r.serve(r.rdb, asynq.HandlerFunc(seen.record))
	nodes := []*leader.Elector{r.elector("a"), r.elector("b"), r.elector("c")}
	for _, e := range nodes {
		r.schedule(e, "@every 2s")
	}
	testenv.Eventually(t, "three ticks", func() bool {
		for _, e := range nodes {
			_ = e.Resign(t.Context()) // only one of them leads
			time.Sleep(30 * time.Millisecond)
		}
		return len(seen.all()) >= 3
	})
	seen.wantEvery(t, 2)
}

func TestTicksInADrainAreNotMissed(t *testing.T) {
	t.Parallel()
	for _, next := range []string{"successor", "successor of a node without a scheduler", "same node", "newcomer"} {
		t.Run(next, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			var seen ticks
			r.serve(r.rdb, asynq.HandlerFunc(seen.record))
			join := func(id string) (*leader.Elector, *asynqmw.Scheduler) {
				e := r.elector(id)
				return e, r.schedule(e, "@every 1s", asynqmw.CatchUp(0))
			}
			old, scheduler := join("old")
			seen.await(t, 1)
			// The drain ends just after a tick, so the next leader has the most time for the next.
			stepDown, drain := old.Resign, func() { seen.await(t, 4) }
			switch next {
			case "successor of a node without a scheduler":
				scheduler.Shutdown()
				drain = func() { time.Sleep(3 * time.Second) }
				fallthrough
			case "successor":
				successor, _ := join("successor")
				testenv.Follows(t, successor, old)
			case "newcomer":
				stepDown = old.Stop
			}
			testenv.Must(t, old.Do(t.Context(), func(ctx context.Context) error {
				defer drain()
				return stepDown(ctx)
			}))
			if next == "newcomer" {
				testenv.Must(t, old.Stop(t.Context()))
				join("newcomer")
			}
			seen.await(t, 6)
			seen.wantEvery(t, 1)
		})
	}
}

func TestTicksOutlastHiccups(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	var seen ticks
	r.serve(r.rdb, asynq.HandlerFunc(seen.record))
	var calls atomic.Int64
	r.rdb = r.connect(r.addr, tap{":jobs:entry", func(send func() error) error {
		switch calls.Add(1) % 5 {
		case 0:
			_ = send()
			fallthrough
		case 1:
			return io.ErrUnexpectedEOF
		}
		return send()
	}})
	r.schedule(r.elector("a"), "@every 1s")
	seen.await(t, 4)
	seen.wantEvery(t, 1)
}

func TestChangedSpecHasMissedNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	now := r.setCursor("@every 24h", 5*time.Hour).Add(5 * time.Hour)
	s := r.schedule(r.elector("a"), "@every 1h")
	r.awaitCursor(now)
	s.Shutdown()
	want(t, "ticks", len(r.pendingIDs()), 0)
}

func TestEntryCountsFromBeforeTheFirstLeader(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	s := asynqmw.NewScheduler(r.elector("a", leader.WithObserveOnly()), r.rdb)
	testenv.Must(t, s.Start())
	defer s.Shutdown()
	now := time.Now()
	testenv.Must(t, s.Register("entry", "@every 1s", asynq.NewTask("job", nil)))
	r.awaitCursor(now)
	first, _ := r.rdb.HGet(t.Context(), cursorKey, "at").Int64()
	time.Sleep(2 * time.Second)
	want(t, "ticks from a follower", len(r.pendingIDs()), 0)
	r.schedule(r.elector("b"), "@every 1s", asynqmw.CatchUp(100))
	r.await("default", fmt.Sprint("leader.tick.v1:jobs:entry:", first+1), asynq.TaskStatePending)
}

func TestRegisterRefuses(t *testing.T) {
	s := asynqmw.NewScheduler(testenv.StartElector(t, memstore.New(), "jobs"), unused(t), asynqmw.WithLocation(nil), asynqmw.WithLogger(nil))
	task := asynq.NewTask("job", nil)
	wantError(t, s.Register("a", "61 * * * *", task), "above maximum")
	wantError(t, s.Register(" ", "@daily", task), "needs a name")
	wantError(t, s.Register("a", "@daily", nil), "nil")
	wantError(t, s.Register("a", "@daily", asynq.NewTask("", nil)), "empty")
	wantError(t, s.Register("a", "@daily", task, asynq.Queue("")), "queue name")
	wantError(t, s.Register("a", "@daily", task, asynq.TaskID("x")), "TaskID")
	wantError(t, s.Register("a", "@daily", asynq.NewTask("job", nil, asynq.TaskID("x"))), "TaskID")
	wantError(t, s.Register("a", "@daily", task, asynqmw.CatchUp(-1)), "CatchUp(-1)")
	wantError(t, s.Register("a", "@daily", task, asynqmw.CatchUp(asynqmw.MaxCatchUp+1)), "CatchUp(1001)")
	wantError(t, s.Register("a", "@daily", task, asynqmw.CatchUp(math.MaxInt)), "is not between")
	wantError(t, s.Register("a", "@daily", task, asynq.Unique(-time.Hour)), "Unique TTL")
	testenv.Must(t, s.Register("a", "@daily", task, nil, asynq.Unique(time.Hour), asynq.ProcessIn(time.Hour), asynq.Group("g")))
	wantError(t, s.Register(" a ", "@hourly", task), "already registered")
	s.Shutdown()
	wantError(t, s.Register("b", "@daily", task), "shut down")
	wantError(t, s.Start(), "shut down")
	wantError(t, asynqmw.NewScheduler(testenv.StartElector(t, memstore.New(), "jobs"), unused(t), nil).Start(), "option is nil")
}
