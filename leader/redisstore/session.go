package redisstore

import (
	"context"
	_ "embed"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tenure/tenure/leader"
)

//go:embed election.lua
var electionSource string

var electionScript = redis.NewScript(electionSource)

// An operation is what election.lua is asked to do.
type operation string

const (
	opRead    operation = "read"
	opSwap    operation = "swap"
	opRelease operation = "release"
	opInspect operation = "inspect"
	opSweep   operation = "sweep"
)

// An election is the names that one election has in Redis.
type election struct {
	store   *Store
	name    string
	keys    []string // the leader's ID, the record, the line, and its entries
	slot    int
	channel string // where its changes are announced
}

func (s *Store) election(name string) election {
	key := s.prefix + name
	tag := "{" + key + "}:"
	return election{
		store: s, name: name, slot: slotOf(key),
		keys:    []string{key, tag + "state", tag + "line", tag + "candidates"},
		channel: tag + strconv.Itoa(s.db), // channels, unlike keys, are common to all databases
	}
}

func (e *election) call(op operation, via route, args ...any) call {
	return call{script: electionScript, keys: e.keys, args: append([]any{string(op), via.epoch, e.store.unidentified, e.channel}, args...)}
}

// run runs an operation that needs no session.
func (e *election) run(ctx context.Context, op operation) *redis.Cmd {
	return e.store.runAt(ctx, e.slot, func(via route) call { return e.call(op, via) })
}

type session struct {
	election
	self     leader.Candidate
	listener leader.Listener

	scope      atomic.Pointer[string] // of the last reply; nil before the first
	pinned     atomic.Bool            // in the last reply
	nearHead   atomic.Bool            // it is near enough to the head of the line to watch for a crash
	otherEpoch atomic.Bool            // an announcement came from another epoch than the route's
	closed     atomic.Bool

	mu    sync.Mutex // held to change the route
	route atomic.Pointer[route]
}

// presence is a channel whose subscriber shows that this candidate is still connected.
func (s *session) presence() string { return s.channel + ":" + s.self.Nonce }

func (s *session) Read(ctx context.Context, r leader.Request) (leader.Snapshot, error) {
	return s.request(ctx, opRead, r, s.recentVote())
}

func (s *session) Swap(ctx context.Context, r leader.Request, version string, token int64) (leader.Snapshot, error) {
	since := s.recentVote()
	if !r.Leading {
		// A takeover needs a vote of its own. The record may have stood still only
		// because its holder has moved to a new primary and restored its term there.
		since = time.Now()
	}
	return s.request(ctx, opSwap, r, since, version, token)
}

// Release accepts a vote of any age, because the successor's lease rests on the successor's own.
func (s *session) Release(ctx context.Context, r leader.Request, h leader.Handover) (leader.Snapshot, error) {
	since := s.recentVote()
	if via := s.route.Load(); via.server != nil {
		since = via.asked
	}
	return s.request(ctx, opRelease, r, since, h.Token, h.Next, h.To)
}

func (s *session) Line(ctx context.Context) ([]leader.Candidate, error) {
	found, err := s.store.Inspect(ctx, s.name)
	if err == nil {
		err = found.Err
	}
	return found.Line, err
}

func (s *session) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed.Swap(true) {
		s.leave(s.route.Load())
	}
}

// recentVote returns the earliest vote that a poll or a renewal may rest on. That
// takes at most 5% off a lease, which leaves 10% after the longest renew interval.
func (s *session) recentVote() time.Time {
	if s.otherEpoch.Swap(false) {
		return time.Now()
	}
	return time.Now().Add(-min(s.self.TTL/20, 250*time.Millisecond))
}

// request runs op with its operands, on a vote that was asked no earlier than since.
func (s *session) request(ctx context.Context, op operation, r leader.Request, since time.Time, operands ...any) (leader.Snapshot, error) {
	l := lookup{slot: s.slot, since: since, timeout: replyTimeout(ctx)}
	if err := s.store.hooks.await(ctx); err != nil {
		return leader.Snapshot{}, err
	}
	var sends sendCounter
	reply, via := s.store.run(ctx, l, s.locate, func(via route) call {
		c := s.call(op, via, s.self.Nonce, r.Seq, s.self.ID, s.self.Address, s.self.TTL.Milliseconds(), s.self.Priority,
			via.subscriber.currentLiveness(), r.Standing, r.Leading, r.Token, r.TTL.Milliseconds())
		c.args = append(c.args, operands...)
		c.urgent = r.Leading || op != opRead
		if op == opRelease {
			c.sends = &sends
			c.args = append(c.args, c.sends)
		}
		return c
	})
	text, err := reply.Text()
	if err != nil {
		return leader.Snapshot{}, err
	}
	snap, err := parseReply(text)
	if err != nil {
		return leader.Snapshot{}, fmt.Errorf("redisstore: key %s: %w", s.keys[1], err)
	}
	snap.Voted, snap.Once = via.asked, sends.Load() == 1
	s.scope.Store(new(snap.scope))
	wasPinned := s.pinned.Swap(snap.pinned)
	if snap.pinned && !wasPinned {
		s.store.tasks.start(s.listAsPinned)
	}
	s.nearHead.Store(r.Standing && snap.Ahead < crashWatchers)
	via.subscriber.answeredBy(snap.server)
	via.crashes.follow(s, snap)
	return snap.Snapshot, nil
}

// announce passes on a change that the subscriber received, if it is a change of
// this very record: channels are shared by clients whose hooks give them different
// keys, and a Cluster relays the announcements of a replaced primary too.
func (s *session) announce(snap snapshot) {
	via, scope := s.route.Load(), s.scope.Load()
	switch {
	case s.store.hooks.refusal.Load() != nil:
		return
	case via.epoch != "" && snap.epoch != via.epoch:
		s.otherEpoch.Store(true)
	case scope != nil && snap.scope == *scope:
		snap.Voted = via.asked
		s.listener.Announce(snap.Snapshot)
		via.crashes.follow(s, snap)
		return
	}
	if snap.Nonce == s.self.Nonce {
		s.listener.Wake()
	}
}

// locate returns the session's route, after a new vote if its last one was asked
// too early for l. If the primary has changed, it moves the session's subscription.
func (s *session) locate(ctx context.Context, l lookup) (route, error) {
	old := s.route.Load()
	if s.store.quorum == nil || old.server != nil && !old.asked.Before(l.since) {
		return *old, nil
	}
	l.inUse = old.addr
	next, err := s.store.locate(ctx, l)
	if err != nil {
		return route{}, err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	old = s.route.Load()
	switch {
	case s.closed.Load():
		return route{}, errClosed
	case next.counted.Before(old.counted):
		return *old, nil // a session never goes back to an earlier epoch
	case next.server == old.server:
		s.route.Store(&next)
		return next, nil
	}
	// The record may name the liveness channel on the server that is left behind. In
	// a new epoch that does no harm, since nobody can win a vote for the old one.
	if next.epoch == old.epoch && old.subscriber.currentLiveness() != "" {
		s.listener.Cut()
	}
	s.route.Store(&next)
	s.leave(old)
	next.subscriber.add(s)
	return next, nil
}

func (s *session) leave(r *route) {
	if r.server != nil {
		r.subscriber.remove(s)
		r.crashes.follow(s, snapshot{})
	}
}
