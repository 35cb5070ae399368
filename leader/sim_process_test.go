package leader_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/leader"
)

// wakingUp is how long the backlog of a pause takes, in whatever order.
const wakingUp = 100 * time.Microsecond

// A process is one life of a node. It cannot really be frozen, so a pause holds
// back all that could make it act: timers, messages and its user.
type process struct {
	*leader.Elector
	s        *sim
	node     int
	name     string
	self     leader.Candidate
	listener leader.Listener
	drain    time.Duration
	interval time.Duration
	observer bool

	rate        float64 // of the monotonic clock
	clocks      []clockSetting
	timers      []*simTimer
	timerLag    time.Duration // after a pause
	pausedUntil time.Duration
	// A lease needs one good clock, so a process is either suspended now and then
	// or has its wall clock set back, never both.
	suspends bool

	tasks          []*task
	goroutines     atomic.Int32
	stopping, dead bool
	withdrawn      bool          // by Pause
	failed         bool          // its function has been told to fail
	failures       chan struct{} // each makes a function of WhileLeader fail

	connection
	dossier
}

// A clockSetting holds from a true time on.
type clockSetting struct{ from, slept, wallOffset time.Duration }

func (s *sim) start(node int) {
	s.started++
	p := &process{
		s: s, node: node, name: fmt.Sprintf("%c%d", 'a'+node, s.started),
		rate: oneOf(s, 0.975, 1, 1.025), suspends: s.chance(0.5), observer: node > 1 && s.chance(0.15),
		clocks: []clockSetting{{wallOffset: s.wallOffset()}}, failures: make(chan struct{}, 4),
	}
	id, ttl, priority := p.name[:1], oneOf(s, s.shortest, s.longest), oneOf(s, 0, 0, 0, 1, -1)
	if s.twins {
		id = "twin"
	}
	every := oneOf(s, ttl/3, ttl/3, ttl/3, ttl/6, ttl/2, ttl/5*4)
	p.interval = every
	p.drain = oneOf(s, 0, ttl/2, 2*ttl)
	opts := []leader.Option{
		leader.WithID(id), leader.WithTTL(ttl), leader.WithRenewInterval(every), leader.WithPriority(priority),
		leader.WithDrainTimeout(p.drain), leader.WithLogger(slog.New(slog.DiscardHandler)),
		leader.WithClock(leader.TestClock{At: p.clockAt, AfterFunc: p.afterFunc}),
	}
	if p.observer {
		opts = append(opts, leader.WithObserveOnly())
	} else {
		p.lore.ttl, p.ownTTL = ttl, ttl
	}
	var err error
	if p.Elector, err = leader.New(simStore{p}, simElection, opts...); err != nil {
		s.failf("New: %v", err)
		return
	}
	p.after(0, func() {
		p.logf("starts: TTL %v, interval %v, drain %v, priority %d, observer %v, clock rate %v, wall clock off by %v",
			ttl, every, p.drain, priority, p.observer, p.rate, p.clocks[0].wallOffset)
		s.procs = append(s.procs, p)
		p.openLink()
		if err := p.Start(); err != nil {
			s.failf("Start: %v", err)
		}
		p.call("WhileLeader", func() error {
			return p.WhileLeader(context.Background(), func(ctx context.Context) error { return p.runTask(ctx, &task{loop: true}) })
		}, nil)
		p.call("WhileLeader", func() error { return p.WhileLeader(context.Background(), p.runUntilFailure) }, nil)
	})
}

// runUntilFailure is a second function of WhileLeader. The first never fails, and so marks each term.
func (p *process) runUntilFailure(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return nil
	case <-p.failures:
		return errInjected
	}
}

// kill ends p without a word to the store, and checks that nothing of it is left.
func (s *sim) kill(p *process) {
	p.dead = true
	s.procs = slices.DeleteFunc(s.procs, func(q *process) bool { return q == p })
	for _, m := range p.pending {
		m.answer(errInjected)
	}
	for _, t := range p.tasks {
		t.end <- nil
	}
	p.call("Stop", func() error { return p.Stop(context.Background()) }, nil)
	synctest.Wait()
	p.listener.Wake() // its timers no longer fire, and it may be waiting to retry
	synctest.Wait()
	s.inbox = nil
	if n := p.goroutines.Load(); n > 0 {
		s.failf("stuck: %d calls to %s never return", n, p.name)
	}
	if slices.ContainsFunc(p.timers, func(t *simTimer) bool { return t.due != stopped }) {
		s.failf("leak: %s has stopped and left a timer running", p.name)
	}
}

func (p *process) after(d time.Duration, run func()) {
	p.s.schedule(event{at: p.s.now + d, p: p, run: run})
}

