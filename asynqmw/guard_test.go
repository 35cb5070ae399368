package asynqmw_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/tenure/tenure/asynqmw"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/memstore"
)

const leaderQueue = "leader.v1:jobs:default"

func TestLeaderRunsInPlace(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	var ran runs
	n := r.leader(ran.record).serve()
	id := r.enqueue("a").ID
	want(t, "run", ran.await(t, 1)[0], run{"a", id, "default", testenv.Leads(t, n.Elector), 0})
}

func TestTasksWaitForALeaderAndOthersDoNot(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	var ran, ordinary runs
	follower := r.follower(r.rdb)
	follower.mux.HandleFunc("ordinary", ordinary.record)
	follower.serve()
	for i := range 50 {
		r.enqueue(fmt.Sprint(i))
	}
	_, err := r.client.Enqueue(asynq.NewTask("ordinary", nil))
	testenv.Must(t, err)
	ordinary.await(t, 1)
	r.awaitSize(leaderQueue, 50)
	r.leader(ran.record)
	ran.await(t, 50)
	r.wantNoFailures()
}

func TestWholeMuxAndNestedGuardsMoveOnce(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	var ran runs
	old := r.leader(ran.block, shortLease)
	old.mux.Use(old.guard.Only)
	r.enqueue("a")
	server := r.serve(r.rdb, old.mux)
	ran.await(t, 1)
	r.store.SetPartitioned("leader", true)
	r.awaitSize("default", 0)
	server.Shutdown()
	r.awaitSize(leaderQueue, 1)

	successor := r.node(r.elector("successor"), r.rdb, ran.record)
	successor.mux.Use(successor.guard.Only)
	r.awaitSize(leaderQueue, 0)
	want(t, "runs", len(ran.all()), 2)
	r.wantNoFailures()
}

func TestRealFailuresRetryAndArchive(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func() error{
		"error":            func() error { return errors.New("no") },
		"panic":            func() error { panic("no") },
		"another election": func() error { return errors.Join(leader.ErrLeadershipLost, leader.ErrNotLeader) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			n := r.leader(func(context.Context, *asynq.Task) error { return fail() }).serve()
			for _, queue := range []string{"default", leaderQueue} {
				id := r.enqueue("a", asynq.Queue(queue), asynq.MaxRetry(2)).ID
				want(t, "retries", r.await(queue, id, asynq.TaskStateArchived).Retried, 2)
			}
			want(t, "calls of the ErrorHandler", len(r.failures.all()), 6)
			testenv.Must(t, n.Resign(t.Context()))
		})
	}
}

func TestTimeoutIsARealFailure(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	var ran runs
	r.leader(ran.block).serve()
	a := r.enqueue("a", asynq.Timeout(time.Second))
	b := r.enqueue("b", asynq.Timeout(time.Second), asynq.Queue(leaderQueue))
	r.await(a.Queue, a.ID, asynq.TaskStateArchived)
	r.await(b.Queue, b.ID, asynq.TaskStateArchived)
	want(t, "runs", len(ran.all()), 2)
}

func TestQueueKeepsUniqueAndResults(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	producer := asynqmw.New(r.elector("producer", leader.WithObserveOnly()), r.rdb, asynq.Config{})
	opts := []asynq.Option{producer.Queue("default"), asynq.Unique(time.Hour), asynq.Retention(time.Hour)}
	first := r.enqueue("a", opts...)

	var ran runs
	old := r.leader(ran.block, leader.WithDrainTimeout(time.Millisecond))
	ran.await(t, 1)
	testenv.Must(t, old.Stop(t.Context()))
	r.await(first.Queue, first.ID, asynq.TaskStatePending)
	if _, err := r.client.Enqueue(asynq.NewTask("job", []byte("a")), opts...); !errors.Is(err, asynq.ErrDuplicateTask) {
		t.Errorf("a duplicate of an interrupted task: %v", err)
	}

	r.leader(writeResult)
	want(t, "result", string(r.await(first.Queue, first.ID, asynq.TaskStateCompleted).Result), "done")
	r.enqueue("a", opts...)
	r.wantNoFailures()
}

func writeResult(_ context.Context, task *asynq.Task) error {
	_, err := task.ResultWriter().Write([]byte("done"))
	return err
}

func TestTwoElectionsShareARedis(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	// Joined naively, these names would give one queue.
	r.config.Queues = map[string]int{"b:c": 1, "c": 1}
	var ran [2]runs
	var nodes [2]*node
	for i, name := range []string{"a", "a:b"} {
		nodes[i] = r.node(testenv.StartElector(t, r.store, name, leader.WithLogger(quiet)), r.rdb, ran[i].record)
	}
	for range 20 {
		r.enqueue("0", nodes[0].guard.Queue("b:c"))
		r.enqueue("1", nodes[1].guard.Queue("c"))
	}
	for i := range ran {
		for _, run := range ran[i].await(t, 20) {
			want(t, "election", run.payload, fmt.Sprint(i))
		}
	}
}

