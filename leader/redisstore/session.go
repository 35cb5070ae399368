package redisstore

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tenure/tenure/leader"
)

// headStart is the least time between a release and its announcement. Where the
// successor shares its cores with Redis or other nodes, that would hold it up.
const headStart = time.Millisecond

type session struct {
	store    *Store
	self     leader.Candidate
	listener leader.Listener
	keys     []string    // the leader's ID, the record, the line, and its entries
	channel  string      // where the election's changes are announced
	standing atomic.Bool // in its last request
	nextUp   atomic.Bool // near enough to the head of the line to watch for a crash
	doubt    atomic.Bool // an announcement came from another reign than the route's
	closed   atomic.Bool

	mu    sync.Mutex // held to change the route
	route atomic.Pointer[route]
}

// presence is the channel on which this candidate is handed a term. That it has a
// subscriber shows that the candidate is still connected.
func (s *session) presence() string { return s.channel + ":" + s.self.Nonce }

// recent returns the earliest vote that a poll or a renewal may rest on. It takes
// at most 5% off a lease, which leaves 10% after the longest renew interval.
func (s *session) recent() time.Time {
	if s.doubt.Swap(false) {
		return time.Now()
	}
	return time.Now().Add(-min(s.self.TTL/20, 250*time.Millisecond))
}

// Send is Read, Swap or Release without the wait. The elector uses it in their place.
func (s *session) Send(ctx context.Context, r leader.Request, version string, token int64, h leader.Handover, done func(leader.Snapshot, error)) {
	s.standing.Store(r.Standing)
	q := &request{Request: r, session: s, ctx: ctx, done: func(reply *redis.Cmd, via *route) { done(s.receive(reply, via)) }}
	switch {
	case h.Token != 0:
		q.release(h)
	case token == 0:
		q.op, q.since = "read", s.recent()
	case r.Leading:
		q.op, q.expected, q.token, q.since = "swap", version, token, s.recent()
	default:
		// A takeover needs a vote of its own. The record may have stood still only
		// because its holder has moved to a new primary and restored its term there.
		q.op, q.expected, q.token, q.since = "swap", version, token, time.Now()
	}
	q.start()
}

// release makes q do only what the successor waits for, and tell it alone. A second
// request tells the others, and puts the caller in line. Neither waits for a vote:
// the successor's lease rests on the successor's own.
func (q *request) release(h leader.Handover) {
	s, done, quietUntil := q.session, q.done, time.Now().Add(headStart)
	q.op, q.expected, q.token, q.heir, q.since = "release", strconv.FormatInt(h.Token, 10), h.Next, h.To, s.lastVote()
	q.brief = h.To == "" && s.store.electorate == nil && !s.store.unidentified
	q.done = func(reply *redis.Cmd, via *route) {
		if reply.Err() != nil {
			done(reply, via)
			return
		}
		second := &request{Request: q.Request, session: s, ctx: q.ctx, op: "announce", since: s.lastVote(),
			done: func(*redis.Cmd, *route) { done(reply, via) }} // if it fails, polling does both
		if wait := time.Until(quietUntil); wait > 0 {
			time.AfterFunc(wait, second.start)
		} else {
			second.start()
		}
	}
}

func (s *session) Read(ctx context.Context, r leader.Request) (leader.Snapshot, error) {
	return s.await(ctx, r, "", 0, leader.Handover{})
}

func (s *session) Swap(ctx context.Context, r leader.Request, version string, token int64) (leader.Snapshot, error) {
	return s.await(ctx, r, version, token, leader.Handover{})
}

func (s *session) Release(ctx context.Context, r leader.Request, h leader.Handover) (leader.Snapshot, error) {
	return s.await(ctx, r, "", 0, h)
}

func (s *session) await(ctx context.Context, r leader.Request, version string, token int64, h leader.Handover) (snap leader.Snapshot, err error) {
	done := make(chan struct{})
	s.Send(ctx, r, version, token, h, func(reply leader.Snapshot, failure error) {
		snap, err = reply, failure
		close(done)
	})
	<-done
	return snap, err
}

func (s *session) lastVote() time.Time {
	if r := s.route.Load(); r.server != nil {
		return r.asked
	}
	return s.recent()
}

func (s *session) receive(reply *redis.Cmd, via *route) (leader.Snapshot, error) {
	text, err := reply.Text()
	if err != nil {
		return leader.Snapshot{}, fmt.Errorf("redisstore: %w", err)
	}
	snap, err := parseReply(text)
	if err != nil {
		return leader.Snapshot{}, fmt.Errorf("redisstore: key %s: %w", s.keys[1], err)
	}
	snap.Voted = via.asked
	via.subscriber.answeredBy(snap.server)
	s.nextUp.Store(s.standing.Load() && snap.Ahead < lookouts)
	via.lookout.follow(s, snap)
	return snap.Snapshot, nil
}

// announce passes on a change that the subscriber received, if it was made in the
// reign that the session's vote names. A Cluster relays those of all its nodes.
func (s *session) announce(snap snapshot) {
	r := s.route.Load()
	if r.reign != "" && snap.reign != r.reign {
		s.doubt.Store(true)
		if snap.Nonce == s.self.Nonce {
			s.listener.Wake()
		}
		return
	}
	snap.Voted = r.asked
	s.listener.Announce(snap.Snapshot)
	r.lookout.follow(s, snap)
}

func (s *session) Line(ctx context.Context) ([]leader.Candidate, error) {
	reply := make(chan *redis.Cmd, 1)
	(&request{session: s, ctx: ctx, op: "line", since: s.lastVote(), done: func(c *redis.Cmd, _ *route) { reply <- c }}).start()
	texts, err := (<-reply).StringSlice()
	if err != nil {
		return nil, fmt.Errorf("redisstore: %w", err)
	}
	line := make([]leader.Candidate, len(texts))
	for i, text := range texts {
		if line[i], err = parseCandidate(text); err != nil {
			return nil, fmt.Errorf("redisstore: key %s: %w", s.keys[3], err)
		}
	}
	return line, nil
}

func (s *session) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed.Swap(true) {
		s.leave(s.route.Load())
	}
}
