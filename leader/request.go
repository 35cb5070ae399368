package leader

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"
)

const (
	remembered = 8       // requests whose time of leaving is kept
	maxToken   = 1 << 62 // far enough from overflow
)

// calls is the Elector's memory of its requests. Times are monotonic.
type calls struct {
	busy   bool // a request is under way; there is never a second
	seq    uint64
	recent [remembered]struct {
		seq      uint64
		leaseEnd instant // of a lease that counts from this request
	}
	due      time.Duration // of the next renewal or poll
	retryAt  time.Duration // after an error, nothing is sent before this
	standing bool          // the store may have this node in line
	claim    claim         // the last one
	released int64         // the last token that this node gave up
	err      error         // of the last request
}

// A claim asks for a new term in the place of one version of the record.
type claim struct {
	version string
	token   int64
	at      time.Duration // of the first try
}

func (c *calls) hurry() { c.due, c.retryAt = 0, 0 }

// A call is one request to the store: a swap if token is set, a release if
// handover is, and otherwise a read.
type call struct {
	Request
	version  string // of the record in view when the call left
	token    int64
	handover Handover
}

// timeout leaves a leader time for a second try before its lease ends.
func (e *Elector) timeout() time.Duration { return min(e.self.TTL/3, 5*time.Second) }

// request sends c, and does not wait for the reply.
func (e *Elector) request(sent instant, c *call) {
	v, calls := &e.view, &e.calls
	calls.busy = true
	calls.seq++
	slot := &calls.recent[calls.seq%remembered]
	slot.seq, slot.leaseEnd = calls.seq, e.leaseFrom(sent)
	calls.due, calls.standing = sent.mono+e.interval, e.standing(sent)
	c.version, c.Request = v.Version, Request{
		Seq:      calls.seq,
		Standing: calls.standing,
		Leading:  e.term != nil && e.term.alive.Err() == nil,
		Token:    max(v.spent, v.Token),
		TTL:      v.longest,
	}
	ctx, cancel := context.WithTimeout(context.Background(), e.timeout())
	done := func(reply Snapshot, err error) {
		cancel()
		e.update(func(now instant) { e.receive(sent, now, c, reply, err) })
	}
	if s, ok := e.session.(sender); ok {
		s.Send(ctx, c.Request, c.version, c.token, c.handover, done)
	} else {
		go func() { done(c.await(ctx, e.session)) }()
	}
}

// A sender is a Session that needs no goroutine to wait for each reply, which with
// thousands of elections is most of their memory. Send makes the request that await
// would, does not block, and calls done once, from another goroutine.
type sender interface {
	Send(ctx context.Context, r Request, version string, token int64, h Handover, done func(Snapshot, error))
}

func (c *call) await(ctx context.Context, s Session) (Snapshot, error) {
	switch {
	case c.token != 0:
		return s.Swap(ctx, c.Request, c.version, c.token)
	case c.handover.Token != 0:
		return s.Release(ctx, c.Request, c.handover)
	}
	return s.Read(ctx, c.Request)
}

// receive takes in the result of a request.
func (e *Elector) receive(sent, now instant, c *call, s Snapshot, err error) {
	v, calls := &e.view, &e.calls
	if err == nil {
		err = e.verify(c, s)
	}
	calls.busy = false
	e.stats.countRequest(now.mono-sent.mono, err)
	e.noteOutage(err)
	if err == nil {
		v.ahead, v.outranked = s.Ahead, s.Outranked
		e.learn(now, s, v.Version == c.version)
		e.acceptLease(now)
	}
	// A claim can succeed and still give no lease, if it rests on an old vote.
	if err != nil || c.token != 0 && e.term == nil && e.holds() && e.standing(now) {
		calls.due, calls.retryAt = 0, now.mono+min(e.interval, e.self.TTL/20)
	}
	if now.mono >= v.leaderUntil {
		v.leader = Info{}
	}
	if t := e.term; t != nil && c.handover.Token == t.token {
		if err != nil {
			err = fmt.Errorf("leader: releasing term %d: %w", t.token, err)
		} else if t.heir.Nonce != "" && s.Nonce != t.heir.Nonce {
			err = fmt.Errorf("leader: term %d has ended, but %q was no longer there to take over", t.token, t.heir.ID)
		}
		e.dropTerm(err)
	}
}

// verify returns why the reply to c cannot be used.
func (e *Elector) verify(c *call, s Snapshot) error {
	switch {
	case c.token != 0 && s.Version == c.version && s.State != Foreign,
		c.handover.Token != 0 && s.Token == c.handover.Token && s.Nonce == e.self.Nonce:
		return errors.New("leader: the store ignored a change whose condition held")
	case e.unconfirmed(s):
		return errors.New("leader: no vote has confirmed the primary since this node claimed its term")
	}
	return s.check()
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

func (e *Elector) noteOutage(err error) {
	switch was := e.calls.err; {
	case err != nil && was == nil:
		e.log(slog.LevelWarn, "store is failing", slog.Any("error", err))
	case err == nil && was != nil:
		e.log(slog.LevelInfo, "store has recovered")
	}
	e.calls.err = err
}