func TestOnlyWorksAfterShutdown(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	var ran runs
	old := r.leader(ran.record).serve()
	old.guard.Shutdown()
	old.guard.Shutdown()
	r.enqueue("in place")
	ran.await(t, 1)
	testenv.Must(t, old.Stop(t.Context()))
	r.enqueue("moved")
	r.leader(ran.record)
	want(t, "queue", ran.await(t, 2)[1].queue, leaderQueue)
	r.wantNoFailures()
}

// unused returns a client for tests that send nothing.
func unused(tb testing.TB) *redis.Client {
	rdb := redis.NewClient(&redis.Options{Addr: testenv.FreeAddr(tb)})
	testenv.CloseLater(tb, rdb)
	return rdb
}

func TestOnlyOrDrop(t *testing.T) {
	store, task := memstore.New(), asynq.NewTask("job", nil)
	head := testenv.StartElector(t, store, "jobs")
	token := testenv.Leads(t, head)
	var ran runs
	for _, e := range []*leader.Elector{testenv.StartElector(t, store, "jobs"), head} {
		handler := asynqmw.NewServer(e, unused(t), asynq.Config{}).OnlyOrDrop(asynq.HandlerFunc(ran.record))
		testenv.Must(t, handler.ProcessTask(t.Context(), task))
	}
	want(t, "runs", len(ran.all()), 1)
	want(t, "token", ran.all()[0].token, token)
	wantError(t, asynqmw.New(head, unused(t), asynq.Config{}).OnlyOrDrop(asynq.NotFoundHandler()).ProcessTask(t.Context(), task), "not found")
}

func TestForgottenStartIsLoggedOnce(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	var log logLines
	guard := asynqmw.New(r.elector("a"), r.rdb, asynq.Config{Logger: &log})
	r.serve(r.rdb, guard.Only(asynq.NotFoundHandler()))
	r.enqueue("a", asynq.MaxRetry(2))
	want(t, "error", r.failures.await(t, 3)[2], asynqmw.ErrNotStarted)
	want(t, "log", fmt.Sprint(log.all()), "["+asynqmw.ErrNotStarted.Error()+"]")
}

func TestMisuse(t *testing.T) {
	t.Parallel()
	e := testenv.StartElector(t, memstore.New(), "jobs", leader.WithObserveOnly())
	rdb, mux, task := unused(t), asynq.NewServeMux(), asynq.NewTask("job", nil)
	wantError(t, asynqmw.New(nil, rdb, asynq.Config{}).Start(mux), "elector is nil")
	wantError(t, asynqmw.New(e, nil, asynq.Config{}).Start(mux), "client is nil")
	wantError(t, asynqmw.New(e, (*redis.Client)(nil), asynq.Config{}).Start(mux), "client is nil")
	wantError(t, asynqmw.New(nil, rdb, asynq.Config{}).OnlyOrDrop(mux).ProcessTask(t.Context(), task), "elector is nil")
	wantError(t, asynqmw.New(e, rdb, asynq.Config{GroupGracePeriod: 1}).Start(mux), "GroupGracePeriod")
	wantError(t, asynqmw.New(e, rdb, asynq.Config{LogLevel: 99}).Start(mux), "LogLevel")

	wantError(t, asynqmw.NewServer(nil, rdb, asynq.Config{}).Start(mux), "elector is nil")

	guard := asynqmw.New(e, rdb, asynq.Config{LogLevel: asynq.FatalLevel})
	for _, handler := range []asynq.Handler{nil, (*asynq.ServeMux)(nil), asynq.HandlerFunc(nil)} {
		wantError(t, guard.Start(handler), "handler is nil")
		for _, wrap := range []asynq.MiddlewareFunc{guard.Only, guard.OnlyOrDrop} {
			func() {
				defer func() { want(t, "panic", fmt.Sprint(recover()), "asynqmw: the handler to guard is nil") }()
				wrap(handler)
			}()
		}
	}
	testenv.Must(t, guard.Start(mux))
	wantError(t, guard.Start(mux), "already started")
	wantError(t, guard.Only(mux).ProcessTask(t.Context(), task), "not from an asynq server")
	_, err := asynq.NewClientFromRedisClient(rdb).Enqueue(task, guard.Queue(" "))
	wantError(t, err, "queue name")
	guard.Shutdown()
	wantError(t, guard.Start(mux), "shut down")
}
