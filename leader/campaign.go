package leader

import "time"

// advance draws the consequences of the view and the time. Every event ends here:
// a call from the user, a reply, an announcement, the alarm. So an Elector needs no
// goroutine of its own.
func (e *Elector) advance(now instant) {
	if e.session == nil || e.status.Role == RoleStopped {
		return
	}
	e.checkTerm(now)
	e.acceptLease(now)
	e.publish(now)
	wait := never
	if !e.calls.busy {
		var c *call
		if c, wait = e.plan(now); c != nil {
			e.request(now, c)
			wait = never
		} else if e.finished() {
			e.finish(now)
			return
		}
	}
	if e.term != nil {
		wait = min(wait, e.term.nextCheck(now))
	}
	e.alarm.Reset(wait)
}

// plan returns the request to send now, or else how long to wait.
func (e *Elector) plan(now instant) (*call, time.Duration) {
	v := &e.view
	if t := e.term; t != nil && t.idle() {
		t.abort(now, e.status.Reason)
		if t.graceful {
			return e.release(now, t.token, t.heir.Nonce), 0
		}
		e.dropTerm(nil)
	}
	t, standing := e.term, e.standing(now)
	switch {
	case e.finished():
		return nil, 0
	case now.mono < e.calls.retryAt:
		return nil, e.calls.retryAt - now.mono
	case t != nil && t.alive.Err() == nil:
		// The lease is valid, so the record in view is this term's or a placeholder.
		if v.State == Lost || now.mono >= e.calls.due {
			return &call{token: t.token}, 0
		}
		return nil, e.calls.due - now.mono
	case t == nil && e.holds() && (!standing || v.Token == e.calls.released):
		return e.release(now, v.Token, ""), 0
	case standing && now.mono >= e.claimAt():
		if e.holds() && v.Token > v.spent {
			return &call{token: v.Token}, 0
		}
		if e.calls.claim.version != v.Version {
			e.calls.claim = claim{v.Version, e.nextToken(now), now.mono}
		}
		return &call{token: e.calls.claim.token}, 0
	}

	next := e.calls.due
	if now.mono >= next || standing != e.calls.standing {
		return &call{}, 0
	}
	if v.leader != (Info{}) {
		// Ask once more before telling anybody that the leader is gone.
		if next = min(next, v.leaderUntil); now.mono >= next {
			return &call{}, 0
		}
	}
	if standing {
		next = min(next, e.claimAt())
	} else if e.restAt > now.mono {
		next = min(next, e.restAt)
	}
	return nil, next - now.mono
}

func (e *Elector) release(now instant, token int64, to string) *call {
	e.calls.released, e.view.spent = token, max(e.view.spent, token)
	if !e.view.voted.IsZero() {
		// The server may have been replaced since, and the new one's tokens must be higher.
		now = earlier(now, e.clock.at(e.view.voted))
	}
	return &call{handover: Handover{Token: token, Next: e.nextToken(now), To: to}}
}

// finished reports whether a stopping Elector has done all that it can.
func (e *Elector) finished() bool {
	if t := e.term; t != nil {
		return e.stopping && t.err != nil
	}
	return e.stopping && (e.calls.err != nil || !e.calls.standing && !e.holds())
}

func (e *Elector) finish(now instant) {
	if t := e.term; t != nil {
		e.stopErr, e.term = t.err, nil
	}
	e.status.Reason, e.status.Last = ReasonStopped, e.view.leader
	e.announce(RoleStopped, Info{}, now)
	if e.session == nil {
		close(e.done)
		return
	}
	e.alarm.Stop()
	e.inOrder(func() {
		e.session.Close()
		close(e.done)
	})
}
