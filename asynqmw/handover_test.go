package asynqmw_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
)

// enqueueBoth enqueues one task for a node's own server and one for its guard.
func (r *rig) enqueueBoth() {
	r.enqueue("in place")
	r.enqueue("direct", asynq.Queue(leaderQueue))
}

func TestHandoverWaitsForRunningTasks(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	var began, next runs
	finish := make(chan struct{})
	old := r.leader(func(ctx context.Context, task *asynq.Task) error {
		_ = began.record(ctx, task)
		<-finish
		return ctx.Err()
	}).serve()
	successor := r.successor(old, next.record)
	r.enqueueBoth()
	began.await(t, 2)

	var resigning sync.WaitGroup
	resigning.Go(func() { want(t, "Resign", old.Resign(t.Context()), nil) })
	testenv.Eventually(t, "the drain", func() bool { return !old.IsLeader() })
	late := r.enqueue("late")
	r.awaitSize("default", 1)
	time.Sleep(300 * time.Millisecond) // room for a wrong handover
	want(t, "the successor leads during the drain", successor.IsLeader(), false)
	close(finish)
	resigning.Wait()

	r.awaitSize(leaderQueue, 0)
	want(t, "runs", len(began.all())+len(next.all()), 3)
	for _, run := range next.all() {
		want(t, "task on the successor", run.id, late.ID)
	}
	r.wantNoFailures()
}

// interruptions are the ways in which a term cancels its tasks.
var interruptions = map[string]struct {
	option    leader.Option // for the leader
	interrupt func(*node)
}{
	"lost lease":    {shortLease, func(n *node) { n.rig.store.SetPartitioned(n.ID(), true) }},
	"drain timeout": {leader.WithDrainTimeout(50 * time.Millisecond), func(n *node) { testenv.Must(n.rig.tb, n.Stop(n.rig.tb.Context())) }},
}

func TestInterruptedTasksRunAgainForFree(t *testing.T) {
	t.Parallel()
	for name, c := range interruptions {
		t.Run(name, func(t *testing.T) {
			bothWays(t, func(t *testing.T, r *rig) {
				var began, next runs
				old := r.leader(began.block, c.option).serve()
				r.enqueueBoth()
				token := began.await(t, 2)[0].token
				r.successor(old, next.record)
				c.interrupt(old)
				for _, run := range next.await(t, 2) {
					want(t, "retries used", run.retried, 0)
					want(t, "a higher token", run.token > token, true)
				}
				r.wantNoFailures()
			})
		})
	}
}

func TestLeaseLostTogetherWithRedis(t *testing.T) {
	bothWays(t, func(t *testing.T, r *rig) {
		var began, next runs
		var down atomic.Bool
		old := r.node(r.elector("leader", shortLease), r.connect(r.addr, tap{"", func(send func() error) error {
			if down.Load() {
				time.Sleep(10 * time.Millisecond) // after an error, asynq fetches again at once
				return syscall.ECONNREFUSED
			}
			return send()
		}}), began.block).serve()
		testenv.Leads(t, old.Elector)
		r.enqueueBoth()
		began.await(t, 2)
		successor := r.successor(old, next.record)

		down.Store(true)
		r.store.SetPartitioned("leader", true)
		testenv.Leads(t, successor.Elector)
		time.Sleep(500 * time.Millisecond) // the outage goes on
		down.Store(false)
		next.await(t, 2)
		r.wantNoFailures()
	})
}

func TestLeaseLostInAPartition(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	var began, next runs
	link := testenv.NewLink(t, r.addr)
	r.config.Concurrency = 1 // no fetch is under way, whose reply asynq would lose
	old := r.node(r.elector("leader", shortLease), r.connect(link.Addr), began.block).serve()
	testenv.Leads(t, old.Elector)
	successor := r.successor(old, next.record)
	r.enqueueBoth()
	began.await(t, 2)

	link.Blackhole()
	r.store.SetPartitioned("leader", true)
	testenv.Leads(t, successor.Elector)
	link.Reset()
	link.Heal()
	next.await(t, 2)
	r.wantNoFailures()
}

