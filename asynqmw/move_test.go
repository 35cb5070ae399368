package asynqmw_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/tenure/tenure/internal/testenv"
)

func TestMovedTaskKeepsWhatItHad(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	follower := r.follower(r.rdb).serve()
	headers, deadline := map[string]string{"trace": "7"}, time.Now().Add(time.Hour)
	for _, opts := range [][]asynq.Option{
		{},
		{asynq.Deadline(deadline)},
		{asynq.Timeout(time.Minute), asynq.Deadline(deadline), asynq.Retention(time.Hour), asynq.MaxRetry(3), asynq.TaskID("{a} b:c")},
	} {
		sent, err := r.client.Enqueue(asynq.NewTaskWithHeaders("job", []byte("\x00\xff"), headers), opts...)
		testenv.Must(t, err)
		describe := func(i *asynq.TaskInfo) string {
			return fmt.Sprintln(i.Type, string(i.Payload), i.Headers, i.Timeout, i.Deadline, i.Retention, i.MaxRetry, i.Retried)
		}
		want(t, "task", describe(r.await(leaderQueue, sent.ID, asynq.TaskStatePending)), describe(sent))
	}
	r.leader(writeResult)
	r.await("default", "{a} b:c", asynq.TaskStateCompleted)
	r.await(leaderQueue, "{a} b:c", asynq.TaskStateCompleted)
	info, err := follower.taskInfo("default", "{a} b:c")
	testenv.Must(t, err)
	want(t, "result", string(info.Result), "done")
	if _, err := follower.taskInfo("default", "none"); !errors.Is(err, asynq.ErrTaskNotFound) {
		t.Errorf("an unknown task: %v", err)
	}
	r.wantNoFailures()
}

func TestMoveKeepsTheRemainingRetries(t *testing.T) {
	t.Parallel()
	for _, used := range []int{1, 3} { // 3 is the last retry
		r := newRig(t)
		var calls atomic.Int64
		fail := func(context.Context, *asynq.Task) error { calls.Add(1); return errors.New("no") }
		guarded := r.follower(r.rdb).mux
		r.serve(r.rdb, asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
			if retried, _ := asynq.GetRetryCount(ctx); retried < used {
				return fail(ctx, task)
			}
			return guarded.ProcessTask(ctx, task)
		}))
		r.leader(fail)
		r.await(leaderQueue, r.enqueue("a", asynq.MaxRetry(3)).ID, asynq.TaskStateArchived)
		want(t, "attempts", calls.Load(), 4)
		want(t, "calls of the ErrorHandler", len(r.failures.all()), 4)
	}
}

type logLines struct{ list[string] }

func (l *logLines) Debug(...any)      {}
func (l *logLines) Info(...any)       {}
func (l *logLines) Warn(args ...any)  { l.add(fmt.Sprint(args...)) }
func (l *logLines) Error(args ...any) { l.Warn(args...) }
func (l *logLines) Fatal(args ...any) { l.Warn(args...) }

func TestConfigAppliesToMovedTasks(t *testing.T) {
	t.Parallel()
	type key struct{}
	r := newRig(t)
	var log logLines
	r.config.Logger, r.config.LogLevel = &log, asynq.WarnLevel
	r.config.BaseContext = func() context.Context { return context.WithValue(context.Background(), key{}, "base") }
	r.config.RetryDelayFunc = func(int, error, *asynq.Task) time.Duration { return 100 * time.Hour }
	r.follower(r.rdb).serve()
	r.leader(func(ctx context.Context, _ *asynq.Task) error { return fmt.Errorf("%v", ctx.Value(key{})) })

	info := r.await(leaderQueue, r.enqueue("a", asynq.MaxRetry(1)).ID, asynq.TaskStateRetry)
	want(t, "delay", time.Until(info.NextProcessAt).Round(time.Hour), 100*time.Hour)
	want(t, "error", r.failures.await(t, 1)[0].Error(), "base")
	id := r.enqueue("b").ID
	want(t, "log", log.await(t, 1)[0], "Retry exhausted for task id="+id)
}

func TestMoveKeepsThePriority(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.config.Concurrency, r.config.StrictPriority = 1, true
	r.config.Queues = map[string]int{"high": 3, "low": 2, "off": 0}
	follower := r.follower(r.rdb)
	var ran runs
	guarded := r.config
	r.config.Queues = map[string]int{"high": 1, "low": 1, "unknown to the guard": 1}
	follower.serve()
	for queue := range r.config.Queues {
		r.enqueue(queue, asynq.Queue(queue))
		r.enqueue(queue, asynq.Queue(queue))
	}
	r.awaitSize(follower.guard.QueueName("high"), 2)
	r.awaitSize(follower.guard.QueueName("low"), 4)
	r.config = guarded
	r.leader(ran.record)
	for i, run := range ran.await(t, 6) {
		want(t, fmt.Sprint("high priority of run ", i), run.payload == "high", i < 2)
	}
}

func TestReusedIDLosesNothing(t *testing.T) {
	t.Parallel()
	for _, earlier := range []asynq.TaskState{asynq.TaskStatePending, asynq.TaskStateArchived, asynq.TaskStateCompleted} {
		r := newRig(t)
		var ran runs
		r.enqueue("same", asynq.TaskID("id"), asynq.Queue(leaderQueue), asynq.Retention(time.Hour))
		switch earlier {
		case asynq.TaskStateArchived:
			testenv.Must(t, r.inspector.ArchiveTask(leaderQueue, "id"))
		case asynq.TaskStateCompleted:
			n := r.leader(writeResult)
			r.await(leaderQueue, "id", earlier)
			testenv.Must(t, n.Stop(t.Context()))
			n.guard.Shutdown()
		}
		r.follower(r.rdb).serve()
		for range 2 {
			r.enqueue("same", asynq.TaskID("id")) // unlike the earlier one, it has no retention
			r.awaitSize("default", 0)
		}
		r.await(leaderQueue, "id", earlier)
		r.leader(ran.record)
		testenv.Eventually(t, "both later tasks to run", func() bool {
			return len(slices.DeleteFunc(ran.all(), func(r run) bool { return !strings.HasPrefix(r.id, "id~") })) == 2
		})
		r.wantNoFailures()
	}
}

