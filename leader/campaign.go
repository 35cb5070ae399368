package leader

import (
	"math/bits"
	"time"
)

// stagger spaces out the challengers for a dead leader's term.
const stagger = 5 * time.Millisecond

// advance draws the consequences of the view and the time. Every event ends here: a
// call from the user, a reply, an announcement or the timer. So an Elector needs no
// goroutine of its own.
func (e *Elector) advance(now instant) {
	if e.session == nil || e.status.Role == RoleStopped {
		return
	}
	e.checkTerm(now)
	orderWait := e.followOrder(now)
	e.acceptLease(now)
	e.publish(now)
	e.report()
	wait := never
	if !e.requests.inFlight {
		if t := e.term; t != nil && t.drained() && !t.graceful {
			e.dropTerm(now, nil)
		}
		var next *request
		if next, wait = e.plan(now); next != nil {
			e.send(now, next)
		} else if withdrawn, err := e.withdrawn(); withdrawn {
			e.answerPauses(err)
			if e.stopping {
				e.finish(now)
				return
			}
		}
	}
	if e.term != nil {
		wait = min(wait, e.term.nextCheck(now))
	}
	e.timer.Reset(min(wait, orderWait))
}

// plan returns the request to send now, if any, and how soon to plan again.
func (e *Elector) plan(now instant) (*request, time.Duration) {
	v, t := &e.view, e.term
	withdrawn, _ := e.withdrawn()
	switch {
	case t != nil && t.graceful && t.drained():
		if v.State == Lost && t.hasLease(now) && e.requests.err == nil {
			// A placeholder cannot be released, so the term is restored first.
			return &request{op: opSwap, token: t.token}, never
		}
		return e.release(now, t.token, t.successor.Nonce), never
	case e.stopping && withdrawn, e.cordon == cordonUnknown:
		return nil, never
	case e.idles(now):
		return nil, e.requests.idleUntil - now.mono
	case now.mono < e.requests.retryAt:
		return nil, e.requests.retryAt - now.mono
	case t != nil && t.active():
		// The lease is valid, so the record in view is this term's or a placeholder.
		if v.State == Lost || now.mono >= e.requests.dueAt {
			return &request{op: opSwap, token: t.token}, never
		}
		return nil, e.requests.dueAt - now.mono
	case t == nil && e.holds() && (!e.mayLead() || v.Token == e.requests.released):
		// The record names this node for a term that it cannot use.
		return e.release(now, v.Token, ""), never
	case e.mayLead() && now.mono >= e.claimAt(now):
		return e.claim(now), never
	}
	return e.planPoll(now)
}

// planPoll is plan for a node that has nothing to change.
func (e *Elector) planPoll(now instant) (*request, time.Duration) {
	next := e.requests.dueAt
	if e.view.leader != (Info{}) {
		// Ask once more before telling anybody that the leader is gone.
		next = min(e.pollAt(), e.view.leaderUntil)
	}
	if now.mono >= next || e.standing(now) != e.requests.inLine {
		return &request{op: opRead}, never
	}
	if e.mayLead() {
		next = min(next, e.claimAt(now))
	}
	if e.backoffUntil > now.mono {
		next = min(next, e.backoffUntil)
	}
	return nil, next - now.mono
}

// mayLead reports whether this node could begin a term.
func (e *Elector) mayLead() bool {
	keptOut := e.observe || e.stopping || e.paused || e.cordon != cordonNone || e.course.keptOut
	return !keptOut && (e.term == nil || e.term.drained())
}

// standing reports whether this node asks for a place in line. One that backs off after
// failed work does not, but it still claims a term that nobody else takes.
func (e *Elector) standing(now instant) bool { return e.mayLead() && now.mono >= e.backoffUntil }

// withdrawn reports whether this node has left both the record and the line, or else
// has failed to, and then why.
func (e *Elector) withdrawn() (bool, error) {
	switch {
	case e.term != nil:
		return e.term.err != nil, e.term.err
	case e.requests.err != nil && !e.requests.inLine:
		return true, e.requests.err
	}
	return !e.requests.inLine && !e.holds(), nil
}

// claimAt returns when this node may try to take the record.
func (e *Elector) claimAt(now instant) time.Duration {
	v := &e.view
	switch {
	case v.State == Free && !e.standing(now) && v.previous.token == e.requests.released:
		return v.since + e.noticeTime(e.self.TTL) // it yielded the term, so others get the first try
	case v.State == Free || e.holds():
		return v.since
	case v.State != Held && v.State != Lost:
		return never
	}
	at := v.expiresAt + stagger*time.Duration(bits.Len(uint(v.ahead)))
	switch {
	case v.State == Held && v.Seq == 0:
		// The holder was the best candidate, so it may be the very one that outranks this node.
		return at
	case v.outranked:
		// This is long enough for the better candidate to have seen this version by polling.
		return at + v.TTL/2
	case !e.standing(now):
		return at + v.TTL/10
	}
	return at
}

// claim returns the request that asks for a new term, or takes up one that was handed over.
func (e *Elector) claim(now instant) *request {
	v := &e.view
	if e.holds() && v.Token > e.tokenFloor() {
		return &request{op: opSwap, token: v.Token}
	}
	// A second try keeps the token, so that a win whose reply was lost is recognised.
	if e.requests.claim.version != v.Version || e.requests.claim.token <= e.course.TokenFloor {
		e.requests.claim = claim{version: v.Version, token: e.nextToken(now), at: now.mono}
	}
	return &request{op: opSwap, token: e.requests.claim.token}
}

// release returns the request that passes a term on.
func (e *Elector) release(now instant, token int64, successor string) *request {
	e.requests.released = token
	e.view.tokenFloor = max(e.view.tokenFloor, token)
	if !e.view.voted.IsZero() {
		// The server may have been replaced since the vote, and its replacement's tokens must be higher.
		now = earlier(now, e.clock.at(e.view.voted))
	}
	return &request{op: opRelease, handover: Handover{Token: token, Next: e.nextToken(now), To: successor}}
}

// tokenFloor returns what the token of this node's next term must be above.
func (e *Elector) tokenFloor() int64 { return max(e.view.tokenFloor, e.course.TokenFloor) }

// nextToken is at least the time, which carries tokens over a total loss of data.
func (e *Elector) nextToken(now instant) int64 {
	return max(e.tokenFloor()+1, e.view.Token+1, now.wall.Microseconds())
}