func TestStuckHandlerDoesNotKeepTheOthers(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	var began, next runs
	stuck := make(chan struct{})
	old := r.leader(func(ctx context.Context, task *asynq.Task) error {
		err := began.block(ctx, task)
		if string(task.Payload()) == "stuck" {
			<-stuck
		}
		return err
	}, shortLease)
	defer close(stuck)
	r.successor(old, next.record)
	r.enqueue("stuck", asynq.Queue(leaderQueue))
	r.enqueue("other", asynq.Queue(leaderQueue))
	began.await(t, 2)
	r.store.SetPartitioned("leader", true)
	want(t, "task on the successor", next.await(t, 1)[0].payload, "other")
	r.wantNoFailures()
}

func TestVerdictStandsAfterALostLease(t *testing.T) {
	bothWays(t, func(t *testing.T, r *rig) {
		var began, next runs
		verdicts := map[string]error{"skip": asynq.SkipRetry, "revoke": asynq.RevokeTask}
		old := r.leader(func(ctx context.Context, task *asynq.Task) error {
			return errors.Join(began.block(ctx, task), verdicts[string(task.Payload())])
		}, shortLease).serve()
		queues := []string{"default", leaderQueue}
		for i, queue := range queues {
			r.enqueue("skip", asynq.Queue(queue), asynq.MaxRetry(5), asynq.TaskID("skip"))
			r.enqueue("revoke", asynq.Queue(queue), asynq.MaxRetry(5))
			began.await(t, 2*(i+1))
		}
		r.successor(old, next.record)
		r.store.SetPartitioned("leader", true)
		for _, queue := range queues {
			r.await(queue, "skip", asynq.TaskStateArchived)
			r.awaitSize(queue, 1)
		}
		want(t, "runs on the successor", len(next.all()), 0)
	})
}

func TestSlowSuccessIsNotRepeated(t *testing.T) {
	t.Parallel()
	for name, c := range interruptions {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			var began, next runs
			old := r.leader(func(ctx context.Context, task *asynq.Task) error {
				if err := began.block(ctx, task); string(task.Payload()) != "slow" {
					return err
				}
				time.Sleep(500 * time.Millisecond)
				return nil
			}, c.option)
			r.successor(old, next.record)
			r.enqueue("slow", asynq.Queue(leaderQueue))
			r.enqueue("other", asynq.Queue(leaderQueue))
			began.await(t, 2)
			c.interrupt(old)
			r.awaitSize(leaderQueue, 0)
			want(t, "runs on the successor", fmt.Sprint(next.payloads()), "[other]")
			r.wantNoFailures()
		})
	}
}

func TestInterruptedTaskDoesNotTimeOutBehindAStuckOne(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	var began runs
	stuck := make(chan struct{})
	defer close(stuck)
	old := r.leader(func(ctx context.Context, task *asynq.Task) error {
		err := began.block(ctx, task)
		if string(task.Payload()) == "stuck" {
			<-stuck
		}
		return err
	}, leader.WithDrainTimeout(0))
	r.enqueue("stuck", asynq.Queue(leaderQueue))
	began.await(t, 1)
	short := r.enqueue("short", asynq.Queue(leaderQueue), asynq.Timeout(3*time.Second))
	began.await(t, 2)
	go old.Stop(t.Context()) //nolint:errcheck // it ends with the test
	r.await(leaderQueue, short.ID, asynq.TaskStatePending)
	r.wantNoFailures()
}

