package leader_test

import (
	"context"
	"slices"
	"time"

	"github.com/tenure/tenure/leader"
)

// Once the faults have ended, the simulation waits for a leader. It then ends with one
// ordinary event on a healthy network, and checks how long that leaves nobody leading.

// awaitLeader waits for a term that lasts, and of which everybody knows.
func (s *sim) awaitLeader() {
	s.catchUp()
	for _, p := range s.procs {
		for len(p.failures) > 0 {
			<-p.failures
		}
	}
	quiet := s.calm + cutNotice
	head, limit := s.leader(), quiet+5*s.longest
	settled := len(s.procs) == s.nodes && !slices.ContainsFunc(s.procs, func(p *process) bool { return p.stopping })
	if !settled && s.now < limit {
		head = nil
	}
	switch {
	case !settled && s.now >= limit:
		s.failf("stuck: Stop has not returned")
	case (head == nil || s.verdict.since > limit) && s.now >= limit:
		s.failf("no leader: none has lasted, %v after the faults ended", s.now-s.calm)
	case head == nil || s.now < max(quiet, s.verdict.since)+s.longest*5/4:
		s.after(s.longest/4, s.awaitLeader)
	default:
		want := leader.Info{ID: head.ID(), Token: head.token}
		for _, p := range s.procs {
			if got, _ := p.Leader(); got != want {
				s.failf("wrong leader: %s names %+v, and %s leads", p.name, got, head.name)
			}
		}
		oneOf(s, s.handOver, s.handOver, s.handOver, s.loseData, s.loseData, s.crashLeader, s.failEverywhere, s.crashSuccessor,
			s.startAmongTheDead, s.forgetOldTTLs, s.slowLink)(head)
	}
}

// handoverTime is how long after a release the next in line may take to lead. It also
// reports whether the successor may need a request of its own, as it does if its vote is
// old or it knows a higher token.
func (s *sim) handoverTime() (d time.Duration, mayAsk bool) {
	d, mayAsk = 2*s.lag(), s.silent || s.renewFirst || s.voters || s.wildClocks
	if s.silent {
		d = s.longest
	} else if mayAsk {
		d *= 3 // it may have a poll to finish first
	}
	if s.voters {
		d += s.longest / 8 // and wait for a new vote
	}
	return d, mayAsk
}

// limitGaps ends the run after the given time, and fails it if there is no leader for
// longer than limit at a stretch.
func (s *sim) limitGaps(why string, limit, watchFor time.Duration) {
	end := s.now + watchFor
	var look func()
	look = func() {
		s.catchUp()
		noticed := s.now
		switch {
		case s.leader() == nil:
			s.after(limit, func() {
				if s.verdict.since < noticed {
					s.failf("no leader: none for more than %v %s", limit, why)
				}
				look()
			})
		case s.now >= end:
			s.over = true
		default:
			s.after(s.shortest/20, look)
		}
	}
	s.after(0, look)
}

// crashLeader checks that a crash costs one TTL.
func (s *sim) crashLeader(head *process) {
	claim, _ := s.handoverTime()
	if s.remote && !s.silent {
		claim += s.longest * 5 / 6 // the last renewal is seen only at the next poll
	}
	head.after(0, func() {
		head.logf("exits for good")
		s.kill(head)
		// A node that backs off waits a tenth longer, and the challengers are staggered.
		s.limitGaps("after a crash", head.self.TTL*23/20+20*time.Millisecond+claim+4*s.lag(), 0)
	})
}

// crashSuccessor checks that, on a store whose successor must write before it leads, a
// handover to a node that has just died costs much less than a TTL.
func (s *sim) crashSuccessor(head *process) {
	line := s.line(s.store.primary)
	if !s.renewFirst || s.silent || len(line) == 0 {
		s.handOver(head)
		return
	}
	next := s.procs[slices.IndexFunc(s.procs, func(p *process) bool { return p.self == line[0] })]
	claim, _ := s.handoverTime()
	next.after(0, func() {
		next.logf("exits for good")
		s.kill(next)
		head.after(0, func() {
			head.mustStepDown()
			head.call("Resign", func() error { return head.Resign(context.Background()) }, nil)
			s.limitGaps("after a handover to a dead node", next.self.TTL/4+20*time.Millisecond+claim+4*s.lag(), s.shortest/10)
		})
	})
}

// failEverywhere checks that a function which fails on every node costs no more than handovers.
func (s *sim) failEverywhere(*process) {
	for _, p := range s.procs {
		p.after(0, func() {
			p.logf("has its function fail from now on")
			close(p.failures)
		})
	}
	handover, _ := s.handoverTime()
	s.limitGaps("while every function fails", 2*handover+8*s.lag(), 3*s.longest)
}

