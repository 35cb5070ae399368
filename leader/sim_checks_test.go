package leader_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/tenure/tenure/leader"
)

// A verdict is what the checks remember of the election.
type verdict struct {
	last  *process      // whose term began last
	since time.Duration // when
	floor int64         // the next term's token must be higher
}

// A dossier is what the checks remember of a process. None of it is taken from
// the Elector's own state, which a bug could make agree with itself.
type dossier struct {
	token       int64 // of its last term
	steppedDown int64 // the last term that it was told to end
	ended       int64 // the last term that it was seen not to lead
	claimed     int64 // the last term that it asked for

	lore          lore
	ownTTL        time.Duration // zero for an observer
	ttlShownAt    time.Duration // when it last heard of a TTL as long as that of its lore
	highestShown  int64
	announcements int

	leaseUntil      time.Duration // no lease of its own lasts longer
	timersLateUntil time.Duration

	paceSince time.Duration
	pace      int
}

// Safety, checked after every event

func (s *sim) check(p *process) {
	if !p.dead && !p.paused() {
		s.checkTasks(p)
	}
	if s.nosy {
		s.leader()
	}
}

// leader asks every process that runs whether it leads, and returns the one that does.
func (s *sim) leader() (head *process) {
	for _, p := range s.procs {
		if p.paused() {
			continue
		}
		leads := p.IsLeader()
		if !leads && p.ended != p.token {
			p.logf("no longer leads")
			p.ended = p.token
			s.settle() // asking may have ended the term
			s.checkTasks(p)
		}
		switch {
		case !leads:
		case p != s.verdict.last:
			s.failf("two leaders: %s leads after the term of %s began", p.name, s.verdict.last.name)
		case p.token == p.ended:
			s.failf("revived term: %s leads term %s again", p.name, shortToken(p.token))
		case p.token == p.steppedDown:
			s.failf("no step down: %s still leads term %s", p.name, shortToken(p.token))
		default:
			head = p
		}
	}
	return head
}

// admitted checks work as it begins. The loop of WhileLeader marks a new term.
func (s *sim) admitted(p *process, t *task) {
	v := &s.verdict
	if !t.loop {
		p.logf("begins %v", t)
		if t.token != p.token || p != v.last {
			s.failf("two leaders: %s began %v after the term of %s began", p.name, t, v.last.name)
		} else if !t.nested && (t.token == p.steppedDown || t.token == p.ended) {
			s.failf("no step down: %s admitted new %v", p.name, t)
		}
		return
	}

	p.logf("LEADS term %s", shortToken(t.token))
	s.tally.terms++
	switch {
	case p.observer || p.stopping || p.withdrawn:
		s.failf("unwanted term: %s leads, and is an observer or was stopped or paused", p.name)
	case len(p.tasks) > 1:
		s.failf("overlapping work: %s began a term before %v had returned", p.name, p.tasks[0])
	}
	floor := v.floor
	p.token, v.last, v.since, v.floor = t.token, p, s.now, t.token
	p.lore = p.lore.with(lore{token: t.token})
	var uncancelled *process
	for _, q := range s.procs {
		if q != p && s.now >= q.timersLateUntil && slices.ContainsFunc(q.tasks, func(t *task) bool { return !isClosed(t.done) }) {
			uncancelled = q
		}
	}
	s.leader()
	if uncancelled != nil {
		s.failf("overlapping work: %s leads, and the work of %s was not cancelled", p.name, uncancelled.name)
	}
	if t.token <= floor {
		s.failf("falling token: %s leads term %s after term %s", p.name, shortToken(t.token), shortToken(floor))
	}
}

