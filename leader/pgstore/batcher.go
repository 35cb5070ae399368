package pgstore

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/tenure/tenure/internal/basics"
	"github.com/tenure/tenure/internal/sqlstate"
)

const (
	// maxBatch keeps the reply to a batch of writes below the 8 KB that the server
	// buffers. It then commits before it could block on a client that does not read.
	maxBatch = 500
	// reconnectPause follows each failure to connect.
	reconnectPause = 100 * time.Millisecond
)

// A batcher owns one connection. Calls that arrive while it is busy share its next
// statement, so each waits for at most two round trips, however many elections there
// are. It connects when it is first called, and does not give that up with the caller.
type batcher[In, Out any] struct {
	client *client
	// send runs one batch, and returns a result for each input.
	send func(context.Context, *conn, []In) ([]Out, error)

	started sync.Once
	calls   chan *call[In, Out]
	conn    *conn // nil if there is none; used by serve alone
}

type call[In, Out any] struct {
	ctx  context.Context
	in   In
	out  Out
	err  error
	done chan struct{}
}

func newBatcher[In, Out any](c *client, send func(context.Context, *conn, []In) ([]Out, error)) *batcher[In, Out] {
	return &batcher[In, Out]{client: c, send: send, calls: make(chan *call[In, Out])}
}

func (b *batcher[In, Out]) do(ctx context.Context, in In) (out Out, err error) {
	b.started.Do(func() { b.client.start(b.serve) })
	c := &call[In, Out]{ctx: ctx, in: in, done: make(chan struct{})}
	for queue := b.calls; ; {
		select {
		case queue <- c:
			queue = nil
		case <-c.done:
			return c.out, c.err
		case <-ctx.Done():
			return out, b.client.explain(fmt.Errorf("no answer: %w", ctx.Err()))
		case <-b.client.open.Done():
			return out, errClosed
		}
	}
}

func (b *batcher[In, Out]) serve() {
	defer b.disconnect()
	for {
		select {
		case first := <-b.calls:
			err := b.connect()
			batch := b.gather(first)
			if err != nil {
				b.finish(batch, nil, err)
				basics.Sleep(b.client.open, reconnectPause)
			} else if len(batch) > 0 {
				b.run(batch)
			}
		case <-b.client.open.Done():
			return
		}
	}
}

func (b *batcher[In, Out]) connect() (err error) {
	if b.conn != nil && b.conn.generation == b.client.generation.Load() {
		return nil
	}
	b.disconnect()
	b.conn, err = b.client.connect(b.client.open, b.client.config, ignore)
	return err
}

func (b *batcher[In, Out]) disconnect() {
	if b.conn != nil {
		b.conn.close()
		b.conn = nil
	}
}

// gather returns first and the calls behind it, less those that were given up.
func (b *batcher[In, Out]) gather(first *call[In, Out]) (batch []*call[In, Out]) {
	for c := first; ; {
		if c.ctx.Err() == nil {
			batch = append(batch, c)
		}
		if len(batch) == maxBatch {
			return batch
		}
		select {
		case c = <-b.calls:
		default:
			return batch
		}
	}
}

func (b *batcher[In, Out]) run(batch []*call[In, Out]) {
	ins := make([]In, len(batch))
	for i, c := range batch {
		ins[i] = c.in
	}
	ctx, cancel := context.WithTimeout(b.client.open, b.client.replyTimeout())
	defer cancel()
	outs, err := b.send(ctx, b.conn, ins)
	if b.conn.IsClosed() || sqlstate.Of(err) == sqlstate.ReadOnlyTransaction {
		b.client.generation.CompareAndSwap(b.conn.generation, b.conn.generation+1)
		b.disconnect()
	}
	b.finish(batch, outs, err)
}

func (b *batcher[In, Out]) finish(batch []*call[In, Out], outs []Out, err error) {
	if err != nil {
		err = b.client.explain(err)
	}
	for i, c := range batch {
		if c.err = err; err == nil {
			c.out = outs[i]
		}
		close(c.done)
	}
}
