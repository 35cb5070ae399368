// Package asynq_test runs asynqmw beside its last release, on one Redis.
package asynq_test

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/tenure/tenure/asynqmw"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/redisstore"
)

const batchSize = 30

type rig struct {
	t         *testing.T
	addr      string
	rdb       *redis.Client
	client    *asynq.Client
	inspector *asynq.Inspector
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	server := testenv.StartRedis(t)
	rdb := server.Client()
	return &rig{t, server.Addr, rdb, asynq.NewClientFromRedisClient(rdb), asynq.NewInspectorFromRedisClient(rdb)}
}

func (r *rig) process(binary string, args ...string) *testenv.Process {
	return testenv.Start(r.t, exec.Command(binary, append([]string{r.addr}, args...)...))
}

func (r *rig) elector(opts ...leader.Option) *leader.Elector {
	store, err := redisstore.New(r.rdb)
	testenv.Must(r.t, err)
	testenv.CloseLater(r.t, store)
	return testenv.StartElector(r.t, store, "billing jobs", append(opts, leader.WithTTL(5*time.Second))...)
}

// newServer does with NewServer what the program in ./node does with New.
func (r *rig) newServer(e *leader.Elector) (shutdown func()) {
	srv := asynqmw.NewServer(e, r.rdb, asynq.Config{Concurrency: 4, TaskCheckInterval: 50 * time.Millisecond, LogLevel: asynq.WarnLevel})
	scheduler := asynqmw.NewScheduler(e, r.rdb)
	shutdown = func() { scheduler.Shutdown(); srv.Shutdown() }
	r.t.Cleanup(shutdown)
	testenv.Must(r.t, scheduler.Register("clock", "@every 1s", asynq.NewTask("job", nil), srv.Queue("default"), asynqmw.CatchUp(asynqmw.MaxCatchUp)))
	testenv.Must(r.t, scheduler.Start())
	testenv.Must(r.t, srv.Start(srv.Only(asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		what := string(task.Payload()) + task.Headers()["header"]
		if tick, ok := asynqmw.Tick(ctx); ok {
			what = fmt.Sprint("tick:", tick.Unix())
		}
		return r.rdb.RPush(ctx, "runs", "new "+what).Err()
	}))))
	return shutdown
}

func task(batch string, i int) *asynq.Task {
	return asynq.NewTaskWithHeaders("job", fmt.Append(nil, batch, ":", i), map[string]string{"header": "!"}, asynq.MaxRetry(0), asynq.Unique(time.Hour))
}

func (r *rig) enqueue(batch string) {
	for i := range batchSize {
		_, err := r.client.Enqueue(task(batch, i))
		testenv.Must(r.t, err)
	}
}

// awaitQueue waits until the default queue has no pending or active task, and the
// given number that wait for the leader.
func (r *rig) awaitQueue(waiting int) {
	testenv.Eventually(r.t, "the follower to hand the tasks on", func() bool {
		info, err := r.inspector.GetQueueInfo("default")
		return err == nil && info.Size == waiting && info.Scheduled == waiting
	})
}

func (r *rig) runs(text string) []string {
	all, err := r.rdb.LRange(r.t.Context(), "runs", 0, -1).Result()
	testenv.Must(r.t, err)
	return slices.DeleteFunc(all, func(run string) bool { return !strings.Contains(run, text) })
}

// wantBatch checks that each task of a batch has run once, on the given node, and has
// freed its Unique lock.
func (r *rig) wantBatch(batch, node string) {
	r.t.Helper()
	testenv.Eventually(r.t, "the tasks of "+batch, func() bool { return len(r.runs(" "+batch+":")) >= batchSize })
	var want []string
	for i := range batchSize {
		want = append(want, fmt.Sprint(node, " ", batch, ":", i, "!"))
		testenv.Eventually(r.t, "the lock of "+want[i], func() bool {
			info, err := r.client.Enqueue(task(batch, i), asynq.ProcessIn(time.Hour))
			return err == nil && r.inspector.DeleteTask(info.Queue, info.ID) == nil
		})
	}
	if got := r.runs(" " + batch + ":"); !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		r.t.Errorf("got runs %q, want %q", got, want)
	}
}

// wantTicks waits until node has run a tick from after this call, and checks that each
// earlier tick has run once.
func (r *rig) wantTicks(node string) {
	r.t.Helper()
	now := time.Now().Unix()
	var ticks []int64
	testenv.Eventually(r.t, "every tick, the last on "+node, func() bool {
		ticks = nil
		recent := false
		for _, run := range r.runs(" tick:") {
			id, digits, _ := strings.Cut(run, " tick:")
			tick, err := strconv.ParseInt(digits, 10, 64)
			testenv.Must(r.t, err)
			ticks, recent = append(ticks, tick), recent || id == node && tick > now
		}
		return recent && int64(len(ticks)) > slices.Max(ticks)-slices.Min(ticks)
	})
	if slices.Sort(ticks); len(slices.Compact(slices.Clone(ticks))) != len(ticks) {
		r.t.Errorf("a tick ran twice: %v", ticks)
	}
}

func (r *rig) awaitLine(e *leader.Elector, id string) {
	testenv.Eventually(r.t, id+" to stand in line", func() bool {
		line, _ := e.Candidates(r.t.Context())
		return slices.ContainsFunc(line, func(c leader.Candidate) bool { return c.ID == id })
	})
}

func TestBesideTheRelease(t *testing.T) {
	released, current := testenv.BuildReleased(t, "node"), testenv.Build(t, "node")

	for name, start := range map[string]func(*rig){
		"NewServer": func(r *rig) { r.newServer(r.elector()) },
		"New":       func(r *rig) { r.process(current, "new", "fetch") },
	} {
		t.Run(name+" serves what the release stored", func(t *testing.T) {
			r := newRig(t)
			old := r.process(released, "old")
			r.wantTicks("old")
			old.Terminate()
			follower := r.process(released, "old", "observe", "fetch")
			r.enqueue("moved")
			r.awaitQueue(0)
			follower.Terminate()
			time.Sleep(3 * time.Second) // so that only the cursor can tell of some ticks

			start(r)
			r.wantBatch("moved", "new")
			r.wantTicks("new")
		})
	}

	t.Run("rolling update and rollback", func(t *testing.T) {
		r := newRig(t)
		old := r.process(released, "old")
		r.wantTicks("old")

		// The released leader fetches nothing itself, so each task passes the new follower.
		e := r.elector(leader.WithID("new"))
		r.awaitLine(e, "new")
		shutdown := r.newServer(e)
		r.enqueue("before")
		r.wantBatch("before", "old")

		// The new leader's server starts late, so each task passes a released follower.
		shutdown()
		old.Terminate()
		testenv.Leads(t, e)
		old = r.process(released, "old", "fetch")
		r.enqueue("during")
		r.awaitQueue(0)
		shutdown = r.newServer(e)
		r.wantBatch("during", "new")
		r.wantTicks("new")

		// Tasks are left waiting for the leader in a way that the release does not know.
		old.Terminate()
		testenv.Must(t, e.Pause(t.Context()))
		r.enqueue("after")
		r.awaitQueue(batchSize)
		shutdown()
		r.process(released, "old", "fetch")
		r.wantBatch("after", "old")
		r.wantTicks("old")
	})

	t.Run("the release serves what New moved", func(t *testing.T) {
		r := newRig(t)
		r.process(released, "old")
		r.wantTicks("old")
		r.process(current, "new", "observe", "fetch")
		r.enqueue("moved")
		r.wantBatch("moved", "old")
	})
}
