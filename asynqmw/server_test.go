package asynqmw_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/tenure/tenure/internal/testenv"
)

const waitingKey = "asynq:{default}:leader.waiting.v1:jobs"

func wantIs(tb testing.TB, what string, err, target error) {
	tb.Helper()
	if !errors.Is(err, target) {
		tb.Errorf("%s: got error %v, want %v", what, err, target)
	}
}

func TestUniqueHoldsUntilTheTaskHasFinished(t *testing.T) {
	bothWays(t, func(t *testing.T, r *rig) {
		unique := asynq.Unique(time.Hour)
		verdicts := map[string]error{"succeeds": nil, "is revoked": asynq.RevokeTask, "is archived": asynq.SkipRetry}
		r.follower(r.rdb).serve()
		for payload := range verdicts {
			r.awaitLeader(r.enqueue(payload, unique, asynq.Retention(time.Hour)))
			wantIs(t, "while it waits", r.try(payload, unique), asynq.ErrDuplicateTask)
		}

		r.leader(func(_ context.Context, task *asynq.Task) error {
			wantIs(t, "while it runs", r.try(string(task.Payload()), unique), asynq.ErrDuplicateTask)
			return verdicts[string(task.Payload())]
		})
		later := asynq.ProcessIn(time.Hour)
		for _, payload := range []string{"succeeds", "is revoked"} {
			testenv.Eventually(t, "the lock of a task that "+payload, func() bool { return r.try(payload, unique, later) == nil })
		}
		r.failures.await(t, 2)
		wantIs(t, "once it is archived", r.try("is archived", unique), asynq.ErrDuplicateTask)
	})
}

func TestUniqueEndsOnTimeAndSparesTheNextHolder(t *testing.T) {
	bothWays(t, func(t *testing.T, r *rig) {
		r.follower(r.rdb).serve()
		r.awaitLeader(r.enqueue("a", asynq.Unique(2*time.Second), asynq.Retention(time.Hour), asynq.TaskID("first")))
		testenv.Eventually(t, "the lock's time to be up", func() bool { return r.try("a", asynq.Unique(time.Hour), asynq.ProcessIn(time.Hour)) == nil })
		head := r.leader(writeResult)
		testenv.Eventually(t, "the first task to finish", func() bool {
			info, err := head.taskInfo("default", "first")
			return err == nil && info.State == asynq.TaskStateCompleted
		})
		wantIs(t, "after the first task", r.try("a", asynq.Unique(time.Hour)), asynq.ErrDuplicateTask)
	})
}

func TestTaskKeepsItsIDQueueAndResult(t *testing.T) {
	t.Parallel()
	r := newServerRig(t)
	id := asynq.TaskID("id")
	r.follower(r.rdb)
	r.awaitLeader(r.enqueue("a", id, asynq.Retention(time.Hour)))
	wantIs(t, "while it waits", r.try("b", id), asynq.ErrTaskIDConflict)
	var ran runs
	head := r.leader(func(ctx context.Context, task *asynq.Task) error {
		wantIs(t, "while it runs", r.try("b", id), asynq.ErrTaskIDConflict)
		return errors.Join(ran.record(ctx, task), writeResult(ctx, task))
	})
	want(t, "result", string(r.await("default", "id", asynq.TaskStateCompleted).Result), "done")
	want(t, "run", ran.all()[0], run{"a", "id", "default", testenv.Leads(t, head.Elector), 0})
	wantIs(t, "while it is retained", r.try("b", id), asynq.ErrTaskIDConflict)
	info, err := r.inspector.GetQueueInfo("default")
	testenv.Must(t, err)
	want(t, "processed", info.ProcessedTotal, 1)
}

