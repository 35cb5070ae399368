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
	e        *Elector
	token    int64
	leaseEnd atomic.Pointer[instant]
	began    time.Duration
	running  atomic.Int64 // units of work
	looping  atomic.Int64 // those of them that WhileLeader runs, which a drain cancels at once

	open       context.Context // ends when the term stops admitting work
	alive      context.Context // ends when the work must stop
	endOpen    context.CancelCauseFunc
	cancelWork context.CancelCauseFunc

	settled chan struct{} // closed when the term is released, or cannot be
	err     error         // set before settled is closed

	// The rest is guarded by e.mu.
	takenFrom      pastTerm // the term before, unless that one was released
	closedAt       time.Time
	closedFor      Reason
	graceful       bool          // it was asked to step down, so it ends with a release
	successor      Candidate     // the one that Transfer chose
	deadline       time.Duration // draining: when to abort; aborted: when to stop waiting for the work
	releaseRetried bool
}

// valid reports whether the lease still runs. Whoever first sees it run out ends
// the term, so that it cannot resume when the wall clock is set back.
func (t *term) valid() bool {
	now := t.e.now()
	if t.hasLease(now) {
		return true
	}
	if t.active() {
		t.e.update(func(instant) { t.e.checkTerm(now) })
	}
	return t.active()
}

// hasLease reports whether the lease runs at the given time. It may outlast the work,
// which is cancelled at the drain timeout.
func (t *term) hasLease(now instant) bool { return now.before(*t.leaseEnd.Load()) }

// admits reports whether the term is still open to new work.
func (t *term) admits() bool { return t.open.Err() == nil }

// active reports whether the term has yet to be aborted, so that its lease is renewed.
func (t *term) active() bool { return t.alive.Err() == nil }

// drained reports whether the term admits no more work, and all that it had has returned.
func (t *term) drained() bool { return !t.admits() && t.running.Load() == 0 }

// close stops admitting work.
func (t *term) close(why Reason) {
	if !t.admits() {
		return
	}
	t.e.leading.Store(nil)
	t.e.stats.countEnd(why)
	t.e.status.Reason = why
	t.closedAt, t.closedFor = time.Now(), why
	t.endOpen(endedError(why))
}

// abort cancels the work. From here on the lease is not renewed.
func (t *term) abort(now instant, why Reason) {
	if t.active() {
		t.close(why)
		t.deadline = now.mono + t.e.self.TTL
		t.cancelWork(endedError(why))
	}
}

// loseLease aborts the term, and ends its lease whatever the clocks say later.
func (t *term) loseLease(now instant, why Reason) {
	t.abort(now, why)
	t.leaseEnd.Store(&instant{-never, -never})
}

// settle gives Resign, Transfer and Stop their result, unless they have one.
func (t *term) settle(err error) {
	select {
	case <-t.settled:
		return
	default:
	}
	t.err = err
	if t.e.stopping {
		t.e.stopErr = err
	}
	close(t.settled)
}

// endedError is the cause with which a term cancels its work.
type endedError Reason

func (e endedError) Error() string { return ErrLeadershipLost.Error() + ": " + string(e) }
func (endedError) Unwrap() error   { return ErrLeadershipLost }

// beginTerm begins the term that the record in view gives this node.
func (e *Elector) beginTerm(now, leaseEnd instant) {
	t := &term{e: e, token: e.view.Token, began: now.mono, settled: make(chan struct{})}
	t.leaseEnd.Store(&leaseEnd)
	t.open, t.endOpen = context.WithCancelCause(context.Background())
	t.alive, t.cancelWork = context.WithCancelCause(context.Background())
	e.status.Reason = ReasonHandedOver
	if t.token == e.requests.claim.token {
		e.status.Reason = ReasonElected
		if !e.view.previous.freed {
			t.takenFrom = e.view.previous
		}
	}
	e.term = t
	e.view.tokenFloor = t.token
	e.stats.TermsBegun++
	e.leading.Store(t)
	e.recordStart(now, t)
}

// stepDown begins to drain, if there is an open term.
func (e *Elector) stepDown(now instant, why Reason) { e.stepDownFor(now, why, Candidate{}) }

// stepDownFor is stepDown with a chosen successor.
func (e *Elector) stepDownFor(now instant, why Reason, successor Candidate) {
	if t := e.term; t != nil && t.admits() {
		t.close(why)
		t.graceful = true
		t.successor = successor
		t.deadline = now.mono + e.drainTimeout
	}
}

// checkTerm applies the passing of time to the term.
func (e *Elector) checkTerm(now instant) {
	t := e.term
	switch {
	case t == nil:
	case t.active() && !t.hasLease(now):
		t.loseLease(now, ReasonExpired)
	case t.admits() || t.drained() || now.mono < t.deadline:
	case t.active():
		if e.drainTimeout > 0 {
			e.log(slog.LevelWarn, "cancelling work that outlasted the drain timeout", slog.Duration("timeout", e.drainTimeout))
		}
		t.abort(now, reasonDrainTimeout)
	default:
		t.deadline = never
		t.settle(fmt.Errorf("leader: work of term %d ignores its cancelled context, so the lease was left to run out", t.token))
		e.log(slog.LevelError, "cancelled work has not returned; not standing until it does", slog.Int64("token", t.token))
	}
}

// nextCheck returns how soon checkTerm has something to do.
func (t *term) nextCheck(now instant) time.Duration {
	wait := never
	if !t.admits() && !t.drained() {
		wait = t.deadline - now.mono
	}
	if end := *t.leaseEnd.Load(); now.before(end) {
		wait = min(wait, end.mono-now.mono, end.wall-now.wall)
	}
	return wait
}

// dropTerm forgets a term whose work has returned.
func (e *Elector) dropTerm(now instant, err error) {
	t := e.term
	t.abort(now, t.closedFor)
	t.settle(err)
	if err != nil {
		e.answerPauses(err)
	}
	e.term = nil
	e.recordEnd(t)
}