// stallFetch returns a node whose guard, once stalling is set, waits in its next
// fetch until resume is called.
func stallFetch(r *rig, h asynq.HandlerFunc) (n *node, stall, resume func()) {
	var stalling atomic.Bool
	stalled, resumed := make(chan struct{}, 1), make(chan struct{})
	n = r.node(r.elector("leader"), r.connect(r.addr, tap{leaderQueue + "}:paused", func(send func() error) error {
		if stalling.Swap(false) {
			stalled <- struct{}{}
			<-resumed
		}
		return send()
	}}), h)
	resume = sync.OnceFunc(func() { close(resumed) })
	r.tb.Cleanup(resume)
	testenv.Leads(r.tb, n.Elector)
	return n, func() { stalling.Store(true); <-stalled }, resume
}

func TestHandoverDoesNotWaitForThePoll(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	var ran runs
	old, stall, resume := stallFetch(r, ran.record)
	stall()
	testenv.Must(t, old.Stop(t.Context()))

	// The old server now fetches a task after its term.
	id := r.enqueue("a", asynq.Queue(leaderQueue)).ID
	resume()
	old.guard.Shutdown()
	r.await(leaderQueue, id, asynq.TaskStatePending)
	want(t, "runs", len(ran.all()), 0)
	r.wantNoFailures()
}

func TestTaskFetchedAsTheDrainBeginsDoesNotTimeOut(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	var ran runs
	finish := make(chan struct{})
	defer close(finish)
	old, stall, resume := stallFetch(r, func(ctx context.Context, task *asynq.Task) error {
		if _ = ran.record(ctx, task); string(task.Payload()) == "long" {
			<-finish
		}
		return nil
	})
	r.enqueue("long", asynq.Queue(leaderQueue))
	ran.await(t, 1)
	stall()
	short := r.enqueue("short", asynq.Queue(leaderQueue), asynq.Timeout(2*time.Second), asynq.Retention(time.Hour))
	go old.Resign(t.Context()) //nolint:errcheck // it ends with the test
	testenv.Eventually(t, "the drain", func() bool { return !old.IsLeader() })
	resume()
	testenv.Eventually(t, "the task to be put back", func() bool {
		return r.rdb.HGet(t.Context(), "asynq:{"+leaderQueue+"}:t:"+short.ID, "leader").Err() == nil
	})
	r.await(leaderQueue, short.ID, asynq.TaskStatePending)
	r.wantNoFailures()
}

func TestShutdownLetsTasksFinishOrPutsThemBack(t *testing.T) {
	bothWays(t, func(t *testing.T, r *rig) {
		r.config.ShutdownTimeout = 2 * time.Second
		var began runs
		n := r.leader(func(ctx context.Context, task *asynq.Task) error {
			if string(task.Payload()) == "endless" {
				return began.block(ctx, task)
			}
			_ = began.record(ctx, task)
			time.Sleep(300 * time.Millisecond)
			return ctx.Err()
		})
		endless := r.enqueue("endless", asynq.Queue(leaderQueue))
		brief := r.enqueue("brief", asynq.Queue(leaderQueue), asynq.Retention(time.Hour))
		began.await(t, 2)
		n.guard.Shutdown()
		for id, state := range map[string]asynq.TaskState{endless.ID: asynq.TaskStatePending, brief.ID: asynq.TaskStateCompleted} {
			info, err := r.inspector.GetTaskInfo(leaderQueue, id)
			testenv.Must(t, err)
			want(t, "state of "+string(info.Payload), info.State, state)
		}
		r.wantNoFailures()
	})
}

func TestLongPollDoesNotStallTheLeaderOrShutdown(t *testing.T) {
	bothWays(t, func(t *testing.T, r *rig) {
		r.config.TaskCheckInterval = time.Hour
		var ran runs
		old := r.leader(ran.record)
		r.successor(old, ran.record)
		r.follower(r.rdb)
		r.enqueue("a", asynq.Queue(leaderQueue), asynq.ProcessIn(100*time.Millisecond))
		ran.await(t, 1)
		testenv.Must(t, old.Stop(t.Context()))
		r.enqueue("b", asynq.Queue(leaderQueue))
		ran.await(t, 2)
	})
}
