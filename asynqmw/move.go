package asynqmw

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/tenure/tenure/internal/basics"
)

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
	return g.enqueueCopy(ctx, original, report)
}

func (g *Guard) enqueueCopy(ctx context.Context, of *asynq.TaskInfo, report func(error)) error {
	task := asynq.NewTaskWithHeaders(of.Type, of.Payload, of.Headers,
		asynq.Queue(g.destination(of.Queue)),
		asynq.MaxRetry(of.MaxRetry-of.Retried),
		asynq.Timeout(of.Timeout),
		asynq.Deadline(of.Deadline),
		asynq.Retention(of.Retention))
	id := of.ID
	return basics.Retry(ctx, report, func() error {
		_, err := g.client.EnqueueContext(ctx, task, asynq.TaskID(id))
		if errors.Is(err, asynq.ErrTaskIDConflict) && id == of.ID {
			// The ID may be an earlier task's, which must neither be overwritten
			// nor stand in for this one.
			id += aliasMark + rand.Text()
			_, err = g.client.EnqueueContext(ctx, task, asynq.TaskID(id))
		}
		if errors.Is(err, asynq.ErrTaskIDConflict) {
			return nil // nobody else knows the alias, so only a reply was lost
		}
		return err
	})
}

// destination returns where the tasks of a queue are moved: always to a queue that
// is served.
func (g *Guard) destination(queue string) string {
	if name := g.QueueName(queue); g.config.Queues[name] > 0 {
		return name
	}
	return g.spare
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

// everyQueueListed answers the Inspector's question whether a queue is in asynq's
// list of queues. A client adds a queue to that list only once, so after a flush
// or a DeleteQueue the true answer would hide tasks that exist. It also saves each
// move a round trip.
type everyQueueListed struct{ redis.UniversalClient }

func (everyQueueListed) SIsMember(context.Context, string, any) *redis.BoolCmd {
	return redis.NewBoolResult(true, nil)
}