func (p *process) logf(format string, args ...any) { p.s.logf(p.name, format, args...) }

func (p *process) paused() bool { return p.s.now < p.pausedUntil }

// call runs f as a user would, on a goroutine of its own, and then done, if any.
func (p *process) call(what string, f func() error, done func(error)) {
	p.goroutines.Add(1)
	p.calls++
	rank := rankResult + p.calls
	go func() {
		defer p.goroutines.Add(-1)
		err := f()
		p.s.post(rank, func() {
			p.logf("%s returns %v", what, err)
			if done != nil {
				done(err)
			}
		})
	}()
}

// Clocks

func (s *sim) wallOffset() time.Duration {
	most := s.shortest * 45 / 100 // any two are within a TTL
	if s.wildClocks {
		most = oneOf(s, 2*s.longest, 5*time.Hour)
	}
	return oneOf(s, -most, most, s.upTo(2*most)-most)
}

func (p *process) setting() clockSetting { return p.clocks[len(p.clocks)-1] }

// clockAt returns what the clocks showed at t, which is in the past for a vote.
func (p *process) clockAt(t time.Time) (mono, wall time.Duration) {
	at, i := t.Sub(p.s.began), len(p.clocks)-1
	for p.clocks[i].from > at {
		i--
	}
	c := p.clocks[i]
	return time.Duration(float64(at-c.slept) * p.rate), time.Duration(t.UnixNano()) + c.wallOffset
}

const stopped = time.Duration(1 << 62)

type simTimer struct {
	p   *process
	f   func()
	due time.Duration // in true time, less the time spent suspended
}

func (p *process) afterFunc(d time.Duration, f func()) leader.Timer {
	t := &simTimer{p: p, f: f}
	t.Reset(d)
	p.timers = append(p.timers, t)
	return t
}

func (t *simTimer) Reset(d time.Duration) bool {
	armed := t.due != stopped
	t.due = t.p.s.now - t.p.setting().slept + time.Duration(float64(d)/t.p.rate) + 2 // never early by rounding
	return armed
}

func (t *simTimer) Stop() bool {
	armed := t.due != stopped
	t.due = stopped
	return armed
}

func (t *simTimer) firesAt() time.Duration {
	return max(t.due+t.p.setting().slept, t.p.pausedUntil+t.p.timerLag)
}

func (t *simTimer) fire() {
	t.Stop()
	t.p.s.checkPace(t.p)
	t.f()
}

// Work

// A task is one run of a function given to Do or WhileLeader. It returns when
// the simulation says so, which may be long after it was cancelled.
type task struct {
	loop   bool
	nested bool          // in other work
	lasts  time.Duration // for Do

	ctx       context.Context
	done      <-chan struct{}
	token     int64
	end       chan error
	cancelled bool
	ended     bool
}

func (p *process) runTask(ctx context.Context, t *task) error {
	if p.dead {
		return nil
	}
	t.ctx, t.done, t.end = ctx, ctx.Done(), make(chan error, 1)
	t.token, _ = leader.Token(ctx)
	rank := rankWork
	if t.loop {
		rank = rankLoop
	}
	p.s.post(rank, func() {
		p.tasks = append(p.tasks, t)
		p.s.admitted(p, t)
		if !t.loop {
			p.endTask(t, t.lasts, nil)
		}
	})
	return <-t.end
}

// do starts work that takes the given time, unless it heeds a cancellation.
func (p *process) do(ctx context.Context, lasts time.Duration) *task {
	_, nested := leader.Token(ctx)
	t := &task{lasts: lasts, nested: nested}
	p.call("Do", func() error {
		return p.Do(ctx, func(ctx context.Context) error { return p.runTask(ctx, t) })
	}, func(err error) {
		if ran := t.ctx != nil; ran == errors.Is(err, leader.ErrNotLeader) {
			p.s.failf("wrong error: Do on %s returned %v, and its function ran: %v", p.name, err, ran)
		}
	})
	return t
}

func (p *process) endTask(t *task, after time.Duration, err error) {
	p.s.schedule(event{at: p.s.now + after, p: p, unless: &t.ended, run: func() {
		p.logf("%v returns %v", t, err)
		p.tasks = slices.DeleteFunc(p.tasks, func(u *task) bool { return u == t })
		t.ended = true
		t.end <- err
	}})
}

func (t *task) String() string {
	if t.loop {
		return "the loop of term " + shortToken(t.token)
	}
	return "work of term " + shortToken(t.token)
}

var fakeEpoch = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC).UnixMicro()

// shortToken counts from the start of fake time, so a token reads like the time in the history.
func shortToken(token int64) string {
	if token == 0 {
		return "none"
	}
	return fmt.Sprintf("#%d", token-fakeEpoch)
}
