package leader

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"
)

// A term is one spell of leadership. It is open, then draining, then aborted; a
// lost lease skips the draining.
type term struct {
	e     *Elector
	token int64
	lease atomic.Pointer[instant] // when the lease ends
	work  tally

	open, alive         context.Context // end when admission stops, and when the work must stop
	stopOpen, stopAlive context.CancelCauseFunc

	settled chan struct{} // closed when the term is released, or cannot be
	err     error         // set before settled is closed

	// Guarded by e.mu.
	graceful bool          // it was asked to step down, so it ends with a release
	heir     Candidate     // the successor that Transfer chose
	deadline time.Duration // draining: when to abort; aborted: when to stop waiting for the work
}

// valid reports whether the lease still runs. Whoever first sees it run out ends
// the term, so that it cannot resume when the wall clock is set back.
func (t *term) valid() bool {
	now := t.e.now()
	if now.before(*t.lease.Load()) {
		return true
	}
	if t.alive.Err() == nil {
		t.e.update(func(instant) { t.e.checkTerm(now) })
	}
	return t.alive.Err() == nil
}

func (t *term) idle() bool { return t.work.idle() }

// close stops admitting work, and reports whether the term was still open.
func (t *term) close(why Reason) bool {
	if t.open.Err() != nil {
		return false
	}
	t.work.close()
	t.e.leading.Store(nil)
	t.e.stats.countEnd(why)
	t.e.status.Reason = why
	t.stopOpen(endedError(why))
	t.work.wake()
	return true
}

// abort cancels the work. From here on the lease is not renewed.
func (t *term) abort(now instant, why Reason) {
	if t.alive.Err() == nil {
		t.close(why)
		t.deadline = now.mono + t.e.self.TTL
		t.stopAlive(endedError(why))
		t.work.wake()
	}
}

// settle gives Resign, Transfer and Stop their result, and reports whether they
// had none yet.
func (t *term) settle(err error) bool {
	select {
	case <-t.settled:
		return false
	default:
	}
	if t.err = err; t.e.stopping {
		t.e.stopErr = err
	}
	close(t.settled)
	return true
}

type endedError Reason

func (e endedError) Error() string { return ErrLeadershipLost.Error() + ": " + string(e) }
func (endedError) Unwrap() error   { return ErrLeadershipLost }

func (e *Elector) beginTerm(token int64, lease instant, why Reason) {
	t := &term{e: e, token: token, work: newTally(), settled: make(chan struct{})}
	t.lease.Store(&lease)
	t.open, t.stopOpen = context.WithCancelCause(context.Background())
	t.alive, t.stopAlive = context.WithCancelCause(context.Background())
	e.term, e.view.spent, e.status.Reason = t, token, why
	e.stats.TermsBegun++
	e.leading.Store(t)
}

// stepDown begins to drain, and reports whether there was an open term.
func (e *Elector) stepDown(now instant, why Reason) bool {
	t := e.term
	if t == nil || !t.close(why) {
		return false
	}
	t.graceful, t.deadline = true, now.mono+e.drain
	return true
}

// checkTerm applies the passing of time to the term.
func (e *Elector) checkTerm(now instant) {
	t := e.term
	switch {
	case t == nil:
	case t.alive.Err() == nil && !now.before(*t.lease.Load()):
		t.abort(now, ReasonExpired)
	case t.open.Err() == nil || t.idle() || now.mono < t.deadline:
	case t.alive.Err() == nil:
		e.log(slog.LevelWarn, "cancelling work that outlasted the drain timeout", slog.Duration("timeout", e.drain))
		t.abort(now, reasonDrainTimeout)
	default:
		t.deadline = never
		if t.settle(fmt.Errorf("leader: work of term %d ignores its cancelled context, so the lease was left to run out", t.token)) {
			e.log(slog.LevelError, "cancelled work has not returned; not standing until it does", slog.Int64("token", t.token))
		}
	}
}

// nextCheck returns how soon checkTerm has something to do.
func (t *term) nextCheck(now instant) time.Duration {
	wait := never
	if t.open.Err() != nil && !t.idle() {
		wait = t.deadline - now.mono
	}
	if end := *t.lease.Load(); now.before(end) {
		wait = min(wait, end.mono-now.mono, end.wall-now.wall)
	}
	return wait
}

// dropTerm forgets a term whose work has returned.
func (e *Elector) dropTerm(err error) {
	e.term.settle(err)
	e.term = nil
}
