package leader

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/tenure/tenure/internal/steering"
)

var errSteered = errors.New("leader: a shard's elector is started and stopped by its group: call that, or Pause to give up one shard")

// WithSteering makes the Elector one shard of a group. It is for package shard alone,
// since no other can make its argument.
func WithSteering(control *steering.Control) Option {
	return func(c *config) error {
		if control == nil {
			return errors.New("WithSteering is for package shard alone: leave it out")
		}
		c.steering, c.self.Nonce = control, control.Nonce
		return nil
	}
}

// course is the state of a steered Elector.
type course struct {
	steering.Order
	leaseEnd instant       // that of the order
	outUntil time.Duration // when the stance was last Out
	backoff  time.Duration // zero unless the last request failed
	keptOut  bool          // the order allows no term now
	lastHeld string        // the nonce in the last Held record
	reported steering.View
}

// steered is an Elector as its group sees it.
type steered Elector

func (s *steered) Settings() steering.Settings {
	return steering.Settings{
		ID: s.self.ID, Address: s.self.Address, TTL: s.self.TTL,
		RenewInterval: s.renewInterval, Observer: s.observe, Logger: s.logger,
	}
}

// subscribeWait delays a shard's first request, unless the store wakes it sooner. Most stores
// do so once they have subscribed, and a node that joins would otherwise read every shard twice.
const subscribeWait = 20 * time.Millisecond

func (s *steered) Start() error {
	e := (*Elector)(s)
	e.update(func(now instant) { e.requests.retryAt = now.mono + subscribeWait })
	return e.start()
}

func (s *steered) Stop(ctx context.Context) error {
	e := (*Elector)(s)
	err := e.stop(ctx)
	e.mu.Lock()
	defer e.mu.Unlock()
	if err == nil && e.holds() {
		return e.requests.err // a HandOver before this has failed
	}
	return err
}

func (s *steered) Steer(o steering.Order) {
	e := (*Elector)(s)
	e.update(func(now instant) {
		c := &e.course
		if c.Stance == steering.Out {
			c.outUntil = now.mono
		}
		c.Order, c.leaseEnd = o, instant{}
		if !o.LeaseEnd.IsZero() {
			c.leaseEnd = e.clock.at(o.LeaseEnd)
		}
	})
}

func (s *steered) HandOver(ctx context.Context, nonce string) {
	e := (*Elector)(s)
	t := e.leading.Load()
	if t == nil {
		return
	}
	var successor Candidate
	if nonce != "" {
		line, _ := e.Candidates(ctx) // after an error the group tries again
		i := slices.IndexFunc(line, func(c Candidate) bool { return c.Nonce == nonce })
		if i < 0 || ctx.Err() != nil {
			return
		}
		successor = line[i]
	}
	e.update(func(now instant) {
		if e.term == t {
			e.stepDownFor(now, ReasonTransferred, successor)
		}
	})
}

// followOrder works out whether the group's order allows a term, and returns how soon
// the passing of time may allow one.
func (e *Elector) followOrder(now instant) time.Duration {
	v, c := &e.view, &e.course
	if e.steering == nil {
		return never
	}
	c.keptOut = true
	if c.Stance == steering.Out || !now.before(c.leaseEnd) {
		return never
	}
	freeSince := v.expiresAt
	if v.State == Free {
		freeSince = v.since
	}
	wait := max(freeSince, c.outUntil) + c.Delay - now.mono
	if c.Stance == steering.Reserve && !e.holds() && wait > 0 {
		return wait
	}
	c.keptOut = false
	return never
}

// overdueAt returns when the leader should have renewed, whatever its renew interval.
func (v *view) overdueAt() time.Duration { return v.leaderUntil - v.TTL/10 }

// pollAt returns when a node that knows a leader polls next. In a group most nodes stand for
// few shards, and would load the store far more than the owners do if they polled for all of
// them. Each asks when the leader is overdue, so that the group learns of a crash before the
// successor takes over.
func (e *Elector) pollAt() time.Duration {
	v, next := &e.view, e.requests.dueAt
	switch {
	case e.steering == nil || v.State != Held || v.confirmedAt >= v.overdueAt():
		return next
	case e.course.Announced && !e.requests.inLine && next != 0:
		return v.overdueAt()
	}
	return min(next, v.overdueAt())
}

// noteReply works out how long a shard's node may pause if it neither stands nor knows a
// leader. After an error that doubles, up to one or two TTLs.
func (e *Elector) noteReply(now instant) {
	c, ttl := &e.course, e.self.TTL
	if e.steering == nil {
		return
	}
	pause := ttl
	if e.requests.err != nil {
		pause = min(max(2*c.backoff, ttl/20), ttl)
		c.backoff = pause
	} else {
		c.backoff = 0
	}
	e.requests.idleUntil = now.mono + pause + rand.N(pause)
}

// idles reports whether this node is in that pause. Otherwise every node would ask for every
// shard just when the group starts or the store recovers, and keep the owners from renewing.
// A node that has the group's lease and hears no announcements must go on polling.
func (e *Elector) idles(now instant) bool {
	c := &e.course
	bystander := c.keptOut && !e.requests.inLine && e.term == nil && !e.holds()
	return bystander && e.view.leader == Info{} && now.mono < e.requests.idleUntil && (c.Announced || !now.before(c.leaseEnd))
}

// report tells the group what has changed.
func (e *Elector) report() {
	if e.steering == nil {
		return
	}
	v, c := &e.view, &e.course
	if v.State == Held {
		c.lastHeld = v.Nonce
	}
	view := steering.View{Asked: e.stats.Requests > 0, Paused: e.pausedOrCordoned()}
	follows := v.leader != Info{}
	if follows || e.holds() || e.term != nil && e.term.active() {
		view.Holder = c.lastHeld
	}
	if follows && v.State == Held {
		gone := v.expiresAt < v.since+e.watchTime()
		view.Overdue = gone || v.confirmedAt >= v.overdueAt()
	}
	if view != c.reported {
		c.reported = view
		e.steering.Report(view)
	}
}
