package leader_test

import (
	"context"
	"slices"
	"time"
)

// cutNotice is how late crash detection lets a process learn that its link has closed.
const cutNotice = 80 * time.Millisecond

// scheduleFaults picks some kinds of fault, and spreads bursts of them over the storm.
func (s *sim) scheduleFaults() {
	kinds := []func(*process){(*process).work, (*process).resign}
	for _, kind := range []func(*process){
		(*process).work, (*process).resign, (*process).transfer, (*process).stop, (*process).failLoop, (*process).withdraw,
		(*process).crash, (*process).pause, (*process).stepClock, (*process).wake,
		(*process).partition, (*process).partition, (*process).slowDown, (*process).flush, (*process).failOver,
		(*process).evict, (*process).resendRelease,
	} {
		if s.chance(0.5) {
			kinds = append(kinds, kind)
		}
	}
	if s.links {
		kinds = append(kinds, (*process).cut, (*process).cut)
	}
	if s.voters {
		kinds = append(kinds, (*process).failOver, (*process).failOver)
	}
	for range 3 + s.rng.IntN(12) {
		at := s.upTo(s.calm)
		for range 1 + s.rng.IntN(4) {
			at += s.upTo(oneOf(s, 2*s.latency, s.shortest/3))
			s.after(min(at, s.calm), func() { s.strike(oneOf(s, kinds...)) })
		}
	}
}

// strike lets a fault hit some process, most often the holder.
func (s *sim) strike(fault func(*process)) {
	if len(s.procs) == 0 {
		return
	}
	p := oneOf(s, s.procs...)
	if i := slices.IndexFunc(s.procs, func(p *process) bool { return p.self.Nonce == s.store.primary.data.Nonce }); i >= 0 && s.chance(0.6) {
		p = s.procs[i]
	}
	p.after(0, func() {
		if s.stormy() {
			s.tally.faults++
			fault(p)
		}
	})
}

// What users do

// context returns that of some running work, now and then.
func (p *process) context() context.Context {
	if len(p.tasks) > 0 && p.s.chance(0.25) {
		p.logf("from within its work:")
		return oneOf(p.s, p.tasks...).ctx
	}
	return context.Background()
}

func (p *process) work() {
	ctx := p.context()
	p.logf("calls Do")
	p.do(ctx, p.s.spell())
}

func (p *process) resign() {
	ctx := p.context()
	p.logf("calls Resign")
	p.mustStepDown()
	p.call("Resign", func() error { return p.Resign(ctx) }, nil)
}

func (p *process) transfer() {
	ctx, id := context.WithoutCancel(p.context()), oneOf(p.s, p.s.procs...).ID()
	p.logf("calls Transfer to %s", id)
	p.call("Transfer", func() error { return p.Transfer(ctx, id) }, nil)
}

func (p *process) stop() {
	s, ctx := p.s, p.context()
	if p.stopping {
		return
	}
	hurried, cancel := context.WithCancel(context.Background())
	if s.chance(0.3) {
		ctx = hurried
		p.after(s.spell(), cancel)
	} else {
		defer cancel()
	}
	p.logf("calls Stop")
	p.stopping = true
	p.mustStepDown()
	p.call("Stop", func() error {
		_ = p.Stop(ctx) // may return early
		return p.Stop(context.Background())
	}, func(error) { p.after(0, p.crash) })
}

func (p *process) failLoop() {
	p.failed = true
	for range min(oneOf(p.s, 1, 1, 3), cap(p.failures)-len(p.failures)) {
		p.logf("will have its function fail")
		p.failures <- struct{}{}
	}
}

func (p *process) withdraw() {
	ctx := context.WithoutCancel(p.context())
	p.logf("calls Pause")
	p.withdrawn = true
	p.mustStepDown()
	p.call("Pause", func() error { return p.Pause(ctx) }, nil)
	p.after(p.s.spell(), func() {
		p.logf("calls Resume")
		p.withdrawn = false
		p.Resume()
	})
}

// What happens to a machine

func (p *process) crash() {
	s := p.s
	p.logf("exits")
	s.kill(p)
	if p.hungUp = s.chance(0.7); p.hungUp && p.link != nil { // or else the machine lost power
		s.closeLink(p)
	}
	s.after(s.spell(), func() { s.start(p.node) })
}

