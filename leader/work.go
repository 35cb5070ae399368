package leader

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/tenure/tenure/internal/workkey"
)

// Do runs fn as one unit of work of the current term, or returns [ErrNotLeader]
// without running it. A graceful handover waits for fn, up to the drain timeout.
//
// The context of fn carries the [Token]. It ends with ctx, when the lease is
// lost, at the drain timeout, and when fn returns; [context.Cause] says why. If
// fn fails after its term cancelled it, the error matches [ErrLeadershipLost].
// A Do with the context of running work joins that work, also during a drain.
func (e *Elector) Do(ctx context.Context, fn func(context.Context) error) error {
	within := innermost(ctx)
	t, outer := e.leading.Load(), within.of(e)
	if outer != nil {
		t = outer.term
	}
	if t == nil {
		return ErrNotLeader
	}
	return t.run(&work{Context: ctx, term: t, within: within, scope: t.alive}, outer, fn)
}

// WhileLeader runs fn once in every term of this node. It blocks until ctx ends,
// and returns ctx.Err(), or until the Elector has stopped, and returns nil.
//
// The context of fn is like that of [Elector.Do], but ends as soon as stepping
// down begins. If fn returns nil it is done for this term. If it fails while the
// term is open, the node logs that, resigns, and stays out of the election for a
// time that doubles with each failure in a row, from a tenth of the TTL to six TTLs.
func (e *Elector) WhileLeader(ctx context.Context, fn func(context.Context) error) error {
	watchCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	var last *term
	var rest time.Duration
	for range e.Watch(watchCtx) {
		t := e.leading.Load()
		if t == nil || t == last || ctx.Err() != nil {
			continue
		}
		last = t
		began := e.now()
		err := t.run(&work{Context: ctx, term: t, within: innermost(ctx), scope: t.open}, nil, fn)
		if err == nil || ctx.Err() != nil || t.open.Err() != nil {
			rest = 0
			continue
		}
		longest := 6 * e.self.TTL
		e.update(func(now instant) {
			if now.mono-began.mono > longest {
				rest = 0
			}
			rest = min(max(2*rest, e.self.TTL/10), longest)
			e.log(slog.LevelError, "leader work failed", slog.Any("error", err), slog.Duration("backoff", rest))
			if e.term == t && e.stepDown(now, ReasonWorkFailed) {
				e.restAt = now.mono + rest
			}
		})
	}
	return ctx.Err()
}

// Token returns the fencing token of the term in which ctx was handed out. Send
// it with each write, and have the receiver refuse a token below the highest that
// it has seen.
func Token(ctx context.Context) (int64, bool) {
	if w := innermost(ctx); w != nil {
		return w.term.token, true
	}
	return 0, false
}

// Election returns the name of the election in whose term ctx was handed out.
// Tokens can be compared only within one election.
func Election(ctx context.Context) (string, bool) {
	if w := innermost(ctx); w != nil {
		return w.term.e.name, true
	}
	return "", false
}

// Draining returns a channel that is closed when the term in which ctx was handed
// out stops admitting work. For any other context it returns nil.
func Draining(ctx context.Context) <-chan struct{} {
	if w := innermost(ctx); w != nil {
		return w.term.open.Done()
	}
	return nil
}

func (t *term) run(w, outer *work, fn func(context.Context) error) error {
	// Count first and check second: a drain then either sees this work or refuses it.
	if w.stripe = t.work.stripe(); outer != nil {
		w.stripe = outer.stripe
	}
	open := w.stripe.enter()
	defer w.finish()
	joins := outer != nil && !outer.done.Load() && t.alive.Err() == nil
	if !open && !joins || !t.valid() {
		return ErrNotLeader
	}
	err := fn(w)
	if err == nil {
		return nil
	}
	if errors.Is(err, ErrNotLeader) {
		err = errors.New(err.Error()) // fn did run, so the caller must not conclude otherwise
	}
	if t.valid(); w.scope.Err() != nil && !errors.Is(err, ErrLeadershipLost) {
		return fmt.Errorf("%w: %w", context.Cause(w.scope), err)
	}
	return err
}

func innermost(ctx context.Context) *work {
	w, _ := ctx.Value(workkey.Key).(*work)
	return w
}

// of returns the running work of e that w is or is part of, if any. w may be nil.
func (w *work) of(e *Elector) *work {
	for ; w != nil; w = w.within {
		if w.term.e == e && !w.done.Load() {
			return w
		}
	}
	return nil
}

// work is the context of one unit of work. It ends with the caller's context or
// with scope. Joining those two takes locks and allocations, so that is put off
// until somebody waits on Done.
type work struct {
	context.Context
	term   *term
	stripe *stripe
	within *work // of any Elector
	scope  context.Context
	done   atomic.Bool

	joined atomic.Bool // the rest is set
	both   context.Context
	cancel context.CancelCauseFunc
	place  int // in the stripe's list, and guarded by its lock; -1 once off it
}

// join returns the joined context, brought up to date. It enlists first and looks
// second: a scope that ends meanwhile is either seen here, or wakes this work.
func (w *work) join() context.Context {
	if !w.joined.Load() {
		if both, cancel := context.WithCancelCause(w.Context); !w.stripe.enlist(w, both, cancel) {
			cancel(nil)
		}
	}
	if w.scope.Err() != nil {
		w.cancel(context.Cause(w.scope))
	}
	if w.done.Load() {
		w.stripe.delist(w)
		w.cancel(nil)
	}
	return w.both
}

func (w *work) finish() {
	w.done.Store(true)
	if w.joined.Load() {
		w.join()
	}
	if w.stripe.leave() {
		w.term.e.tick()
	}
}

func (w *work) Done() <-chan struct{} { return w.join().Done() }

func (w *work) Err() error {
	if w.term.valid() && w.scope.Err() == nil && !w.done.Load() && w.Context.Err() == nil {
		return nil
	}
	return w.join().Err()
}

func (w *work) Value(key any) any {
	if key == workkey.Key {
		return w
	}
	if w.joined.Load() {
		return w.both.Value(key) // context.Cause finds the cause this way
	}
	return w.Context.Value(key)
}