func TestIdenticalTaskIsMergedWithOneThatWaits(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	server := r.serve(r.rdb, r.follower(r.rdb).mux)
	for _, payload := range []string{"same", "same", "other", "same"} {
		r.awaitLeader(r.enqueue(payload, asynq.TaskID("id")))
	}
	server.Shutdown()

	// The leader's own server must not run it in place either.
	testenv.Must(t, r.inspector.PauseQueue(leaderQueue))
	var ran runs
	r.leader(ran.record).serve()
	r.awaitLeader(r.enqueue("same", asynq.TaskID("id")))
	testenv.Must(t, r.inspector.UnpauseQueue(leaderQueue))
	r.awaitSize(leaderQueue, 0)
	want(t, "runs", fmt.Sprint(slices.Sorted(slices.Values(ran.payloads()))), "[other same]")
}

func TestMoveOutlastsHiccups(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		key     string
		applied bool
	}{
		"reading fails":        {"asynq:{default}:t:id", false},
		"writing fails":        {leaderQueue + "}:t:id", false},
		"the replies are lost": {leaderQueue + "}:t:id", true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			var hiccups atomic.Int64
			r.follower(r.connect(r.addr, tap{c.key, func(send func() error) error {
				if hiccups.Add(1) > 4 {
					return send()
				}
				if c.applied {
					_ = send()
				}
				return io.ErrUnexpectedEOF
			}})).serve()
			r.enqueue("a", asynq.TaskID("id"))
			r.awaitSize("default", 0)
			r.await(leaderQueue, "id", asynq.TaskStatePending)
			want(t, "all hiccups happened", hiccups.Load() > 4, true)
			r.wantNoFailures()
		})
	}
}

func TestMoveOutlastsTheTasksTimeout(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	var back atomic.Bool
	r.follower(r.connect(r.addr, tap{leaderQueue, func(send func() error) error {
		if !back.Load() {
			return io.ErrUnexpectedEOF
		}
		return send()
	}})).serve()
	id := r.enqueue("a", asynq.Timeout(time.Second)).ID
	r.await("default", id, asynq.TaskStateArchived)
	back.Store(true)
	r.await(leaderQueue, id, asynq.TaskStatePending)
}

func TestMoveAfterAFlush(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	var ran runs
	r.follower(r.rdb).serve()
	r.leader(ran.record)
	r.enqueue("before")
	ran.await(t, 1)
	testenv.Must(t, r.rdb.FlushAll(t.Context()).Err())
	r.enqueue("after")
	ran.await(t, 2)
	r.wantNoFailures()
}

func TestGuardOnAnotherDatabaseSaysSo(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	other := redis.NewClient(&redis.Options{Addr: r.addr, DB: 1})
	testenv.CloseLater(t, other)
	r.serve(r.rdb, r.follower(other).mux)
	r.enqueue("a")
	wantError(t, r.failures.await(t, 1)[0], "same Redis database")
}

func TestCluster(t *testing.T) {
	t.Parallel()
	var addrs []string
	for i := range 2 {
		server := testenv.StartRedis(t, "--cluster-enabled", "yes")
		rdb := server.Client()
		testenv.Must(t, rdb.ClusterAddSlotsRange(t.Context(), i*8192, i*8192+8191).Err())
		addrs = append(addrs, server.Addr)
		host, port, _ := net.SplitHostPort(addrs[0])
		testenv.Must(t, rdb.ClusterMeet(t.Context(), host, port).Err())
	}
	r := &rig{tb: t}
	for _, addr := range addrs {
		rdb := r.connect(addr)
		testenv.Eventually(t, "the cluster", func() bool {
			return strings.Contains(rdb.ClusterInfo(t.Context()).Val(), "cluster_state:ok")
		})
	}
	cluster := redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs})
	testenv.CloseLater(t, cluster)
	for _, newServer := range []bool{false, true} {
		t.Run(fmt.Sprint("NewServer ", newServer), func(t *testing.T) {
			testenv.Must(t, cluster.ForEachMaster(t.Context(), func(ctx context.Context, rdb *redis.Client) error { return rdb.FlushAll(ctx).Err() }))
			r := rigOn(t, cluster)
			r.newServer = newServer
			r.config.Queues = map[string]int{"default": 1, "a": 1, "b": 1, "{c}": 1, "d}": 1}

			var ran runs
			follower := r.follower(cluster).serve()
			for queue := range maps.Keys(r.config.Queues) {
				r.awaitLeader(r.enqueue("handed on", asynq.Queue(queue), asynq.Unique(time.Hour)))
				r.enqueue("direct", follower.guard.Queue(queue))
			}
			head := r.leader(ran.record)
			ran.await(t, 2*len(r.config.Queues))
			testenv.Eventually(t, "a lock to be freed", func() bool { return r.try("handed on", asynq.Unique(time.Hour)) == nil })
			r.schedule(head.Elector, "@every 1s")
			ran.await(t, 2*len(r.config.Queues)+2)
			r.wantNoFailures()
		})
	}
}
