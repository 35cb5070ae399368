package asynqmw

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/tenure/tenure/internal/testenv"
)

func mustEntry(t *testing.T, spec string, location *time.Location, opts ...asynq.Option) *entry {
	t.Helper()
	en, err := newEntry("entry", spec, location, asynq.NewTask("job", nil), opts)
	testenv.Must(t, err)
	return en
}

func retentionOf(en *entry, tick time.Time) time.Duration {
	opts := en.options("id", tick, en.retainUntil(tick))
	return opts[len(opts)-1].Value().(time.Duration)
}

// If a leader dies before it moves the cursor, the next may come at any time.
func TestTickIsRetainedWhileItCouldBeRepeated(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, spec := range []string{"@every 7s", "@every 5h", "*/20 9-17 * * 1-5", "@monthly"} {
		for _, n := range []int{0, 1, 4} {
			en := mustEntry(t, spec, time.UTC, CatchUp(n))
			for range 20 {
				cursor := time.Unix(1.8e9+random.Int64N(1e8), 0)
				tick := en.spec.Next(cursor)
				if ticks := en.backlog(cursor, time.Time{}, tick).Due; !slices.ContainsFunc(ticks, tick.Equal) {
					t.Fatalf("%q, CatchUp(%d): %v is not enqueued on time", spec, n, tick)
				}
				expiry := tick.Add(retentionOf(en, tick))
				if ticks := en.backlog(cursor, time.Time{}, expiry).Due; slices.ContainsFunc(ticks, tick.Equal) {
					t.Fatalf("%q, CatchUp(%d): %v is enqueued again at %v, when its ID is free", spec, n, tick, expiry)
				}
			}
		}
	}
}

func TestRetentionIsOnlyRaised(t *testing.T) {
	for given, want := range map[time.Duration]time.Duration{0: 70 * time.Minute, time.Second: 70 * time.Minute, 48 * time.Hour: 48 * time.Hour} {
		en, err := newEntry("entry", "@every 1h", time.UTC, asynq.NewTask("job", nil, asynq.Retention(given)), nil)
		testenv.Must(t, err)
		if got := retentionOf(en, time.Unix(1.8e9, 0)); got != want {
			t.Errorf("Retention(%v): got %v, want %v", given, got, want)
		}
	}
}

func FuzzNames(f *testing.F) {
	f.Add("a:b", "c:1~2", int32(1.8e9))
	f.Add("", queuePrefix, int32(-1))
	f.Fuzz(func(t *testing.T, election, name string, seconds int32) {
		if got := homeQueue(scoped(queuePrefix, election, name)); got != name {
			t.Errorf("queue %q came back as %q", name, got)
		}
		tick := time.Unix(int64(seconds), 0)
		for _, suffix := range []string{"", aliasMark + "X7"} {
			if got, ok := parseTickID(tickID(election, name, tick) + suffix); !ok || !got.Equal(tick) {
				t.Errorf("tick %v came back as %v, %v", tick, got, ok)
			}
		}
		if _, ok := parseTickID("x" + name); ok {
			t.Errorf("%q passes for a tick", "x"+name)
		}
	})
}