// checkTasks looks at the contexts of p's work, and has cancelled work return in its own time.
func (s *sim) checkTasks(p *process) {
	for _, t := range p.tasks {
		if p != s.verdict.last && !t.cancelled {
			if t.ctx.Err() == nil {
				s.failf("two leaders: %v on %s has a live context after the term of %s began", t, p.name, s.verdict.last.name)
			}
			s.settle()
		}
		if t.cancelled || !isClosed(t.done) {
			if t.loop && !t.cancelled && t.token == p.steppedDown {
				s.failf("no step down: %v on %s was not cancelled", t, p.name)
			}
			continue
		}
		t.cancelled = true
		cause := context.Cause(t.ctx)
		if t.nested { // it also ends with the outer work, and either cause may come first
			cause = errors.New("nested")
		}
		p.logf("%v is cancelled: %v", t, cause)
		switch {
		case t.nested:
		case !errors.Is(cause, leader.ErrLeadershipLost):
			s.failf("wrong error: %v on %s was cancelled with %v", t, p.name, cause)
		case !t.loop && strings.HasSuffix(cause.Error(), string(leader.ReasonResigned)):
			s.failf("no drain: Resign cancelled %v on %s", t, p.name)
		}
		p.endTask(t, oneOf(s, 0, 0, s.spell()), nil)
	}
}

// mustStepDown notes that p was told to end its term, and checks the drain timeout.
func (p *process) mustStepDown() {
	token, began := p.token, p.s.now
	p.steppedDown = token
	p.after(p.drain*21/20+time.Microsecond, func() {
		for _, t := range p.tasks {
			if t.token == token && !isClosed(t.done) && p.pausedUntil+wakingUp < began {
				p.s.failf("no step down: %v on %s has outlasted the drain timeout", t, p.name)
			}
		}
	})
}

func (s *sim) checkRequest(r *request) {
	if p := r.p; r.op == "release" && len(p.tasks) > 0 {
		s.failf("early release: %s released before %v had returned", p.name, p.tasks[0])
	}
	if r.op != "line" && r.TTL < r.lore.ttl {
		s.failf("forgotten TTL: %s would wait %v after a loss, and has lately been shown a TTL of %v", r.p.name, r.TTL, r.lore.ttl)
	}
	if r.op == "swap" && !r.Leading {
		r.p.claimed = r.token
	}
	s.checkPace(r.p)
}

// checkPace counts a request or a timer. Retries make about 20 of each in a TTL.
func (s *sim) checkPace(p *process) {
	if s.now-p.paceSince > p.self.TTL/2 {
		p.paceSince, p.pace = s.now, 0
	}
	if p.pace++; p.pace > 80 {
		s.failf("busy loop: %s made %d requests and timers in %v", p.name, p.pace, s.now-p.paceSince)
	}
}

// The assumptions about a node that had not seen the term when data was lost

// lore is the longest TTL and the highest token that somebody has surely been shown.
type lore struct {
	ttl   time.Duration
	token int64
}

func (l lore) with(m lore) lore { return lore{max(l.ttl, m.ttl), max(l.token, m.token)} }

// hears notes a record that p is shown. It may ignore one that could be out of
// date, and a term of its own that it never leads. It may forget a TTL long after
// the last record that had it.
func (p *process) hears(data stored, latest bool) {
	if data.Nonce != p.self.Nonce && (latest || data.Token > p.highestShown) {
		if data.lore.ttl >= p.lore.ttl {
			p.ttlShownAt = p.s.now
		}
		p.lore = p.lore.with(data.lore)
	}
	if data.State == leader.Held && p.s.now-p.ttlShownAt > p.lore.ttl*7/5 {
		p.lore.ttl = p.ownTTL
	}
	p.highestShown = max(p.highestShown, data.Token)
}

func (p *process) mayLead() { p.leaseUntil = p.s.now + p.self.TTL }

// assumable keeps the assumption about TTLs. It is false for a claim on a
// placeholder by a node that cannot know how long to wait, and the network then
// happens to lose that claim.
func (s *sim) assumable(r *request, srv *server) bool {
	if r.op != "swap" || r.Leading || srv.data.State != leader.Lost || r.version != srv.data.Version {
		return true
	}
	return !slices.ContainsFunc(s.procs, func(q *process) bool { return s.now < q.leaseUntil && r.lore.ttl < q.self.TTL })
}

// checkSwap keeps the assumption about wall clocks: where they are far apart, a
// node that takes a placeholder cannot know of a token that it was never shown.
func (s *sim) checkSwap(r *request, old leader.Record) {
	if s.wildClocks && old.State == leader.Lost && !r.Leading && r.lore.token < s.verdict.floor {
		s.logf("", "%s could not know the last token, so the next may be lower", r.p.name)
		s.verdict.floor = 0
	}
}