func TestStrictPriority(t *testing.T) {
	bothWays(t, func(t *testing.T, r *rig) {
		r.config.Concurrency, r.config.StrictPriority = 1, true
		r.config.Queues = map[string]int{"high": 2, "low": 1}
		follower := r.follower(r.rdb)
		server := asynq.NewServerFromRedisClient(r.rdb, r.config)
		if !r.newServer {
			testenv.Must(t, server.Start(follower.mux))
		}
		var order []string
		for i := range 20 {
			order = append(order, fmt.Sprint("high", i))
			r.awaitLeader(r.enqueue(order[i], asynq.Queue("high")))
		}
		server.Shutdown()
		follower.guard.Shutdown()
		for range 5 {
			order = append(order, "low")
			r.enqueue("low", asynq.Queue("low"))
		}
		var ran runs
		e := r.elector("leader")
		testenv.Must(t, e.Pause(t.Context()))
		lead := sync.OnceFunc(func() {
			e.Resume()
			testenv.Leads(t, e)
		})
		// The term begins between a Server's looks at the two queues.
		rdb := r.connect(r.addr, tap{"asynq:{high}:paused", func(send func() error) error {
			defer lead()
			return send()
		}})
		head := r.node(e, rdb, func(ctx context.Context, task *asynq.Task) error {
			defer time.Sleep(5 * time.Millisecond)
			return ran.record(ctx, task)
		})
		if !r.newServer {
			lead()
			head.serve()
		}
		ran.await(t, len(order))
		got := ran.payloads()
		if !r.newServer {
			// The two servers may each start a task at the same moment.
			got, order = got[:19], order[:19]
		}
		want(t, "order", fmt.Sprint(got), fmt.Sprint(order))
	})
}

func TestQueueThatTheLeadersConfigLacksIsServed(t *testing.T) {
	bothWays(t, func(t *testing.T, r *rig) {
		var log logLines
		var ran runs
		r.config.Logger, r.config.LogLevel = &log, asynq.WarnLevel
		head := r.leader(ran.record).serve()
		untouched := r.enqueue("not the leader's", asynq.Queue("critical"))
		r.enqueue("now", head.guard.Queue("critical"))
		r.enqueue("soon", head.guard.Queue("critical"), asynq.ProcessIn(time.Second))
		ran.await(t, 2)
		want(t, "the log names the fix", strings.Contains(log.await(t, 1)[0], `["critical"] with further workers: add them to the config's Queues`), true)
		r.await("critical", untouched.ID, asynq.TaskStatePending)

		r.config.Queues = map[string]int{"only on a follower": 1}
		r.follower(r.rdb).serve()
		r.enqueue("handed on", asynq.Queue("only on a follower"))
		want(t, "task", ran.await(t, 3)[2].payload, "handed on")
	})
}

func TestServerHasOnePoolAndFollowersRunUnguardedTasks(t *testing.T) {
	t.Parallel()
	r := newServerRig(t)
	r.config.Concurrency = 1
	var ran, ordinary runs
	var running atomic.Int64
	r.follower(r.rdb).mux.HandleFunc("ordinary", ordinary.record)
	for i := range 10 {
		r.enqueue("a", asynq.Queue([]string{"default", leaderQueue}[i%2]))
	}
	_, err := r.client.Enqueue(asynq.NewTask("ordinary", nil))
	testenv.Must(t, err)
	ordinary.await(t, 1)
	r.leader(func(ctx context.Context, task *asynq.Task) error {
		defer running.Add(-1)
		want(t, "tasks at once", running.Add(1), 1)
		time.Sleep(10 * time.Millisecond)
		return ran.record(ctx, task)
	})
	ran.await(t, 10)
	r.wantNoFailures()
}

func TestInspectorWorksOnWaitingTasks(t *testing.T) {
	t.Parallel()
	r := newServerRig(t)
	r.follower(r.rdb)
	for _, id := range []string{"deleted", "archived", "replaced", "kept"} {
		r.awaitLeader(r.enqueue(id, asynq.TaskID(id)))
	}
	testenv.Must(t, errors.Join(r.inspector.DeleteTask("default", "deleted"), r.inspector.ArchiveTask("default", "archived"),
		r.inspector.DeleteTask("default", "replaced"), r.inspector.PauseQueue("default")))
	r.enqueue("for tomorrow", asynq.TaskID("replaced"), asynq.ProcessIn(24*time.Hour))

	var ran runs
	r.leader(ran.record)
	r.enqueue("not paused", asynq.Queue(leaderQueue))
	r.awaitSize(leaderQueue, 0)
	time.Sleep(200 * time.Millisecond) // room for a wrong fetch
	want(t, "runs while paused", len(ran.all()), 1)
	testenv.Must(t, r.inspector.UnpauseQueue("default"))
	r.awaitSize("default", 2)
	want(t, "runs", fmt.Sprint(ran.payloads()), "[not paused kept]")
}

