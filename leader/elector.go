package leader

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tenure/tenure/internal/basics"
)

var (
	// ErrNotLeader means that this node does not lead, and that nothing was done.
	ErrNotLeader = errors.New("leader: this node is not the leader")
	// ErrLeadershipLost marks work that was cancelled because its term ended.
	ErrLeadershipLost = errors.New("leader: leadership lost")
	// ErrFenced means that a write was refused, because a later term has already written.
	ErrFenced = errors.New("leader: a later term has already written")
	// ErrNotStarted is the error in the [Status] of an Elector that has yet to be started.
	ErrNotStarted = errors.New("leader: the elector is not started: call Start or Run")
	// ErrStopped means that the Elector has been stopped.
	ErrStopped = errors.New("leader: the elector is stopped")
)

// An Elector is one node's part in one election. It is safe for concurrent use.
type Elector struct {
	config
	name  string
	store Store

	leading atomic.Pointer[term] // the term, while it admits work
	done    chan struct{}        // closed when the Elector has stopped
	stopErr error                // set before done is closed

	mu       sync.Mutex
	session  Session // nil until Start
	alarm    timer   // likewise; no request can delay it
	stopping bool
	term     *term // the last term, until its work has returned and it is released
	view     view
	calls    calls
	restAt   time.Duration // after failed work, the node does not stand before this
	status   Status
	watchers map[chan Status]func() bool
	stats    Stats
	queued   chan struct{} // closed when inOrder has caught up
}

// New returns an Elector for the election called name. It does no I/O. A name is
// 1 to 256 bytes of text without braces; surrounding space is ignored.
func New(store Store, name string, opts ...Option) (*Elector, error) {
	if basics.IsNil(store) {
		return nil, errors.New("leader: the store is nil: pass one from redisstore, zkstore or memstore")
	}
	name, err := cleanName(name)
	if err != nil {
		return nil, fmt.Errorf("leader: %w", err)
	}
	c, err := newConfig(opts)
	if err != nil {
		return nil, fmt.Errorf("leader: %w", err)
	}
	e := &Elector{config: c, name: name, store: store, done: make(chan struct{})}
	e.status.Role = e.role(instant{})
	if !c.observe {
		e.view.longest = c.self.TTL
	}
	return e, nil
}

// Name returns the name of the election.
func (e *Elector) Name() string { return e.name }

// ID returns the ID of this node.
func (e *Elector) ID() string { return e.self.ID }

// Store returns the store that the Elector was made with.
func (e *Elector) Store() Store { return e.store }

// DrainTimeout returns the setting of [WithDrainTimeout].
func (e *Elector) DrainTimeout() time.Duration { return e.drain }

// Start joins the election and returns at once, also while the store is down.
// The first election under a new name takes one TTL.
func (e *Elector) Start() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case e.stopping:
		return ErrStopped
	case e.session != nil:
		return fmt.Errorf("leader: the elector for %q is already started", e.name)
	}
	session, err := e.store.Join(e.name, e.self, (*listener)(e))
	if err != nil {
		return fmt.Errorf("leader: joining %q: %w", e.name, err)
	}
	e.session, e.alarm = session, e.clock.afterFunc(never, e.tick)
	e.advance(e.now())
	return nil
}

// Stop leaves the election for good. A leader first drains and hands over, as in
// [Elector.Resign]. Stop may be called more than once.
//
// If ctx ends first, Stop cancels the work and returns ctx.Err(); the term is
// still released as soon as the work has returned. Given the context of running
// work, Stop only begins to stop.
func (e *Elector) Stop(ctx context.Context) error {
	e.update(func(now instant) {
		if e.session == nil && !e.stopping {
			e.finish(now)
		}
		e.stopping = true
		e.stepDown(now, ReasonStopped)
	})
	if innermost(ctx).of(e) != nil {
		return nil
	}
	select {
	case <-e.done:
		return e.stopErr
	default:
	}
	select {
	case <-e.done:
		return e.stopErr
	case <-ctx.Done():
		e.update(func(now instant) {
			if e.term != nil {
				e.term.abort(now, ReasonStopped)
			}
		})
		return ctx.Err()
	}
}

// IsLeader reports whether this node leads right now. It reads the clock, and is
// false from the moment stepping down begins. To keep the term from being handed
// over in the middle of some work, use [Elector.Do].
func (e *Elector) IsLeader() bool {
	t := e.leading.Load()
	return t != nil && t.valid()
}

// Resign drains, hands the term to the next in line and returns; this node stays
// a candidate, and with nobody in line it begins a new term. On a follower it
// returns [ErrNotLeader]. After an error from the store the term has still ended.
//
// If ctx ends first, the handover goes on. Given the context of running work,
// Resign only begins the handover, which cannot finish before that work does.
func (e *Elector) Resign(ctx context.Context) error {
	return e.handOver(ctx, ReasonResigned, Candidate{})
}

// Transfer is [Elector.Resign] with a chosen successor. It fails before draining
// unless exactly one candidate has that ID, and does nothing if that is this
// node. If the candidate leaves during the drain, the term goes to the next in
// line and Transfer returns an error.
func (e *Elector) Transfer(ctx context.Context, id string) error {
	id, err := cleanText("ID", id)
	if err != nil {
		return fmt.Errorf("leader: %w", err)
	}
	if !e.IsLeader() {
		return ErrNotLeader
	}
	lineCtx, cancel := context.WithTimeout(ctx, e.timeout())
	defer cancel()
	line, err := e.session.Line(lineCtx)
	if err != nil {
		return fmt.Errorf("leader: listing the candidates: %w", err)
	}
	var matches []Candidate
	for _, c := range append(line, e.self) {
		if c.ID == id {
			matches = append(matches, c)
		}
	}
	switch {
	case len(matches) == 0:
		return fmt.Errorf("leader: none of the %d candidates in line has the ID %q: check it, and that the node is running", len(line), id)
	case len(matches) > 1:
		return fmt.Errorf("leader: %d candidates have the ID %q: give each its own with WithID", len(matches), id)
	case matches[0].Nonce == e.self.Nonce:
		return nil
	}
	return e.handOver(ctx, ReasonTransferred, matches[0])
}

func (e *Elector) handOver(ctx context.Context, why Reason, heir Candidate) error {
	var t *term
	e.update(func(now instant) {
		if e.stepDown(now, why) {
			e.term.heir = heir
		}
		if e.term != nil && e.term.graceful && (heir.Nonce == "" || heir == e.term.heir) {
			t = e.term
		}
	})
	if t == nil {
		return ErrNotLeader
	}
	if innermost(ctx).of(e) != nil {
		return nil
	}
	select {
	case <-t.settled:
		return t.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// update runs change under the lock, with the state brought up to date before
// and after it.
func (e *Elector) update(change func(now instant)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	now := e.now()
	e.checkTerm(now)
	change(now)
	e.advance(now)
}

func (e *Elector) tick() { e.update(func(instant) {}) }
