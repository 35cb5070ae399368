package schedule_test

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/memstore"
	"github.com/tenure/tenure/schedule"
)

const (
	ttl       = 10 * time.Second
	drain     = 20 * time.Second
	cursorKey = "schedule.v1:4:jobs:job"
)

type jobFunc = func(context.Context, time.Time) error

// A rig is an election in memory, on fake time. It starts at midnight.
type rig struct {
	t     *testing.T
	mem   *memstore.Store
	store leader.ValueStore // mem, or a faulty wrapper of it
	start time.Time
	log   testenv.Buffer

	mu    sync.Mutex
	ticks []int // in seconds since the start
}

func onFakeTime(t *testing.T, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		mem := memstore.New()
		test(t, &rig{t: t, mem: mem, store: mem, start: time.Now()})
	})
}

// A node is an elector with a scheduler that is running.
type node struct {
	*leader.Elector
	*schedule.Scheduler
	cancel func()
	done   chan struct{}
}

func (r *rig) elector(id string) *leader.Elector {
	return testenv.StartElector(r.t, r.store, "jobs", leader.WithID(id), leader.WithTTL(ttl), leader.WithDrainTimeout(drain), leader.WithLogger(slog.New(slog.DiscardHandler)))
}

func (r *rig) node(id, spec string, fn jobFunc, opts ...schedule.JobOption) *node {
	n := &node{Elector: r.elector(id), done: make(chan struct{})}
	n.Scheduler = schedule.New(n.Elector, schedule.WithLogger(slog.New(slog.NewTextHandler(&r.log, nil))))
	testenv.Must(r.t, n.Add("job", spec, fn, opts...))
	ctx, cancel := context.WithCancel(r.t.Context())
	n.cancel = cancel
	go func() {
		defer close(n.done)
		_ = n.Scheduler.Run(ctx)
	}()
	r.t.Cleanup(n.stop)
	synctest.Wait()
	return n
}

// stop ends the node as a signal would: its scheduler and its elector at once.
func (n *node) stop() {
	n.cancel()
	_ = n.Stop(context.Background()) // the test may have broken the store
	<-n.done
}

func (r *rig) record(_ context.Context, tick time.Time) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ticks = append(r.ticks, int(tick.Sub(r.start)/time.Second))
	return nil
}

// lasting returns a job that records its tick, and then works for d.
func (r *rig) lasting(d time.Duration) jobFunc {
	return func(ctx context.Context, tick time.Time) error {
		_ = r.record(ctx, tick)
		select {
		case <-time.After(d):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// until sleeps until half a second after the given number of seconds since the start.
func (r *rig) until(seconds int) {
	time.Sleep(time.Until(r.start.Add(time.Duration(seconds)*time.Second + time.Second/2)))
	synctest.Wait()
}

func (r *rig) recorded() []int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.ticks)
}

func (r *rig) wantTicks(want ...int) {
	r.t.Helper()
	if got := r.recorded(); !slices.Equal(got, want) {
		r.t.Errorf("got ticks %v, want %v\n%s", got, want, r.log.String())
	}
}

func (r *rig) wantLog(text string, times int) {
	r.t.Helper()
	if got := strings.Count(r.log.String(), text); got != times {
		r.t.Errorf("%q is logged %d times, want %d:\n%s", text, got, times, r.log.String())
	}
}

func (r *rig) setCursor(data string) {
	old, err := r.mem.Value(r.t.Context(), cursorKey)
	testenv.Must(r.t, err)
	_, err = r.mem.SwapValue(r.t.Context(), cursorKey, old.Version, []byte(data), 0)
	testenv.Must(r.t, err)
}

func upTo(last int) (ticks []int) {
	for tick := 1; tick <= last; tick++ {
		ticks = append(ticks, tick)
	}
	return ticks
}

// A faultyStore takes over the writing of cursors.
type faultyStore struct {
	leader.ValueStore
	swap func(send func() error) error
}

func (s faultyStore) SwapValue(ctx context.Context, key, version string, data []byte, keep time.Duration) (value leader.Value, err error) {
	send := func() (err error) {
		value, err = s.ValueStore.SwapValue(ctx, key, version, data, keep)
		return err
	}
	if strings.HasPrefix(key, "schedule.") {
		err = s.swap(send)
	} else {
		err = send()
	}
	return value, err
}
