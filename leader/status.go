package leader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"
)

// Info describes a leader.
type Info struct {
	ID      string
	Address string // "http://host:port" or "https://host:port"; empty if it has none
	Token   int64  // zero for a leader that runs a classic recipe or client-go
}

// A Role is a node's part in its election.
type Role string

// The roles of a node.
const (
	RoleFollower Role = "follower"
	RoleLeader   Role = "leader"
	RoleDraining Role = "draining" // holds the lease for the sake of its work, and admits no more
	RoleObserver Role = "observer"
	RoleStopped  Role = "stopped"
)

// A Reason says why a node's role, or the leader that it knows, last changed.
type Reason string

// Why a term began.
const (
	ReasonElected    Reason = "elected"
	ReasonHandedOver Reason = "handed_over"
)

// Why a term ended.
const (
	ReasonResigned    Reason = "resigned"
	ReasonTransferred Reason = "transferred"
	ReasonStopped     Reason = "stopped"
	ReasonPaused      Reason = "paused"
	ReasonCordoned    Reason = "cordoned"      // an operator keeps this node from leading
	ReasonWorkFailed  Reason = "work_failed"   // a function of WhileLeader failed or panicked
	ReasonExpired     Reason = "lease_expired" // no renewal came through in time
	ReasonSuperseded  Reason = "superseded"    // the store names another leader

	reasonDrainTimeout Reason = "drain_timeout"
)

// What a follower saw.
const (
	ReasonNewLeader Reason = "new_leader"
	ReasonNoLeader  Reason = "no_leader"
)

// Status is a node's view of its election.
type Status struct {
	Role   Role
	Leader Info   // zero if no leader is known, and while this node drains
	Reason Reason // empty before the first change
	Err    error  // of the last request to the store, or [ErrNotStarted]
	Last   Info   // once stopped: the other node that led then, if any
	Paused bool   // by [Elector.Pause] or by a cordon, so this node does not stand

	// Watch does not report changes in the rest.

	Renewed   time.Time     // when this node last saw a lease granted or renewed
	LeaseLeft time.Duration // of this node's own lease
	TTL       time.Duration // the longest in use, which is how long a crash goes unnoticed
	Stuck     bool          // cancelled work has not returned, so this node does not stand
}

// Status returns the current status, without I/O.
func (e *Elector) Status() Status {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.currentStatus()
}

// Leader returns the leader as far as this node knows, without I/O.
func (e *Elector) Leader() (Info, bool) {
	info := e.Status().Leader
	return info, info != Info{}
}

// Watch returns a channel that gets the current status and then, in order, each
// change of role or leader, and each start or end of a pause or a store outage. A slow
// reader gets the latest. The channel is closed when ctx ends or the Elector has stopped.
func (e *Elector) Watch(ctx context.Context) <-chan Status {
	ch := make(chan Status, 1)
	registered := make(chan struct{})
	defer close(registered)
	detach := context.AfterFunc(ctx, func() {
		<-registered
		e.mu.Lock()
		defer e.mu.Unlock()
		e.unwatch(ch)
	})

	e.mu.Lock()
	defer e.mu.Unlock()
	ch <- e.currentStatus()
	if e.watchers == nil {
		e.watchers = map[chan Status]func() bool{}
	}
	e.watchers[ch] = detach
	if e.status.Role == RoleStopped {
		e.unwatch(ch)
	}
	return ch
}

// WaitForLeader blocks until some node leads; a follower is then in line. It
// returns ctx.Err() if ctx ends first, and [ErrStopped] if the Elector stops. If the
// Elector is still not started as the deadline of ctx nears, it returns [ErrNotStarted].
func (e *Elector) WaitForLeader(ctx context.Context) (Info, error) {
	watchCtx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if deadline, ok := ctx.Deadline(); ok {
		// At the deadline itself, a caller such as fx would report only its own timeout.
		lastCall := time.AfterFunc(time.Until(deadline)/10*9, func() {
			if errors.Is(e.Status().Err, ErrNotStarted) {
				cancel(errWaitBeforeStart)
			}
		})
		defer lastCall.Stop()
	}
	for s := range e.Watch(watchCtx) {
		if s.Leader != (Info{}) {
			return s.Leader, nil
		}
	}
	if errors.Is(context.Cause(watchCtx), errWaitBeforeStart) {
		return Info{}, errWaitBeforeStart
	}
	return Info{}, cmp.Or(ctx.Err(), ErrStopped)
}

