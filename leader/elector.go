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
	// ErrNotStarted means that the Elector has yet to be started. Until then it is also
	// the error in its [Status].
	ErrNotStarted = errors.New("leader: the elector is not started: call Start or Run")
	// ErrStopped means that the Elector has been stopped.
	ErrStopped = errors.New("leader: the elector is stopped")
)

// An Elector is one node's part in one election. It is safe for concurrent use.
type Elector struct {
	config
	name  string
	store Store

	leading    atomic.Pointer[term] // the term, while it admits work
	background sync.WaitGroup       // calls of the store beside the election itself
	done       chan struct{}        // closed when the Elector has stopped
	stopErr    error                // set before done is closed

	mu       sync.Mutex
	session  Session     // nil until Start, like shared and timer
	shared   *storeState // what this Elector shares with the others on its store
	timer    timer       // calls tick; no request can delay it
	term     *term       // the last term, until its work has returned and it is released
	view     view
	requests requests
	course   course // zero unless the Elector is a shard's

	// These keep the node out of the line.
	stopping     bool
	paused       bool
	cordon       cordonState
	backoffUntil time.Duration // after failed work; the node leads only if nobody else will

	pauses   []chan error // calls of Pause that wait for the node to be out of the line
	standIns []*standIn   // for functions of WhileLeader that have panicked

	status     Status
	watchers   map[chan Status]func() bool
	stats      Stats
	outage     *outage       // the last one that reached this node, until it knows a leader again
	outageRank int           // how many electors that outage reached first
	queued     chan struct{} // closed when inOrder has caught up
}

// New returns an Elector for the election called name. It does no I/O. A name is
// 1 to 256 bytes of text without braces; surrounding space is ignored.
func New(store Store, name string, opts ...Option) (*Elector, error) {
	if basics.IsNil(store) {
		return nil, errors.New("leader: the store is nil: pass one from redisstore, pgstore, kubestore, zkstore or memstore")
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
	if e.steering != nil {
		e.steering.Elector = (*steered)(e)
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
func (e *Elector) DrainTimeout() time.Duration { return e.drainTimeout }

// Start joins the election and returns at once, also while the store is down.
// The first election under a new name takes one TTL.
func (e *Elector) Start() error {
	if e.steering != nil {
		return errSteered
	}
	return e.start()
}

func (e *Elector) start() error {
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
	e.session = session
	e.shared = shareStore(e)
	e.timer = e.clock.afterFunc(never, e.tick)
	now := e.now()
	e.obey(now, e.shared.lastOrders())
	e.advance(now)
	return nil
}

// Run starts the Elector, and stops it with a full drain when ctx ends. It returns
// the error of [Elector.Start] or [Elector.Stop], and so nil after a clean stop. It
// also returns if somebody else calls Stop. Run fits errgroup and oklog/run.
func (e *Elector) Run(ctx context.Context) error {
	if err := e.Start(); err != nil {
		return err
	}
	basics.Await(ctx, e.done)
	return e.Stop(context.Background())
}

// Stop leaves the election for good. A leader first drains and hands over, as in
// [Elector.Resign]. Stop may be called more than once.
//
// If ctx ends first, Stop cancels the work and returns ctx.Err(); the term is
// still released as soon as the work has returned. Given the context of running
// work, Stop only begins to stop.
func (e *Elector) Stop(ctx context.Context) error {
	if e.steering != nil {
		return errSteered
	}
	return e.stop(ctx)
}

func (e *Elector) stop(ctx context.Context) error {
	e.update(func(now instant) {
		if e.session == nil && !e.stopping {
			e.finish(now)
		}
		e.stopping = true
		e.requests.retryAt = 0
		e.stepDown(now, ReasonStopped)
	})
	if e.workOf(ctx) != nil {
		return nil
	}
	if basics.Await(ctx, e.done) {
		return e.stopErr
	}
	e.update(func(now instant) {
		if e.term != nil {
			e.term.abort(now, ReasonStopped)
		}
	})
	return ctx.Err()
}

// finish completes a Stop.
func (e *Elector) finish(now instant) {
	if t := e.term; t != nil {
		e.stopErr = t.err
		e.term = nil
	}
	e.status.Reason = ReasonStopped
	e.status.Last = e.view.leader
	e.announce(RoleStopped, Info{}, now)
	if e.session == nil {
		close(e.done)
		return
	}
	e.timer.Stop()
	e.inOrder(func() {
		e.background.Wait()
		e.shared.leave(e)
		e.session.Close()
		close(e.done)
	})
}

// IsLeader reports whether this node leads right now. It reads the clock, and is
// false from the moment stepping down begins. To keep the term from being handed
// over in the middle of some work, use [Elector.Do].
func (e *Elector) IsLeader() bool {
	t := e.leading.Load()
	return t != nil && t.valid()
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

// tick brings the state up to date.
func (e *Elector) tick() { e.update(func(instant) {}) }
