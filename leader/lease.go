package leader

import "time"

// acceptLease begins or extends the term if the record gives this node a lease.
func (e *Elector) acceptLease(now instant) {
	end, ok := e.leaseEnd()
	if !ok {
		return
	}
	if e.steering != nil {
		end = earlier(end, e.course.leaseEnd)
	}
	if t := e.term; t != nil {
		if t.active() && end.mono > t.leaseEnd.Load().mono {
			t.leaseEnd.Store(&end)
		}
		return
	}
	// A lease that is nearly over is renewed first, so that the term is not cut short.
	if e.mayLead() && e.view.Token > e.tokenFloor() && now.add(2*e.margin()).before(end) {
		e.beginTerm(now, end)
		// The lease may count from an earlier request than the last one.
		leaseStart := end.mono - (e.self.TTL - e.margin())
		e.requests.dueAt = min(e.requests.dueAt, leaseStart+e.renewInterval)
	}
}

// leaseEnd returns the end of the lease that the record gives this node. It is the
// same whether the node took the record, renewed it or was handed it, and whether
// it learned so from the reply, an announcement or a later poll.
func (e *Elector) leaseEnd() (end instant, ok bool) {
	sent := e.requests.recent[e.view.Seq%remembered]
	if !e.holds() || e.view.Seq == 0 || sent.seq != e.view.Seq {
		return instant{}, false
	}
	if e.view.voted.IsZero() {
		return sent.leaseEnd, true
	}
	return earlier(sent.leaseEnd, e.leaseFrom(e.clock.at(e.view.voted))), true
}

// leaseFrom returns the end of a lease that counts from start.
func (e *Elector) leaseFrom(start instant) instant { return start.add(e.self.TTL - e.margin()) }

// margin covers the difference between two nodes' clock rates.
func (e *Elector) margin() time.Duration { return e.self.TTL / 20 }
