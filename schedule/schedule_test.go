package schedule_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/schedule"
)

func TestJobGetsItsTickAndTokenOnTime(t *testing.T) {
	onFakeTime(t, func(t *testing.T, r *rig) {
		var head *node
		job := func(ctx context.Context, tick time.Time) error {
			info, _ := head.Leader()
			if token, _ := leader.Token(ctx); token != info.Token || !tick.Equal(time.Now()) || tick.Hour() != 9 {
				t.Errorf("got token %d and tick %v, want %d and now in Tokyo", token, tick, info.Token)
			}
			return r.record(ctx, tick)
		}
		head = r.node("a", "CRON_TZ=Asia/Tokyo 5,20 9 * * *", job)
		r.node("b", "CRON_TZ=Asia/Tokyo 5,20 9 * * *", job)
		r.until(1800)
		r.wantTicks(300, 1200)
	})
}

func TestRestartsMissAndRepeatNothing(t *testing.T) {
	onFakeTime(t, func(t *testing.T, r *rig) {
		join := func(id int) *node {
			return r.node(fmt.Sprint(id), "@every 1s", r.lasting(600*time.Millisecond), schedule.CatchUp(0))
		}
		nodes := []*node{join(0), join(1), join(2)}
		for i := range 20 {
			r.until(10 * (i + 1))
			head := slices.IndexFunc(nodes, func(n *node) bool { return n.IsLeader() })
			go nodes[head].Do(t.Context(), func(context.Context) error { //nolint:errcheck // it only holds up the drain
				time.Sleep(2 * time.Second)
				return nil
			})
			synctest.Wait()
			nodes[head].stop()
			nodes[head] = join(i + 3)
		}
		r.until(210)
		r.wantTicks(upTo(210)...)
	})
}

func TestSoleNodeMissesNothingWhenItResigns(t *testing.T) {
	onFakeTime(t, func(t *testing.T, r *rig) {
		n := r.node("a", "@every 1s", r.record, schedule.CatchUp(0))
		r.until(3)
		testenv.Must(t, n.Do(t.Context(), func(ctx context.Context) error {
			defer time.Sleep(drain - time.Second)
			return n.Resign(ctx)
		}))
		r.until(30)
		r.wantTicks(upTo(30)...)
	})
}

func TestEveryLongerThanAnyTerm(t *testing.T) {
	onFakeTime(t, func(t *testing.T, r *rig) {
		n := r.node("0", "@every 100s", r.record)
		for i := 1; i <= 10; i++ {
			r.until(31 * i)
			next := r.node(fmt.Sprint(i), "@every 100s", r.record)
			n.stop()
			n = next
		}
		r.wantTicks(100, 200, 300)
	})
}

func TestCrashRepeatsOnlyTheTickThatItCutOff(t *testing.T) {
	onFakeTime(t, func(t *testing.T, r *rig) {
		r.node("a", "@every 1s", func(ctx context.Context, tick time.Time) error {
			if tick.Second() < 3 {
				return r.record(ctx, tick)
			}
			r.mem.SetPartitioned("a", true)
			return r.lasting(time.Hour)(ctx, tick)
		})
		r.node("b", "@every 1s", r.record, schedule.CatchUp(0))
		r.until(30)
		r.wantTicks(slices.Insert(upTo(30), 3, 3)...)
		r.wantLog("cut off", 1)
	})
}

func TestCatchUpDecidesAfterAGap(t *testing.T) {
	for name, c := range map[string]struct {
		opts []schedule.JobOption
		want []int
	}{
		"default": {nil, []int{10, 60, 70}},
		"none":    {[]schedule.JobOption{schedule.CatchUp(0)}, []int{10, 70}},
		"three":   {[]schedule.JobOption{schedule.CatchUp(3)}, []int{10, 40, 50, 60, 70}},
		"all":     {[]schedule.JobOption{schedule.CatchUp(schedule.MaxCatchUp)}, []int{10, 20, 30, 40, 50, 60, 70}},
	} {
		t.Run(name+" after every node was down", func(t *testing.T) {
			onFakeTime(t, func(_ *testing.T, r *rig) {
				n := r.node("a", "@every 10s", r.record, c.opts...)
				r.until(15)
				n.stop()
				r.until(65)
				r.node("b", "@every 10s", r.record, c.opts...)
				r.until(75)
				r.wantTicks(c.want...)
				r.wantLog("skipped ticks", min(1, 7-len(c.want)))
			})
		})
		t.Run(name+" after the store was down", func(t *testing.T) {
			onFakeTime(t, func(_ *testing.T, r *rig) {
				r.node("a", "@every 10s", r.record, c.opts...)
				r.until(10)
				r.mem.SetDown(true)
				r.until(61)
				r.mem.SetDown(false)
				r.until(75)
				r.wantTicks(c.want...)
			})
		})
	}
}