func (p *process) pause() {
	if p.cutUnseen {
		return // crash detection assumes that it notices in time
	}
	s, c, d := p.s, p.setting(), p.s.spell()
	p.pausedUntil, p.timerLag = s.now+d, 1+s.upTo(wakingUp)
	if p.suspends && s.chance(0.7) {
		p.logf("is suspended for %v", d)
		p.clocks = append(p.clocks, clockSetting{s.now + 1, c.slept + d, c.wallOffset})
		p.timersLateUntil = p.pausedUntil + 2*p.self.TTL
	} else {
		p.logf("is paused for %v", d)
		p.timersLateUntil = max(p.timersLateUntil, p.pausedUntil+2*wakingUp)
	}
	p.after(d, func() {
		p.logf("runs again")
		if s.chance(0.5) {
			p.do(context.Background(), s.spell())
		}
	})
}

func (p *process) stepClock() {
	s, was := p.s, p.setting().wallOffset
	set := func(offset time.Duration) {
		if c := p.setting(); offset > c.wallOffset || !p.suspends {
			p.logf("has its wall clock stepped by %v", offset-c.wallOffset)
			p.clocks = append(p.clocks, clockSetting{s.now, c.slept, offset})
		}
	}
	set(s.wallOffset())
	if s.chance(0.5) {
		p.after(s.spell(), func() { set(was) })
	}
}

// What happens to the network

func (p *process) wake() {
	p.logf("is woken")
	p.listener.Wake()
}

func (p *process) partition() {
	until := min(p.s.now+p.s.spell()+oneOf(p.s, 0, p.self.TTL), p.s.calm)
	if p.s.chance(0.8) {
		p.logf("cannot send for %v", until-p.s.now)
		p.muteUntil = until
	}
	if p.s.chance(0.6) {
		p.logf("cannot receive for %v", until-p.s.now)
		p.deafUntil = until
	}
}

func (p *process) slowDown() {
	p.slowUntil = p.s.now + p.s.spell()
	p.logf("has a slow network for %v", p.slowUntil-p.s.now)
}

func (p *process) cut() {
	s := p.s
	if p.link == nil || p.link.closed {
		return
	}
	p.logf("has its link closed")
	s.closeLink(p)
	if s.chance(0.5) {
		p.partition()
	}
	p.cutUnseen = true
	p.after(oneOf(s, s.upTo(cutNotice), cutNotice), func() {
		p.logf("notices that its link has closed")
		p.link, p.cutUnseen = nil, false
		p.listener.Cut()
		p.after(s.spell(), p.openLink)
	})
}

// closeLink also plays the lookout, who wakes the others.
func (s *sim) closeLink(p *process) {
	p.link.closed = true
	for _, other := range s.procs {
		if other != p && s.chance(0.8) {
			other.after(s.upTo(oneOf(s, time.Millisecond, 15*time.Millisecond)), other.wake)
		}
	}
}

// What happens to the store

func (p *process) flush() {
	srv := p.s.store.primary
	if p.route != nil {
		srv = p.route
	}
	p.s.logf(srv.name, "loses its data")
	srv.data, srv.unused = stored{}, false
	if p.s.chance(0.7) { // or else only the record is evicted
		clear(srv.seats)
	}
}

// evict has the server drop the record after each write for a while, as a full Redis may.
func (p *process) evict() {
	s, srv := p.s, p.s.store.primary
	srv.evictsUntil = s.now + s.spell()
	s.logf(srv.name, "evicts the record for %v", srv.evictsUntil-s.now)
	srv.data, srv.unused = stored{}, false
}

// resendRelease has p resign just as the server restarts empty. The release is applied,
// its reply is lost, and the client library sends it again.
func (p *process) resendRelease() {
	p.resendsRelease = true
	p.resign()
}

// failOver replaces the primary by a server that may lag. With voters, the old
// one may go on serving those who cannot reach them.
func (p *process) failOver() {
	s, old := p.s, p.s.store.primary
	next := old.successor(oneOf(s, 0, 1, 2, 8))
	s.store.primary, old.down = next, !s.voters || s.chance(0.2)
	s.logf(next.name, "becomes primary with %q; %s is down: %v", next.data.Version, old.name, old.down)
	if old.down {
		return
	}
	// Often just one node hears of the new primary, so that the election goes on at the old one.
	lone, stay := oneOf(s, s.procs...), oneOf(s, 0.5, 1)
	for _, q := range s.procs {
		q.mayLead() // it may yet be handed a term there
		if q != lone && s.chance(stay) {
			q.noVotesUntil = min(s.now+s.spell()+q.self.TTL, s.calm)
			q.logf("cannot reach the voters for %v", q.noVotesUntil-s.now)
		}
	}
	lone.after(0, lone.wake)
	if s.chance(0.5) {
		s.after(s.upTo(s.shortest), func() { s.strike((*process).resign) })
	}
}
