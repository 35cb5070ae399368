package leader

import (
	"context"
	"errors"
	"log/slog"
	"time"
)

var errPanicked = errors.New("a function of WhileLeader has panicked, and WhileLeader was not called again")

// WhileLeader runs fn in every term of this node. It blocks until ctx ends, and
// returns ctx.Err(), or until the Elector has stopped, and returns nil.
//
// The context of fn is like that of [Elector.Do], but ends as soon as stepping
// down begins. If fn returns nil it is done for this term.
//
// If fn fails while the term is open, the node logs that and backs off, for a time
// that doubles with each failure in a row, from a tenth of the TTL to six TTLs. With
// another candidate in line it hands over, and for that time leads only if nobody
// else will. Otherwise it keeps the term, and runs fn again after that time or one
// TTL, whichever is shorter. So the election keeps a leader when fn fails everywhere.
//
// If fn panics, the node hands over in the same way and the panic goes on. Until
// WhileLeader is called again, the node acts as if fn failed in each of its terms.
func (e *Elector) WhileLeader(ctx context.Context, fn func(context.Context) error) error {
	if fn == nil {
		return errNilFunction
	}
	l := &loop{e: e, fn: fn}
	l.replaceStandIn()
	return l.run(ctx)
}

// A loop is the state of one call of WhileLeader.
type loop struct {
	e       *Elector
	fn      func(context.Context) error
	backoff time.Duration // zero unless the last run failed
	retryAt time.Duration // fn does not run before this
}

func (l *loop) run(ctx context.Context) error {
	watchCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	var last *term
	for range l.e.Watch(watchCtx) {
		if t := l.e.leading.Load(); t != nil && t != last {
			last = t
			l.runTerm(ctx, t)
		}
	}
	return ctx.Err()
}

// runTerm runs fn until it succeeds, or t or ctx ends.
func (l *loop) runTerm(ctx context.Context, t *term) {
	for l.awaitRetry(ctx, t) {
		began := l.e.now()
		err := l.runOnce(ctx, t)
		if err == nil || l.e.now().mono-began.mono > l.maxBackoff() {
			l.backoff = 0
		}
		if err == nil || ctx.Err() != nil || !t.admits() {
			return
		}
		l.failed(ctx, t, err)
	}
}

// awaitRetry waits until fn may run, and reports whether t and ctx have lasted.
func (l *loop) awaitRetry(ctx context.Context, t *term) bool {
	if wait := l.retryAt - l.e.now().mono; wait > 0 {
		due := make(chan struct{})
		timer := l.e.clock.afterFunc(wait, func() { close(due) })
		defer timer.Stop()
		select {
		case <-due:
		case <-ctx.Done():
		case <-t.open.Done():
		}
	}
	return ctx.Err() == nil && t.admits()
}

func (l *loop) runOnce(ctx context.Context, t *term) error {
	// The flag also notices runtime.Goexit, and leaves a panic its stack.
	returned := false
	defer func() {
		if !returned {
			l.backoff = l.maxBackoff()
			l.failed(ctx, t, errPanicked)
			l.startStandIn(ctx)
		}
	}()
	err := t.run(ctx, t.open, nil, l.fn)
	returned = true
	return err
}

func (l *loop) maxBackoff() time.Duration { return 6 * l.e.self.TTL }

// failed backs off, and hands t over if somebody is in line to take it.
func (l *loop) failed(ctx context.Context, t *term, err error) {
	e := l.e
	l.backoff = min(max(2*l.backoff, e.self.TTL/10), l.maxBackoff())
	e.update(func(now instant) {
		l.retryAt = now.mono + min(l.backoff, e.self.TTL)
		e.log(slog.LevelError, "leader work failed", slog.Any("error", err), slog.Duration("backoff", l.backoff))
	})
	if e.steering != nil {
		return // a shard keeps its owner, or one bad key would take down its neighbours
	}
	if line, _ := e.Candidates(ctx); len(line) == 0 {
		return // after an error from the store, the next failure asks again
	}
	e.update(func(now instant) {
		if e.term == t {
			e.backoffUntil = max(e.backoffUntil, now.mono+l.backoff)
			e.stepDown(now, ReasonWorkFailed)
		}
	})
}

// startStandIn carries on for a loop whose function has panicked, with a function that
// always fails. Otherwise the node could win a later term and keep it, while the work
// ran nowhere.
func (l *loop) startStandIn(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	l.e.update(func(instant) { l.e.standIns = append(l.e.standIns, cancel) })
	l.fn = func(context.Context) error { return errPanicked }
	go l.run(ctx) //nolint:errcheck // it ends with ctx or the Elector, and nobody waits for it
}

// replaceStandIn takes l for the restart of a loop that panicked, if there is one.
func (l *loop) replaceStandIn() {
	e := l.e
	e.update(func(now instant) {
		if len(e.standIns) > 0 {
			cancel := e.standIns[0]
			cancel()
			e.standIns = e.standIns[1:]
			l.retryAt = now.mono + e.self.TTL/10
		}
	})
}