func TestSkippedTicksStaySkippedAfterAHandover(t *testing.T) {
	onFakeTime(t, func(_ *testing.T, r *rig) {
		r.node("a", "@every 10s", r.record).stop()
		r.until(35)
		old := r.node("b", "@every 10s", r.lasting(time.Hour))
		r.node("c", "@every 10s", r.record)
		old.stop()
		r.until(65)
		r.wantTicks(30, 30, 40, 50, 60)
	})
}

func TestSlowOrFailingJobHoldsUpNoOther(t *testing.T) {
	onFakeTime(t, func(t *testing.T, r *rig) {
		n := r.node("a", "@every 1s", r.record)
		before, _ := n.Leader()
		var running atomic.Int32
		var lag atomic.Int64
		testenv.Must(t, n.Add("slow", "@every 1s", func(_ context.Context, tick time.Time) error {
			defer running.Add(-1)
			if running.Add(1) > 1 {
				t.Error("two runs of a job overlap")
			}
			lag.Store(max(lag.Load(), int64(time.Since(tick))))
			time.Sleep(2 * time.Second)
			return nil
		}))
		testenv.Must(t, n.Add("failing", "@every 100s", func(context.Context, time.Time) error { return io.ErrClosedPipe }))
		testenv.Must(t, n.Add("panicking", "@every 200s", func(context.Context, time.Time) error { panic("out of paper") }))
		r.until(1000)
		r.wantTicks(upTo(1000)...)
		r.wantLog("closed pipe", 10)
		r.wantLog("panic: out of paper", 5)
		if after, _ := n.Leader(); after != before {
			t.Errorf("the term went from %v to %v", before, after)
		}
		if got := time.Duration(lag.Load()); got > 5*time.Minute {
			t.Errorf("the slow job fell %v behind", got)
		}
	})
}

func TestLongJobThatIsCutOffRunsAgain(t *testing.T) {
	for name, cutOff := range map[string]func(*rig, *node){
		"drain timeout": func(_ *rig, n *node) { n.stop() },
		"crash":         func(r *rig, _ *node) { r.mem.SetPartitioned("a", true) },
	} {
		for _, after := range []int{1, 59, 61, 400} {
			t.Run(fmt.Sprint(name, " after ", after, "s"), func(t *testing.T) {
				onFakeTime(t, func(_ *testing.T, r *rig) {
					old := r.node("a", "@hourly", r.lasting(time.Hour), schedule.CatchUp(0))
					r.node("b", "@hourly", r.record, schedule.CatchUp(0))
					r.until(3600 + after)
					cutOff(r, old)
					r.until(3600 + after + 100)
					r.wantTicks(3600, 3600)
				})
			})
		}
	}
}

func TestRunWaitsForItsJobsUpToTheDrainTimeout(t *testing.T) {
	for length, want := range map[time.Duration]time.Duration{5 * time.Second: 4500 * time.Millisecond, time.Hour: drain} {
		onFakeTime(t, func(t *testing.T, r *rig) {
			n := r.node("a", "@every 1s", r.lasting(length))
			r.until(1)
			n.cancel()
			began := time.Now()
			<-n.done
			if got := time.Since(began); got != want || !n.IsLeader() {
				t.Errorf("Run returned after %v, want %v; leads: %v", got, want, n.IsLeader())
			}
			r.wantTicks(1)
		})
	}
}

func TestRunSaysWhyItReturned(t *testing.T) {
	onFakeTime(t, func(t *testing.T, r *rig) {
		e := r.elector("a")
		s := schedule.New(e)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := s.Run(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("after its context: %v", err)
		}
		time.AfterFunc(time.Second, func() {
			wantError(t, s.Run(t.Context()), "already running")
			_ = e.Stop(t.Context())
		})
		testenv.Must(t, s.Run(t.Context()))
	})
}

