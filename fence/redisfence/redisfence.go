// Package redisfence keeps a deposed leader from writing to Redis. The election may
// be on any store.
//
// Once a term has written through [Do], no earlier term of that election does. On
// Redis Cluster that holds for each slot separately. The fence is a key without an
// expiry beside the data, so a failover or a flush takes back both alike, and an
// allkeys eviction policy can remove it. docs/fencing.md has the details.
package redisfence

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tenure/tenure/fence/internal/term"
	"github.com/tenure/tenure/internal/basics"
)

const (
	keyPrefix = "tenure:fence:"

	// A transaction that Redis has turned down unexecuted is sent again after a
	// pause that doubles, for about two seconds in all.
	attempts   = 12
	firstPause = time.Millisecond
)

// Do runs the commands that fn queues as one transaction, in the term in which ctx
// was handed out. It calls fn once, and the commands have their results when Do
// returns. The check costs one round trip, and the transaction another.
//
// Nothing is written if fn fails, or if a later term has written, in which case the
// error matches [leader.ErrFenced]. Otherwise the error is that of the first command
// that failed, as from TxPipelined, and Redis does not undo the others.
//
// On Redis Cluster all keys must share a slot.
func Do(ctx context.Context, rdb redis.UniversalClient, fn func(redis.Pipeliner) error) error {
	t, err := term.Of(ctx)
	if err != nil {
		return fmt.Errorf("redisfence: %w", err)
	}
	if basics.IsNil(rdb) || fn == nil {
		return errors.New("redisfence: the client or the function is nil")
	}
	if _, ok := rdb.(*redis.Ring); ok {
		return errors.New("redisfence: a Ring moves keys away from their fence when a shard seems down: use a Client or a ClusterClient")
	}
	if c, ok := rdb.(cluster); ok && c.Options().ClusterSlots != nil {
		// Such servers take a transaction over many slots, and the mark would fence only one of them.
		return errors.New("redisfence: a ClusterClient that gets its slots from a function may not lead to a Cluster: " +
			"with Sentinels use NewFailoverClient, and otherwise leave ClusterSlots unset")
	}
	q := queue{rdb.Pipeline()}
	if err := fn(q); err != nil {
		return err
	}
	w := write{Term: t, mark: keyPrefix + t.Election, cmds: q.Cmds()}
	attempt := func(ctx context.Context) error { return w.send(ctx, rdb) }
	if c, ok := rdb.(cluster); ok {
		attempt = w.onCluster(c)
	}
	if ctx.Err() != nil {
		return w.fail(term.Ended(ctx, func(ctx context.Context) error {
			_, err := w.check(rdb.Get(ctx, w.mark))
			return err
		}))
	}
	for n := 0; ; n++ {
		err = attempt(ctx)
		if !errors.As(err, new(retryable)) {
			return err
		}
		if n == attempts-1 || !basics.Sleep(ctx, firstPause<<n) {
			return w.fail(err)
		}
	}
}

// A retryable error says that nothing was written, and that another attempt may succeed.
type retryable struct{ error }

func (r retryable) Unwrap() error { return r.error }

// A write is one call of Do.
type write struct {
	term.Term
	mark string // the key that holds the highest token that has written
	cmds []redis.Cmder
	ran  bool // Redis has run the transaction, though commands in it may have failed
}

// send makes one attempt on the server that has the mark.
func (w *write) send(ctx context.Context, server redis.UniversalClient) error {
	// Watch itself would spend a round trip on WATCH alone, so it gets no keys.
	return server.Watch(ctx, func(tx *redis.Tx) error {
		err := w.transact(ctx, tx)
		if !w.ran {
			ctx, cancel := term.Detach(ctx)
			defer cancel()
			tx.Unwatch(ctx) // the connection goes back to the application's pool
		}
		return err
	})
}

func (w *write) transact(ctx context.Context, tx *redis.Tx) error {
	p := tx.Pipeline()
	watch, get := p.Do(ctx, "watch", w.mark), p.Get(ctx, w.mark)
	_, _ = p.Exec(ctx) // each command has its own error
	if err := watch.Err(); err != nil {
		return w.fail(err)
	}
	mark, err := w.check(get)
	if err != nil {
		return w.fail(err)
	}
	p = tx.TxPipeline()
	var first redis.Cmder
	if mark < w.Token {
		first = p.Set(ctx, w.mark, w.Token, 0)
	} else {
		// A write would abort the term's other transactions. A read still has a
		// Cluster verify that the mark is in the slot of the data.
		first = p.Exists(ctx, w.mark)
	}
	for _, cmd := range w.cmds {
		cmd.SetErr(nil) // of an earlier attempt
		_ = p.Process(ctx, cmd)
	}
	_, err = p.Exec(ctx)
	w.ran = first.Err() == nil
	if errors.Is(err, redis.TxFailedErr) {
		return retryable{err}
	}
	return err
}

// check returns the mark that get has read, or an error if it is above the token.
func (w *write) check(get *redis.StringCmd) (int64, error) {
	text, err := get.Result()
	if errors.Is(err, redis.Nil) {
		return 0, nil
	}
	if err != nil {
		return 0, fmt.Errorf("reading the key %q: %w", w.mark, err)
	}
	mark, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return 0, fmt.Errorf("the key %q holds something other than a token: rename it", w.mark)
	}
	if mark > w.Token {
		return 0, w.Fenced()
	}
	return mark, nil
}

// fail gives err to the commands, none of which has run, and returns it.
func (w *write) fail(err error) error {
	err = fmt.Errorf("redisfence: %w", err)
	for _, cmd := range w.cmds {
		cmd.SetErr(err)
	}
	return err
}

// A queue is a pipeline that cannot be sent, since that would bypass the fence.
type queue struct{ redis.Pipeliner }

func (queue) Exec(context.Context) ([]redis.Cmder, error) {
	return nil, errors.New("redisfence: do not call Exec: Do sends the commands when the function has returned")
}

func (q queue) Pipeline() redis.Pipeliner   { return q }
func (q queue) TxPipeline() redis.Pipeliner { return q }

func (q queue) Pipelined(ctx context.Context, _ func(redis.Pipeliner) error) ([]redis.Cmder, error) {
	return q.Exec(ctx)
}

func (q queue) TxPipelined(ctx context.Context, _ func(redis.Pipeliner) error) ([]redis.Cmder, error) {
	return q.Exec(ctx)
}
