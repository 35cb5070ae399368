package redisstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	maxPipelines = 6
	maxBatch     = 256
)

// A batcher runs scripts in pipelines, from goroutines of its own. Pipelines have
// their own connection pool, which an application's commands cannot exhaust; a
// caller can give up although go-redis ignores contexts during I/O; and thousands
// of elections share a few connections.
type batcher struct {
	rdb   redis.UniversalClient
	tasks *tasks

	wake chan struct{} // has a receiver while standBy is idle

	mu      sync.Mutex
	queue   []*job
	flying  [][]*job // the batches that have left the queue
	running int
	lastErr error // why the last pipeline failed, if it did
}

type job struct {
	ctx       context.Context
	script    *redis.Script
	keys      []string
	args      []any
	replyLast bool // what the script publishes is more urgent than its reply
	done      func(*redis.Cmd)

	reply *redis.Cmd
	claim func() bool // wins the right to call done, unless the end of ctx has
}

// start does not block. It has done called once, from another goroutine, and no
// later than the end of the job's context.
func (b *batcher) start(j *job) {
	j.claim = context.AfterFunc(j.ctx, func() { j.done(redis.NewCmdResult(nil, b.noReply(j.ctx))) })
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.tasks.ctx.Err() != nil {
		go j.finish(redis.NewCmdResult(nil, errClosed))
		return
	}
	// While every pipeline hangs, the queue would otherwise grow with each retry.
	for len(b.queue) > 0 && b.queue[0].ctx.Err() != nil {
		b.queue = b.queue[1:]
	}
	if b.queue = append(b.queue, j); b.running == maxPipelines {
		return
	}
	b.running++
	select {
	case b.wake <- struct{}{}:
	default:
		b.tasks.start(b.work) // or else abandon comes next
	}
}

func (b *batcher) noReply(ctx context.Context) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.lastErr != nil {
		return fmt.Errorf("no reply: %w; before that: %w", ctx.Err(), b.lastErr)
	}
	return fmt.Errorf("no reply: %w", ctx.Err())
}

func (j *job) finish(reply *redis.Cmd) {
	if j.claim() {
		j.done(reply)
	}
}

// abandon fails all jobs of a closed store, since a pipeline cannot be interrupted.
func (b *batcher) abandon() {
	b.mu.Lock()
	jobs := append(slices.Concat(b.flying...), b.queue...)
	b.queue = nil
	b.mu.Unlock()
	for _, j := range jobs {
		j.finish(redis.NewCmdResult(nil, errClosed))
	}
}

// standBy spares a handover the wait for a new goroutine's stack to grow.
func (b *batcher) standBy(ctx context.Context) {
	for {
		select {
		case <-b.wake:
			b.work()
		case <-ctx.Done():
			return
		}
	}
}

func (b *batcher) work() {
	for batch := b.take(); len(batch) > 0; batch = b.take() {
		ping := batch[0].replyLast
		err := b.send(batch, ping, (*redis.Script).EvalSha)
		var again []*job
		for _, j := range batch {
			// go-redis retries a refused pipeline by its first reply, which was the PING's.
			if _, refused := errors.AsType[redis.Error](j.reply.Err()); refused && ping || redis.HasErrorPrefix(j.reply.Err(), "NOSCRIPT") {
				again = append(again, j)
			} else {
				j.finish(j.reply)
			}
		}
		if len(again) > 0 {
			err = b.send(again, false, (*redis.Script).Eval)
			for _, j := range again {
				j.finish(j.reply)
			}
		}
		if _, answered := err.(redis.Error); answered { //nolint:errorlint // Exec does not wrap replies
			err = nil
		}
		b.mu.Lock()
		b.lastErr = err
		b.flying = slices.DeleteFunc(b.flying, func(other []*job) bool { return other[0] == batch[0] })
		b.mu.Unlock()
	}
}

// take returns the next jobs. If there are none, the caller must exit.
func (b *batcher) take() (batch []*job) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for len(b.queue) > 0 && len(batch) < maxBatch {
		if j := b.queue[0]; j.ctx.Err() == nil {
			batch = append(batch, j)
		}
		b.queue[0], b.queue = nil, b.queue[1:]
	}
	if len(batch) == 0 {
		b.running--
	} else {
		b.flying = append(b.flying, batch)
	}
	return batch
}

type evalFunc func(*redis.Script, context.Context, redis.Scripter, []string, ...any) *redis.Cmd

// contextFor ends retries when no caller waits any more, but not before a dial can
// say why it fails.
func (b *batcher) contextFor(batch []*job) (context.Context, context.CancelFunc) {
	deadline := time.Now().Add(time.Second)
	for _, j := range batch {
		if d, ok := j.ctx.Deadline(); ok && d.After(deadline) {
			if deadline = d; len(batch) == 1 {
				return j.ctx, func() {}
			}
		}
	}
	return context.WithDeadline(b.tasks.ctx, deadline)
}

func (b *batcher) send(batch []*job, ping bool, eval evalFunc) error {
	ctx, cancel := b.contextFor(batch)
	defer cancel()
	pipe := b.rdb.Pipeline()
	if ping {
		pipe.Ping(ctx) // Redis writes last to the client for which it first had something
	}
	for _, j := range batch {
		j.reply = eval(j.script, ctx, pipe, j.keys, j.args...)
	}
	_, err := pipe.Exec(ctx)
	for _, j := range batch {
		switch {
		case j.reply.Val() != nil:
		case b.tasks.ctx.Err() != nil:
			j.reply.SetErr(errClosed)
		case j.reply.Err() == nil:
			j.reply.SetErr(err) // the pipeline failed before it came to this command
		}
	}
	return err
}