var errWaitBeforeStart = fmt.Errorf("%w (leaderfx.Campaign starts it only after the start hooks before it have returned): %w",
	ErrNotStarted, context.DeadlineExceeded)

func (e *Elector) unwatch(ch chan Status) {
	if detach, ok := e.watchers[ch]; ok {
		delete(e.watchers, ch)
		detach()
		close(ch)
	}
}

func (e *Elector) currentStatus() Status {
	now := e.now()
	if t := e.term; t != nil && t.active() && !t.hasLease(now) {
		e.advance(now)
	}
	return e.statusAt(now)
}

func (e *Elector) statusAt(now instant) Status {
	s := e.status
	s.Err, s.Paused = e.failure(), e.pausedOrCordoned()
	s.Renewed, s.TTL = e.view.renewed, max(e.longestTTL(), e.self.TTL)
	if e.session == nil && !e.stopping {
		s.Err = ErrNotStarted
	}
	if t := e.term; t != nil && t.active() {
		s.LeaseLeft = t.leaseEnd.Load().mono - now.mono
	} else if t != nil {
		s.Stuck = t.deadline == never && !t.drained()
	}
	return s
}

// failure returns why the last request failed, or else why this node can own no shard.
func (e *Elector) failure() error { return cmp.Or(e.requests.err, e.course.Err) }

func (e *Elector) pausedOrCordoned() bool { return e.paused || e.cordon == cordonSet }

func (e *Elector) role(now instant) Role {
	switch t := e.term; {
	case e.observe:
		return RoleObserver
	case t != nil && t.admits():
		return RoleLeader
	case t != nil && t.graceful && e.view.leader == (Info{}) && t.hasLease(now):
		return RoleDraining
	case e.stopping && e.status.Role == RoleDraining && (t == nil || t.drained()):
		return RoleDraining // it is about to have stopped, and never follows
	}
	return RoleFollower
}

// publish works out the status, and announces it if it has changed.
func (e *Elector) publish(now instant) {
	was, role, info := e.status, e.role(now), e.view.leader
	if !e.requests.answered {
		info = Info{} // so that a node which knows the leader is also in line
	}
	switch role {
	case RoleLeader:
		info = Info{ID: e.self.ID, Address: e.self.Address, Token: e.term.token}
	case RoleDraining:
		info = Info{}
	case was.Role:
		if info != was.Leader {
			e.status.Reason = ReasonNewLeader
			if info == (Info{}) {
				e.status.Reason = ReasonNoLeader
			}
		}
	}
	failing, wasFailing := e.failure() != nil, was.Err != nil
	if role != was.Role || info != was.Leader || failing != wasFailing || e.pausedOrCordoned() != was.Paused {
		e.announce(role, info, now)
	}
	if !failing && info != (Info{}) {
		e.outage, e.outageRank = nil, 0
	}
}

// announce sets the status, and tells the log and the watchers.
func (e *Elector) announce(role Role, info Info, now instant) {
	s := &e.status
	changed := role != s.Role || info != s.Leader
	s.Role, s.Leader = role, info
	s.Err, s.Paused = e.failure(), e.pausedOrCordoned()
	// A drain with no work to wait for is not worth a line of its own.
	if changed && e.session != nil && (role != RoleDraining || e.term != nil && !e.term.drained()) {
		e.logChange(now)
	}
	status := e.statusAt(now)
	for ch := range e.watchers {
		select {
		case <-ch: // the reader is slow, and gets the latest instead
		default:
		}
		ch <- status
		if role == RoleStopped {
			e.unwatch(ch)
		}
	}
}
