package asynqmw

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"

	"github.com/hibiken/asynq"

	"github.com/tenure/tenure/internal/basics"
)

// This file is for tasks that an asynq server of the user's has fetched. Such a server
// acknowledges a task when its handler returns, so the leader has to get a copy.

// wouldOvertake reports whether the leader must move the task of ctx too, because one
// in the leader's queues comes first: one with the same ID, or under StrictPriority
// one with a higher priority.
func (g *Guard) wouldOvertake(ctx context.Context) bool {
	id, ok := asynq.GetTaskID(ctx)
	if !ok || ctx.Value(deliveryKey{g}) != nil || g.within(ctx) || !g.e.IsLeader() {
		return false
	}
	queue, _ := asynq.GetQueueName(ctx)
	var higher []string
	for name, priority := range g.config.Queues {
		if g.config.StrictPriority && priority > g.config.Queues[queue] {
			higher = append(higher, g.QueueName(name))
		}
	}
	return g.anyQueued(ctx, g.destination(queue), id, higher)
}

// move copies the task of ctx to the leader's queue. Once it has returned nil,
// asynq acknowledges the original, so at no moment is the task in neither queue.
// An error would cost a retry, so it keeps trying for as long as asynq lets it.
func (g *Guard) move(ctx context.Context) error {
	id, _ := asynq.GetTaskID(ctx)
	queue, ok := asynq.GetQueueName(ctx)
	if !ok {
		return errors.New("asynqmw: this node is not the leader, and cannot move a task whose context is not from an asynq server")
	}
	err := g.copyTask(ctx, queue, id)
	retried, _ := asynq.GetRetryCount(ctx)
	if limit, _ := asynq.GetMaxRetry(ctx); err != nil && retried >= limit && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		// The task's timeout ran out while Redis was away, and asynq archives it.
		// A late copy is its only chance to run.
		late, cancel := context.WithTimeout(g.life, taskLease)
		defer cancel()
		err = g.copyTask(late, queue, id)
	}
	if err != nil {
		return fmt.Errorf("asynqmw: moving task %s to the leader: %w", id, err)
	}
	return nil
}

func (g *Guard) copyTask(ctx context.Context, queue, id string) error {
	report := g.warn("cannot move task " + id + " to the leader yet")
	var original *asynq.TaskInfo
	err := basics.Retry(ctx, report, func() (err error) {
		if original, err = g.inspector.GetTaskInfo(queue, id); errors.Is(err, asynq.ErrTaskNotFound) {
			return nil // trying again would not help
		}
		return err
	})
	switch {
	case err != nil:
		return err
	case original == nil:
		return fmt.Errorf("%w in queue %q: does the guard have the same Redis database as the server?", asynq.ErrTaskNotFound, queue)
	}
	if !g.leaderIsVersion1() {
		if err := basics.Retry(ctx, report, func() error { return g.passLock(ctx, original) }); err != nil {
			return err
		}
	}
	return g.enqueueCopy(ctx, original, report)
}

// passLock keeps the lock of a Unique task from ending with the move, and names it
// in the task's headers, for the leader to free.
func (g *Guard) passLock(ctx context.Context, task *asynq.TaskInfo) error {
	key, err := g.keepLock(ctx, task.Queue, task.ID)
	if key != "" {
		headers := map[string]string{}
		maps.Copy(headers, task.Headers)
		headers[lockHeader] = url.Values{"key": {key}, "id": {task.ID}}.Encode()
		task.Headers = headers
	}
	return err
}

// unlockMoved frees the lock that a task brought with it, at the moment when asynq
// would: when the task has succeeded or is revoked.
func (g *Guard) unlockMoved(ctx context.Context, task *asynq.Task, result error) {
	lock, _ := url.ParseQuery(task.Headers()[lockHeader]) // a bad header names no lock
	if !lock.Has("key") || ctx.Err() != nil || result != nil && !errors.Is(result, asynq.RevokeTask) {
		return
	}
	// One try is enough. To wait for Redis could make a finished task time out.
	if err := g.releaseLock(ctx, lock.Get("key"), lock.Get("id")); err != nil {
		g.warn("the Unique lock of task " + lock.Get("id") + " stays until its time is up")(err)
	}
}

func (g *Guard) enqueueCopy(ctx context.Context, of *asynq.TaskInfo, report func(error)) error {
	queue := g.destination(of.Queue)
	task := asynq.NewTaskWithHeaders(of.Type, of.Payload, of.Headers,
		asynq.Queue(queue),
		asynq.MaxRetry(of.MaxRetry-of.Retried),
		asynq.Timeout(of.Timeout),
		asynq.Deadline(of.Deadline),
		asynq.Retention(of.Retention))
	id := of.ID
	return basics.Retry(ctx, report, func() error {
		_, err := g.client.EnqueueContext(ctx, task, asynq.TaskID(id))
		if errors.Is(err, asynq.ErrTaskIDConflict) && id == of.ID {
			if earlier, err := g.inspector.GetTaskInfo(queue, id); err == nil && standsFor(earlier, of) {
				return nil
			}
			id += aliasMark + rand.Text()
			_, err = g.client.EnqueueContext(ctx, task, asynq.TaskID(id))
		}
		if errors.Is(err, asynq.ErrTaskIDConflict) {
			return nil // nobody else knows the alias, so only a reply was lost
		}
		return err
	})
}

// standsFor reports whether an earlier task with the same ID has yet to run, and asks
// for the same as a later one. Plain asynq would have refused the later one.
func standsFor(earlier, later *asynq.TaskInfo) bool {
	return (earlier.State == asynq.TaskStatePending || earlier.State == asynq.TaskStateRetry) &&
		earlier.Type == later.Type && bytes.Equal(earlier.Payload, later.Payload) && maps.Equal(earlier.Headers, later.Headers) &&
		earlier.Timeout == later.Timeout && earlier.Deadline.Equal(later.Deadline) && earlier.Retention == later.Retention &&
		earlier.MaxRetry == later.MaxRetry-later.Retried
}

// destination returns where the tasks of a queue are moved. If the config lacks the
// queue, that is the leader's queue with the lowest priority.
func (g *Guard) destination(queue string) string {
	if queues := g.config.Queues; queues[homeQueue(queue)] == 0 {
		queue = slices.MinFunc(slices.Sorted(maps.Keys(queues)), func(a, b string) int { return queues[a] - queues[b] })
	}
	return g.QueueName(queue)
}

// TaskInfo is asynq.Inspector.GetTaskInfo for a task that may have been moved. In
// its first queue such a task is gone, or looks completed and has no result. If an
// ID is used again while the leader's queue still holds it, TaskInfo finds the
// earlier task.
func (g *Guard) TaskInfo(queue, id string) (*asynq.TaskInfo, error) {
	original, err := g.inspector.GetTaskInfo(queue, id)
	if errors.Is(err, asynq.ErrTaskNotFound) || err == nil && original.State == asynq.TaskStateCompleted {
		if moved, err := g.inspector.GetTaskInfo(g.destination(queue), id); !errors.Is(err, asynq.ErrTaskNotFound) {
			return moved, err
		}
	}
	return original, err
}
