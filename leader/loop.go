package leader

import (
	"context"
	"errors"
	"log/slog"
	"slices"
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
// TTL, whichever is shorter. It also keeps a term of less than six TTLs while work of
// [Elector.Do] is running, since nobody leads while that drains. So the election keeps
// a leader when fn fails everywhere.
//
// If fn panics, the node hands over if another candidate is in line, and the panic goes
// on. Until the next call of WhileLeader, with any function, the node acts as if fn failed
// in each of its terms.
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
		l.backOff(err)
		if l.isOld(t) || t.running.Load() <= t.looping.Load() {
			l.yield(ctx, t)
		}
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
	t.looping.Add(1)
	defer func() {
		t.looping.Add(-1)
		if !returned {
			l.backoff = l.maxBackoff()
			l.backOff(errPanicked)
			l.yield(ctx, t)
			l.startStandIn(ctx)
		}
	}()
	err := t.run(ctx, t.open, nil, l.fn)
	returned = true
	return err
}

func (l *loop) maxBackoff() time.Duration { return 6 * l.e.self.TTL }

// isOld reports whether t has lasted so long that a gap after it is short beside it.
func (l *loop) isOld(t *term) bool { return l.e.now().mono-t.began >= l.maxBackoff() }

func (l *loop) backOff(err error) {
	e := l.e
	l.backoff = min(max(2*l.backoff, e.self.TTL/10), l.maxBackoff())
	e.update(func(now instant) {
		l.retryAt = now.mono + min(l.backoff, e.self.TTL)
		e.log(slog.LevelError, "leader work failed", slog.Any("error", err), slog.Duration("backoff", l.backoff))
	})
}

// yield hands t over if somebody may be there to take it.
func (l *loop) yield(ctx context.Context, t *term) {
	e := l.e
	if e.steering != nil {
		return // a shard keeps its owner, or one bad key would take down its neighbours
	}
	// Where the store keeps no line, only a release can show whether there is another candidate.
	// After any other error from the store, the next failure asks again.
	line, err := e.Candidates(ctx)
	if worthATry := errors.Is(err, errors.ErrUnsupported) && l.isOld(t); len(line) == 0 && !worthATry {
		return
	}
	e.update(func(now instant) {
		if e.term == t {
			e.backoffUntil = max(e.backoffUntil, now.mono+l.backoff)
			e.stepDown(now, ReasonWorkFailed)
		}
	})
}

// A standIn carries on for a loop whose function has panicked, with a function that
// always fails. Otherwise the node could win a later term and keep it, while the work
// ran nowhere.
type standIn struct{ cancel context.CancelFunc }

func (l *loop) startStandIn(ctx context.Context) {
	e := l.e
	ctx, cancel := context.WithCancel(ctx)
	s := &standIn{cancel}
	e.update(func(instant) { e.standIns = append(e.standIns, s) })
	l.fn = func(context.Context) error { return errPanicked }
	go func() {
		_ = l.run(ctx) // It ends with ctx or the Elector.
		e.update(func(instant) {
			e.standIns = slices.DeleteFunc(e.standIns, func(other *standIn) bool { return other == s })
		})
	}()
}

// replaceStandIn takes l for the restart of a loop that panicked, if there is one.
func (l *loop) replaceStandIn() {
	e := l.e
	e.update(func(now instant) {
		if len(e.standIns) > 0 {
			e.standIns[0].cancel()
			e.standIns = e.standIns[1:]
			l.retryAt = now.mono + e.self.TTL/10
		}
	})
}
