package leader

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	remembered = 8       // how many requests a lease can still count from
	maxToken   = 1 << 62 // far enough from overflow
	maxLosses  = 3       // new placeholders in a row that a healthy store may answer with
)

var errKeepsLosing = errors.New("leader: the store keeps losing the election's record: check whether it evicts keys, or something deletes them")

// requests is the Elector's memory of what it has asked the store. Times are monotonic.
type requests struct {
	inFlight bool // there is never a second request under way
	seq      uint64
	recent   [remembered]struct {
		seq      uint64
		leaseEnd instant // of a lease that counts from this request
	}
	dueAt     time.Duration // of the next renewal or poll
	retryAt   time.Duration // after an error, nothing is sent before this
	idleUntil time.Duration // for a shard: see idles
	inLine    bool          // the store may have this node in line
	claim     claim         // the last one
	released  int64         // the last token that this node gave up

	err      error // of the last request
	answered bool  // some request has succeeded since the node knows whether it may stand
	losses   int   // replies in a row that held a new placeholder
}

// A claim asks for a new term in the place of one version of the record.
type claim struct {
	version string
	token   int64
	at      time.Duration // of the first try
}

// hurry makes the next request due at once.
func (r *requests) hurry() { r.dueAt, r.retryAt, r.idleUntil = 0, 0, 0 }

// An operation names a method of [Session].
type operation int

const (
	opRead operation = iota
	opSwap
	opRelease
)

// A request is one call of the store.
type request struct {
	Request
	op       operation
	token    int64    // for opSwap
	handover Handover // for opRelease
	version  string   // of the record in view when the request left
	sent     instant
}

func (r *request) do(ctx context.Context, s Session) (Snapshot, error) {
	switch r.op {
	case opSwap:
		return s.Swap(ctx, r.Request, r.version, r.token)
	case opRelease:
		return s.Release(ctx, r.Request, r.handover)
	}
	return s.Read(ctx, r.Request)
}

// requestTimeout leaves a leader time for a second try before its lease ends.
func (c *config) requestTimeout() time.Duration { return min(c.self.TTL/3, 5*time.Second) }

// send completes r and sends it. It does not wait for the reply.
func (e *Elector) send(now instant, r *request) {
	v, reqs := &e.view, &e.requests
	reqs.inFlight = true
	reqs.seq++
	reqs.dueAt = now.mono + e.renewInterval
	reqs.inLine = e.standing(now)
	slot := &reqs.recent[reqs.seq%remembered]
	slot.seq, slot.leaseEnd = reqs.seq, e.leaseFrom(now)

	r.version, r.sent = v.Version, now
	r.Request = Request{
		Seq:      reqs.seq,
		Standing: reqs.inLine,
		Leading:  e.term != nil && e.term.hasLease(now),
		Token:    max(v.tokenFloor, v.Token),
		TTL:      e.longestTTL(),
	}
	ctx, cancel := context.WithTimeout(context.Background(), e.requestTimeout())
	go func() {
		reply, err := r.do(ctx, e.session)
		cancel()
		e.update(func(now instant) { e.receive(now, r, reply, err) })
	}()
}

// receive takes in the result of a request.
func (e *Elector) receive(now instant, r *request, reply Snapshot, err error) {
	v, reqs := &e.view, &e.requests
	reqs.inFlight = false
	if err == nil {
		err = e.verify(r, reply)
	}
	if err == nil {
		e.noteAnswer()
		v.ahead, v.outranked = reply.Ahead, reply.Outranked
		e.learn(now, reply, v.Version == r.version)
		v.confirmedAt = r.sent.mono
		e.acceptLease(now)
		err = reqs.countLosses(r, reply)
	}
	e.stats.countRequest(now.mono-r.sent.mono, err)
	e.logOutage(err)
	reqs.err = err
	e.noteReply(now)

	// A claim can succeed and still give no lease, if it rests on an old vote.
	if err != nil || r.op == opSwap && e.term == nil && e.holds() && e.mayLead() {
		reqs.dueAt = 0
		reqs.retryAt = now.mono + min(e.renewInterval, e.self.TTL/20)
	}
	if now.mono >= v.leaderUntil {
		v.leader = Info{}
	}
	// An announcement may have begun a new term while the release of an old one was under way.
	if t := e.term; t != nil && r.op == opRelease && t.token == r.handover.Token {
		e.receiveRelease(now, t, reply, err)
	}
}

// receiveRelease ends t, unless its release met a placeholder and may be tried again.
func (e *Elector) receiveRelease(now instant, t *term, reply Snapshot, err error) {
	switch {
	case err != nil:
		err = fmt.Errorf("leader: releasing term %d: %w", t.token, err)
	case reply.State == Lost && reply.Once && t.hasLease(now) && !t.releaseRetried:
		// The release has certainly handed nothing over, so the lease is still this node's.
		t.releaseRetried = true
		return
	case reply.State == Lost && t.hasLease(now):
		err = fmt.Errorf("leader: term %d has ended, but the store lost its record, so the next leader may have to wait one TTL", t.token)
	case t.successor.Nonce != "" && reply.Nonce != t.successor.Nonce:
		err = fmt.Errorf("leader: term %d has ended, but %q was no longer there to take over", t.token, t.successor.ID)
	}
	e.dropTerm(now, err)
}

// countLosses returns an error when the store loses each placeholder before the next
// request. Nobody could then lead, and the holder would try to restore its term
// without a pause.
func (r *requests) countLosses(sent *request, reply Snapshot) error {
	if reply.State != Lost || reply.Version == sent.version {
		r.losses = 0
		return nil
	}
	r.losses++
	if r.losses > maxLosses {
		return errKeepsLosing
	}
	return nil
}

// verify returns why the reply to r cannot be used.
func (e *Elector) verify(r *request, reply Snapshot) error {
	switch {
	case r.op == opSwap && reply.Version == r.version && reply.State != Foreign,
		r.op == opRelease && reply.Token == r.handover.Token && reply.Nonce == e.self.Nonce:
		return errors.New("leader: the store ignored a change whose condition held")
	case e.unconfirmed(reply):
		return errors.New("leader: no vote has confirmed the primary since this node claimed its term")
	}
	return reply.check()
}

func (r Record) check() error {
	held := r.State == Held && r.Nonce != "" && r.Token > 0 && r.TTL >= minTTL
	if !held && r.State != Free && r.State != Lost && r.State != Foreign ||
		r.Version == "" || r.Token < 0 || r.Token > maxToken || r.TTL < 0 || r.TTL > maxTTL {
		return fmt.Errorf("leader: corrupt record (state %.20q, token %d, TTL %v): delete it, and the election recovers within one TTL",
			r.State, r.Token, r.TTL)
	}
	return nil
}
