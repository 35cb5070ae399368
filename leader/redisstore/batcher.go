package redisstore

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	maxBatch   = 256
	gatherTime = 5 * time.Millisecond
	refillTime = 10 * time.Second // the least time between two tries to fill the pool

	// Redis serves its connections in turn. With more pipelines for renewals than
	// for polls, an overloaded Redis gives leaders more of its time than followers.
	urgentPipelines = 4
	normalPipelines = 2
)

// A call is one run of a script.
type call struct {
	script *redis.Script
	keys   []string
	args   []any
	urgent bool         // a lease waits for it
	sends  *sendCounter // if not nil, it is also among the args
}

// A sendCounter is an empty argument that counts how often its call may have been
// applied. Nothing else shows whether go-redis or a hook has sent a command again.
type sendCounter struct{ atomic.Int32 }

// MarshalBinary is called each time that go-redis writes the call to a connection.
func (c *sendCounter) MarshalBinary() ([]byte, error) {
	c.Add(1)
	return nil, nil
}

// A batcher sends calls to one server in pipelines, from goroutines of its own. So
// thousands of elections share a few connections, from a pool that the application's
// commands cannot exhaust, and a caller that gives up interrupts no handshake.
type batcher struct {
	client func() plainClient
	tasks  *tasks

	mu             sync.Mutex
	urgent, normal lane
	answered       time.Time // when a pipeline last got a reply
	filled         time.Time // when fillPool last opened connections
	lastErr        error     // why the last pipeline failed, if it did
}

// A lane is a queue with pipelines of its own, so that polls never delay a renewal.
type lane struct {
	queue          []*job
	workers, limit int
}

type job struct {
	call
	ctx     context.Context
	timeout time.Duration
	reply   *redis.Cmd
	done    chan struct{} // closed when reply is final
}

// run returns the reply to c, or an error as soon as ctx ends or the store is closed.
// A connection that takes longer than timeout counts as silent.
func (b *batcher) run(ctx context.Context, c call, timeout time.Duration) *redis.Cmd {
	j := &job{call: c, ctx: ctx, timeout: timeout, done: make(chan struct{})}
	b.enqueue(j)
	select {
	case <-j.done:
		return j.reply
	case <-b.tasks.ctx.Done():
		return redis.NewCmdResult(nil, errClosed)
	case <-ctx.Done():
		b.mu.Lock()
		defer b.mu.Unlock()
		err := fmt.Errorf("no reply: %w", ctx.Err())
		if b.lastErr != nil {
			err = fmt.Errorf("%w; before that: %w", err, b.lastErr)
		}
		return redis.NewCmdResult(nil, err)
	}
}

func (b *batcher) enqueue(j *job) {
	b.mu.Lock()
	defer b.mu.Unlock()
	l := &b.normal
	if j.urgent {
		l = &b.urgent
	}
	l.queue = append(l.queue, j)
	if l.workers == l.limit {
		return
	}
	l.workers++
	first := l.workers == 1
	b.tasks.start(func() {
		if !first {
			// Otherwise a burst would occupy each pipeline with one call, and the rest would wait a round trip.
			time.Sleep(gatherTime)
		}
		b.work(l)
	})
}

// work sends batches until the lane is empty. If a batch stalls, another goroutine
// takes over the lane: go-redis cannot be interrupted while it reads.
func (b *batcher) work(l *lane) {
	for {
		batch, timeout := b.take(l)
		if len(batch) == 0 {
			return
		}
		sent := time.Now()
		stall := time.AfterFunc(timeout, func() {
			b.dropSilentConnections(sent, timeout)
			b.tasks.start(func() { b.work(l) })
		})
		// The extra time lets a slow handshake finish, for the benefit of the next batch.
		ctx, cancel := context.WithTimeout(b.tasks.ctx, 3*timeout)
		if unknown := b.send(ctx, batch, (*redis.Script).EvalSha); len(unknown) > 0 {
			b.send(ctx, unknown, (*redis.Script).Eval)
		}
		cancel()
		if time.Since(sent) > timeout/10 {
			b.fillPool(timeout)
		}
		if !stall.Stop() {
			return
		}
	}
}

// take returns the next jobs that are still wanted, and their longest timeout. If
// it returns none, the calling worker must end.
func (b *batcher) take(l *lane) (batch []*job, timeout time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	// A backlog of polls means that Redis is overloaded, so it gets one pipeline only.
	yields := l == &b.normal && l.workers > 1 && len(l.queue) > maxBatch
	for !yields && len(l.queue) > 0 && len(batch) < maxBatch {
		if j := l.queue[0]; j.ctx.Err() == nil {
			batch, timeout = append(batch, j), max(timeout, j.timeout)
		}
		l.queue[0], l.queue = nil, l.queue[1:]
	}
	if len(batch) == 0 {
		l.workers--
	}
	return batch, timeout
}

type evalFunc func(*redis.Script, context.Context, redis.Scripter, []string, ...any) *redis.Cmd

// send runs one pipeline and finishes its jobs, except those whose script Redis does not know yet.
func (b *batcher) send(ctx context.Context, batch []*job, eval evalFunc) (unknown []*job) {
	pipe := b.client().Pipeline()
	for _, j := range batch {
		j.reply = eval(j.script, ctx, pipe, j.keys, j.args...)
	}
	_, err := pipe.Exec(ctx)

	b.mu.Lock()
	if answered(err) {
		b.answered, b.lastErr = time.Now(), nil
	} else {
		b.lastErr = err
	}
	b.mu.Unlock()

	for _, j := range batch {
		// These refusals come only from the command itself, and before it changes anything.
		if err := j.reply.Err(); j.sends != nil && (redis.HasErrorPrefix(err, "NOSCRIPT") || redis.HasErrorPrefix(err, "NOTVOTED")) {
			j.sends.Add(-1)
		}
		switch {
		case j.reply.Val() != nil: // it has succeeded
		case b.tasks.ctx.Err() != nil:
			j.reply.SetErr(errClosed)
		case j.reply.Err() == nil:
			j.reply.SetErr(err) // the pipeline failed before it came to this command
		case redis.HasErrorPrefix(j.reply.Err(), "NOSCRIPT"):
			unknown = append(unknown, j)
			continue
		}
		close(j.done)
	}
	return unknown
}
