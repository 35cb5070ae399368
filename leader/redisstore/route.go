package redisstore

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"
)

// A server is the store's connections to one primary. A session subscribes where
// its scripts run, because PUBSUB NUMSUB counts on that server alone.
type server struct {
	rdb        redis.UniversalClient
	batcher    *batcher
	subscriber *subscriber
	lookout    *lookout
	users      int // guarded by Store.mu
}

func (s *Store) newServer(rdb redis.UniversalClient) *server {
	b := &batcher{rdb: rdb, tasks: s.tasks, wake: make(chan struct{})}
	srv := &server{
		rdb: rdb, batcher: b,
		lookout:    &lookout{batcher: b, tasks: s.tasks, links: map[*session]string{}, watchers: map[string]map[*session]bool{}},
		subscriber: &subscriber{rdb: rdb, batcher: b, tasks: s.tasks, changed: make(chan struct{}, 1), sessions: map[string][]*session{}, dirty: map[string]bool{}},
	}
	if s.crashDetection {
		srv.subscriber.linkPrefix = "{" + s.prefix + "}:link:"
	}
	return srv
}

// hangUp warns the holders that use crash detection, and fails the requests under way.
func (srv *server) hangUp() {
	srv.subscriber.cut(srv.subscriber.currentLink())
	srv.batcher.abandon()
}

// acquire returns the server at addr, or nil if the store is closed.
func (s *Store) acquire(addr string) *server {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tasks.ctx.Err() != nil {
		return nil
	}
	if s.servers[addr] == nil {
		s.servers[addr] = s.newServer(s.dial(addr))
	}
	s.servers[addr].users++
	return s.servers[addr]
}

func (s *Store) release(addr string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if srv := s.servers[addr]; srv != nil {
		if srv.users--; srv.users == 0 {
			delete(s.servers, addr)
			s.tasks.discard(srv.rdb)
		}
	}
}

// A route is where a session's requests go. Without voters its vote is zero.
type route struct {
	vote
	*server
}

// current returns the session's route, if its vote was asked no earlier than since.
func (s *session) current(since time.Time) (*route, bool) {
	r := s.route.Load()
	return r, s.store.electorate == nil || r.server != nil && !r.asked.Before(since)
}

// locate returns the session's route, after a new vote if that is needed.
func (s *session) locate(ctx context.Context, since time.Time) (*route, error) {
	r, ok := s.current(since)
	if ok {
		return r, nil
	}
	v, err := s.store.electorate.vote(ctx, slotOf(s.keys[0]), since, r.addr)
	if err != nil {
		return nil, err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	old := s.route.Load()
	switch {
	case s.closed.Load():
		return nil, errClosed
	case v.counted.Before(old.counted):
		return old, nil // a session never goes back to an earlier reign
	case v.addr == old.addr:
		r = &route{v, old.server}
		s.route.Store(r)
		return r, nil
	}
	if r = (&route{v, s.store.acquire(v.addr)}); r.server == nil {
		return nil, errClosed
	}
	// The record may name the connection that is left behind. In a new reign that
	// does no harm, since nobody can win a vote to take it over in the old one.
	if v.reign == old.reign && old.subscriber.currentLink() != "" {
		s.listener.Cut()
	}
	s.route.Store(r)
	s.leave(old)
	r.subscriber.add(s)
	return r, nil
}

func (s *session) leave(r *route) {
	if r.server != nil {
		r.subscriber.remove(s)
		r.lookout.follow(s, snapshot{})
		s.store.release(r.addr)
	}
}
