package leader

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/tenure/tenure/internal/workkey"
)

var errNilFunction = errors.New("leader: the function is nil")

// Do runs fn as one unit of work of the current term, or returns [ErrNotLeader]
// without running it. A graceful handover waits for fn, up to the drain timeout.
//
// The context of fn carries the [Token]. It ends with ctx, when the lease is
// lost, at the drain timeout, and when fn returns; [context.Cause] says why. If
// fn fails after its term cancelled it, the error matches [ErrLeadershipLost].
// A Do with the context of running work joins that work, also during a drain.
func (e *Elector) Do(ctx context.Context, fn func(context.Context) error) error {
	if fn == nil {
		return errNilFunction
	}
	t, outer := e.leading.Load(), e.workOf(ctx)
	if outer != nil {
		t = outer.term
	}
	if t == nil {
		return ErrNotLeader
	}
	return t.run(ctx, t.alive, outer, fn)
}

// Token returns the fencing token of the term in which ctx was handed out. Send
// it with each write, and have the receiver refuse a token below the highest that
// it has seen. Packages pgfence and redisfence do that for PostgreSQL and Redis.
func Token(ctx context.Context) (int64, bool) {
	if w := innermostWork(ctx); w != nil {
		return w.term.token, true
	}
	return 0, false
}

// Election returns the name of the election in whose term ctx was handed out.
// Tokens can be compared only within one election.
func Election(ctx context.Context) (string, bool) {
	if w := innermostWork(ctx); w != nil {
		return w.term.e.name, true
	}
	return "", false
}

// Draining returns a channel that is closed when the term in which ctx was handed
// out stops admitting work. For any other context it returns nil.
func Draining(ctx context.Context) <-chan struct{} {
	if w := innermostWork(ctx); w != nil {
		return w.term.open.Done()
	}
	return nil
}

// run runs fn as a unit of work that is cancelled when scope ends. With outer, it is
// part of that work.
func (t *term) run(ctx, scope context.Context, outer *work, fn func(context.Context) error) error {
	// The work is counted before the checks, so a drain either waits for it or refuses it.
	t.running.Add(1)
	defer t.workReturned()
	joins := outer != nil && !outer.returned.Load() && t.active()
	if !t.admits() && !joins || !t.valid() {
		return ErrNotLeader
	}

	w := &work{term: t, scope: scope, enclosing: innermostWork(ctx)}
	w.Context, w.cancel = context.WithCancelCause(ctx)
	detach := context.AfterFunc(scope, w.followScope)
	defer func() {
		w.returned.Store(true)
		detach()
		w.followScope()
		w.cancel(nil)
	}()

	err := fn(w)
	if err == nil {
		return nil
	}
	if errors.Is(err, ErrNotLeader) {
		err = ranError{err}
	}
	t.valid() // ends the scope if the lease has run out
	if scope.Err() != nil && !errors.Is(err, ErrLeadershipLost) {
		return fmt.Errorf("%w: %w", context.Cause(scope), err)
	}
	return err
}

func (t *term) workReturned() {
	left := t.running.Add(-1)
	if left == 0 && !t.admits() {
		t.e.tick()
	}
}

// A ranError is the error of a function that did run. It matches all that the function's
// own error does, except [ErrNotLeader], which would tell the caller that nothing ran.
type ranError struct{ err error }

func (r ranError) Error() string        { return r.err.Error() }
func (r ranError) Is(target error) bool { return target != ErrNotLeader && errors.Is(r.err, target) }
func (r ranError) As(target any) bool   { return errors.As(r.err, target) }

// work is the context of one unit of work. It ends with the caller's context or with scope.
type work struct {
	context.Context
	cancel    context.CancelCauseFunc
	term      *term
	scope     context.Context
	enclosing *work // of any Elector
	returned  atomic.Bool
}

// followScope cancels w if its scope has ended.
func (w *work) followScope() {
	if w.scope.Err() != nil {
		w.cancel(context.Cause(w.scope))
	}
}

// Err reads the clock, so it is right even in a process that has just woken from a pause.
func (w *work) Err() error {
	w.term.valid() // ends the scope if the lease has run out
	w.followScope()
	if w.enclosing != nil {
		_ = w.enclosing.Err() // the same for the work around it, whose end then reaches w
	}
	return w.Context.Err()
}

func (w *work) Value(key any) any {
	if key == workkey.Key {
		return w
	}
	return w.Context.Value(key)
}

func innermostWork(ctx context.Context) *work {
	w, _ := ctx.Value(workkey.Key).(*work)
	return w
}

// workOf returns the running work of e that ctx belongs to, if any.
func (e *Elector) workOf(ctx context.Context) *work {
	for w := innermostWork(ctx); w != nil; w = w.enclosing {
		if w.term.e == e && !w.returned.Load() {
			return w
		}
	}
	return nil
}