// This is what happens after a rollback, or when the election is renamed.
func TestPlainServerGetsTasksThatNoLeaderTakes(t *testing.T) {
	t.Parallel()
	r := newServerRig(t)
	follower := r.follower(r.rdb)
	task := r.enqueue("a")
	info := r.await("default", task.ID, asynq.TaskStateScheduled)
	follower.guard.Shutdown()
	want(t, "it is due within 10 s", time.Until(info.NextProcessAt) <= 10*time.Second, true)
	want(t, "the set of waiting tasks expires", r.rdb.TTL(t.Context(), waitingKey).Val() > 0, true)
	testenv.Must(t, r.rdb.ZAddXX(t.Context(), "asynq:{default}:scheduled", redis.Z{Member: task.ID, Score: 1}).Err())
	var ran runs
	r.serve(r.rdb, asynq.HandlerFunc(ran.record))
	want(t, "run", ran.await(t, 1)[0], run{"a", task.ID, "default", 0, 0})
}

func TestRepeatedPutBackLeavesTheTaskWithTheLeader(t *testing.T) {
	t.Parallel()
	r := newServerRig(t)
	var ran runs
	var calls atomic.Int64
	fetched, repeated := make(chan struct{}), make(chan struct{})
	r.follower(r.connect(r.addr, tap{"}:t:id", func(send func() error) error {
		switch calls.Add(1) {
		case 1:
			return io.ErrUnexpectedEOF
		case 2:
			return send() // Redis does not have the script yet
		case 3:
			_ = send()
			<-fetched
			return io.ErrUnexpectedEOF
		}
		defer close(repeated)
		return send()
	}}))
	r.awaitLeader(r.enqueue("a", asynq.TaskID("id")))
	r.leader(func(ctx context.Context, task *asynq.Task) error {
		if _ = ran.record(ctx, task); len(ran.all()) == 1 {
			close(fetched)
		}
		<-repeated
		return nil
	})
	r.awaitSize("default", 0)
	want(t, "runs", len(ran.all()), 1)
	r.wantNoFailures()
}

// A BaseContext that ends on a signal can end at any step of a follower's work.
func TestTaskIsPutBackThoughItsContextEndsFirst(t *testing.T) {
	t.Parallel()
	r := newServerRig(t)
	base, cancel := context.WithCancel(t.Context())
	r.config.BaseContext = func() context.Context { return base }
	reported := make(chan struct{})
	r.config.ErrorHandler = asynq.ErrorHandlerFunc(func(context.Context, *asynq.Task, error) {
		close(reported)
		time.Sleep(100 * time.Millisecond) // room to forget the task
	})
	r.follower(r.rdb).mux.Use(func(next asynq.Handler) asynq.Handler {
		return asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
			err := next.ProcessTask(ctx, task)
			cancel()
			<-reported
			return err
		})
	})
	r.awaitLeader(r.enqueue("a"))
}

// If this fails, compare internals.go with the new version of asynq before you
// change the hashes: its fetch is replaced, and the others must name the task's key.
func TestAsynqIsAsWeKnowIt(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.serve(r.rdb, asynq.HandlerFunc(func(_ context.Context, task *asynq.Task) error {
		if string(task.Payload()) == "fails" {
			return io.EOF
		}
		return nil
	}))
	r.enqueue("fails", asynq.MaxRetry(1))
	r.enqueue("done")
	r.enqueue("done", asynq.Retention(time.Hour))
	r.enqueue("done", asynq.Unique(time.Hour))
	r.enqueue("retained", asynq.Unique(time.Hour), asynq.Retention(time.Hour))
	r.failures.await(t, 2)
	testenv.Eventually(t, "all to be recorded", func() bool {
		info, err := r.inspector.GetQueueInfo("default")
		return err == nil && info.ProcessedTotal == 6
	})
	for script, hash := range map[string]string{
		"enqueueUniqueCmd":        "297b3f9abfd963a3316434ef9d88fc5bf8a7ddc3",
		"dequeueCmd":              "a8153319360adc71cdc370107f8ab9786f204765",
		"doneCmd":                 "1241eaa1c73409baaf1fea0c08d203a4911bda15",
		"doneUniqueCmd":           "a2631c71357a54b4c3e7450b1757e7f3f49d6c81",
		"markAsCompleteCmd":       "117dca952700588e559c7ace20b925096d587974",
		"markAsCompleteUniqueCmd": "ce6833ccce362a8c0ee53beee413341daf52e39c",
		"retryCmd":                "65fa409c88198a681c53e0892d8276eca0145694",
		"archiveCmd":              "9c3b1eb9947ce2ee5304ac013a0a365ec364fd2d",
		"forwardCmd":              "522b1a6ae66fe79ea2f24a9af58798ab71879035",
	} {
		exists, err := r.rdb.ScriptExists(t.Context(), hash).Result()
		testenv.Must(t, err)
		want(t, "asynq has run the known "+script, exists[0], true)
	}
}