// startAmongTheDead checks that a node which starts long after all others have crashed
// names none of them as leader, and leads once it has waited out the last one's TTL.
func (s *sim) startAmongTheDead(head *process) {
	for len(s.procs) > 0 {
		s.procs[0].logf("exits for good")
		s.kill(s.procs[0])
	}
	s.after(s.longest*11/10, func() {
		s.start(0)
		s.after(head.self.TTL/2, func() {
			s.catchUp()
			if named, ok := s.procs[0].Leader(); ok {
				s.failf("wrong leader: %s names %+v, who crashed before it started", s.procs[0].name, named)
			}
			claim, _ := s.handoverTime()
			s.limitGaps("after the TTL of a leader that crashed earlier", head.self.TTL*11/20+claim+4*s.lag(), 0)
		})
	})
}

// forgetOldTTLs checks that under a steady leader, every node forgets the TTLs of earlier ones.
func (s *sim) forgetOldTTLs(head *process) {
	s.after(2*s.longest, func() {
		s.catchUp()
		s.over = true
		for _, p := range s.procs {
			if got := p.Status().TTL; got != max(p.self.TTL, head.self.TTL) {
				s.failf("old TTL: after a loss of data %s would wait %v, which no lease can last", p.name, got)
			}
		}
	})
}

// slowLink checks that a leader keeps its term when a round trip takes a tenth of the TTL.
func (s *sim) slowLink(head *process) {
	if head.pollsRarely() {
		s.handOver(head)
		return
	}
	token := head.token
	s.latency = s.shortest / 20
	s.logf("", "the latency is now %v", s.latency)
	head.after(2*s.longest, func() {
		s.over = true
		if s.leader() != head || head.token != token {
			s.failf("needless change: %s lost its term on a slow link", head.name)
		}
	})
}

// mayRestore reports whether a loss of data must leave head its term. A placeholder with
// a higher token rightly ends it.
func (s *sim) mayRestore(head *process) bool {
	return !slices.ContainsFunc(s.procs, func(p *process) bool { return p.highestShown > head.token })
}

// loseData checks that a loss of data alone costs no change of leader.
func (s *sim) loseData(head *process) {
	if !s.mayRestore(head) {
		s.handOver(head)
		return
	}
	token := head.token
	if !s.restoreBackup(head) {
		head.flush()
	}
	head.after(s.longest, func() {
		if s.leader() != head || head.token != token {
			s.failf("needless change: %s did not restore its term", head.name)
		}
		s.handOver(head)
	})
}

// restoreBackup may bring back the record of an earlier term without a change of epoch.
// That is safe only because every node has seen the later token by now.
func (s *sim) restoreBackup(head *process) bool {
	srv := s.store.primary
	backups := slices.DeleteFunc(slices.Clone(srv.past), func(old stored) bool {
		return old.epoch != srv.epoch || old.Token >= head.token || old.State == leader.Lost
	})
	if len(backups) == 0 || s.chance(0.5) {
		return false
	}
	srv.data = oneOf(s, backups...)
	s.logf(srv.name, "goes back to %s, and does not show it", srv.data.Version)
	return true
}

// handOver ends the run with a Resign. Work that outlasts the lease must finish, and the
// best candidate must lead one round trip later. For some seeds the server changes its
// identity just before the release, which then takes a few round trips more.
func (s *sim) handOver(head *process) {
	lasts := min(head.drain*3/4, head.self.TTL*6/5)
	trip, mayAsk := s.handoverTime()
	if s.chance(0.2) && s.mayRestore(head) {
		s.after(max(lasts-time.Microsecond, 0), func() {
			s.logf(s.store.primary.name, "changes its identity")
			s.store.primary.epoch += "+"
		})
		trip, mayAsk = trip+10*s.lag(), true
	}
	backingOff := slices.ContainsFunc(s.procs, func(p *process) bool { return p.failed && p != head && !s.inLine(p) })
	var work *task
	head.after(0, func() { work = head.do(context.Background(), lasts) })
	head.after(0, func() {
		head.logf("calls Resign")
		head.mustStepDown()
		head.call("Resign", func() error { return head.Resign(context.Background()) }, func(err error) {
			if err != nil || lasts > 0 && work.cancelled {
				s.failf("no drain: on a healthy network, Resign on %s returned %v; its work was cancelled: %v", head.name, err, work.cancelled)
			}
		})
	})
	// The release may have to wait for a renewal that is under way.
	head.after(lasts+2*s.lag()+trip+time.Microsecond, func() {
		s.over = true
		next := s.leader()
		switch {
		case next == nil:
			s.failf("slow handover: nobody took over from %s in time", head.name)
		case backingOff, s.silent && s.renewFirst && slices.ContainsFunc(s.procs, (*process).pollsRarely):
			// A node that backs off is not in line, and one that polls rarely may be passed over.
		case next == head:
			s.failf("slow handover: %s leads again", head.name)
		case next.claimed == next.token && !mayAsk:
			s.failf("slow handover: %s made a request of its own before it led", next.name)
		case slices.ContainsFunc(s.procs, func(p *process) bool { return p != head && !p.observer && p.self.Priority > next.self.Priority }):
			s.failf("wrong successor: %s leads, and another has a higher priority", next.name)
		}
	})
}

func (s *sim) inLine(p *process) bool { return slices.Contains(s.line(s.store.primary), p.self) }

func (p *process) pollsRarely() bool { return p.interval > p.self.TTL/3 }