func TestTicksOutlastHiccups(t *testing.T) {
	onFakeTime(t, func(t *testing.T, r *rig) {
		var calls atomic.Int32
		r.store = faultyStore{r.mem, func(send func() error) error {
			switch calls.Add(1) % 5 {
			case 0:
				_ = send()
				fallthrough
			case 2:
				return io.ErrUnexpectedEOF
			}
			return send()
		}}
		nodes := []*node{r.node("a", "@every 1s", r.record), r.node("b", "@every 1s", r.record)}
		for i := range 20 {
			time.Sleep(time.Second + time.Millisecond)
			testenv.Must(t, nodes[i%2].Resign(t.Context()))
		}
		r.until(30)
		r.wantTicks(upTo(30)...)
	})
}

func TestLossOfTheStoreRepeatsNothing(t *testing.T) {
	for _, handOver := range []bool{false, true} {
		onFakeTime(t, func(_ *testing.T, r *rig) {
			old := r.node("a", "*/5 * * * *", r.record)
			r.node("b", "*/5 * * * *", r.record)
			r.until(310)
			r.mem.Flush()
			if handOver {
				old.stop()
			}
			r.until(910)
			r.wantTicks(300, 600, 900)
		})
	}
}

func TestUnusableCursorIsReplaced(t *testing.T) {
	const midnight = 946684800
	for data, warnings := range map[string]int{
		`{"spec":"CRON_TZ=UTC @every 24h","at":946600000}`: 0, // a changed spec has missed nothing
		`rubbish`: 1,
		`{"spec":"CRON_TZ=UTC @every 10s","at":-9000000000000000000}`: 1,
		`{"spec":"CRON_TZ=UTC @every 10s","at":4000000000}`:           1,
	} {
		onFakeTime(t, func(t *testing.T, r *rig) {
			r.setCursor(data)
			r.node("a", "@every 10s", r.record)
			r.until(25)
			r.wantTicks(10, 20)
			r.wantLog("corrupt", warnings)
			value, err := r.mem.Value(t.Context(), cursorKey)
			if want := fmt.Sprintf(`{"spec":"CRON_TZ=UTC @every 10s","at":%d}`, midnight+20); err != nil || string(value.Data) != want {
				t.Errorf("got cursor %s, %v, want %s", value.Data, err, want)
			}
		})
	}
}

func TestFirstTickMayFallBeforeTheFirstLeader(t *testing.T) {
	onFakeTime(t, func(_ *testing.T, r *rig) {
		r.mem.Flush() // so that the first election takes a TTL
		r.until(55)
		r.node("a", "* * * * *", r.record)
		r.until(90)
		r.wantTicks(60)
	})
}

func TestOutageIsLoggedOnceForAllJobs(t *testing.T) {
	onFakeTime(t, func(t *testing.T, r *rig) {
		r.store = faultyStore{r.mem, func(func() error) error { return errors.New("disk full") }}
		n := r.node("a", "@hourly", r.record)
		for i := range 100 {
			testenv.Must(t, n.Add(fmt.Sprint(i), "@hourly", r.record))
		}
		r.until(5)
		r.wantLog("disk full", 1)
	})
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want one that says %q", err, text)
	}
}

func TestBadArgumentsAreRefused(t *testing.T) {
	onFakeTime(t, func(t *testing.T, r *rig) {
		e := r.elector("a")
		s := schedule.New(e, schedule.WithLocation(nil), schedule.WithLogger(nil))
		for _, name := range []string{" ", "a\nb", "\xff", strings.Repeat("x", 257)} {
			wantError(t, s.Add(name, "@daily", r.record), "a name is")
		}
		wantError(t, s.Add("a", "61 * * * *", r.record), "above maximum")
		wantError(t, s.Add("a", "@daily", nil), "function is nil")
		wantError(t, s.Add("a", "@daily", r.record, nil), "option is nil")
		wantError(t, s.Add("a", "@daily", r.record, schedule.CatchUp(-1)), "CatchUp(-1)")
		testenv.Must(t, s.Add("a", "@daily", r.record))
		wantError(t, s.Add(" a ", "@hourly", r.record), "already")

		wantError(t, schedule.New(nil).Add("a", "@daily", r.record), "elector is nil")
		wantError(t, schedule.New(e, nil).Run(t.Context()), "option is nil")
		bare, err := leader.New(struct{ leader.Store }{r.mem}, "jobs")
		testenv.Must(t, err)
		wantError(t, schedule.New(bare).Run(t.Context()), "ValueStore")
	})
}
