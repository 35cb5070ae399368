package redisstore

import (
	"context"
	"io"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tenure/tenure/internal/basics"
)

const (
	// ioTimeout bounds each read and write on a client that would wait much longer.
	ioTimeout = 5 * time.Second
	// A call that no lease depends on accepts a vote that is this old.
	looseVoteAge = 2 * time.Second
)

// replyTimeout returns how long a reply may take before its connection counts as silent.
func replyTimeout(ctx context.Context) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return min(max(time.Until(deadline), time.Second/3), ioTimeout)
	}
	return ioTimeout
}

// A server is the store's connections to one primary. A session subscribes where
// its scripts run, because PUBSUB NUMSUB counts on that server alone.
type server struct {
	rdb        io.Closer
	batcher    *batcher
	subscriber *subscriber
	crashes    *crashWatcher
	located    time.Time // when a vote last led here; guarded by Store.mu
}

func (s *Store) newServer(rdb plainClient) *server {
	// WithTimeout copies the hooks, so it waits until the application has added them.
	client := sync.OnceValue(func() plainClient {
		o := rdb.Options()
		if min(o.ReadTimeout, o.WriteTimeout) <= 0 || max(o.ReadTimeout, o.WriteTimeout) > 2*ioTimeout {
			return rdb.WithTimeout(ioTimeout)
		}
		return rdb
	})
	b := &batcher{client: client, tasks: s.tasks, urgent: lane{limit: urgentPipelines}, normal: lane{limit: normalPipelines}}
	srv := &server{
		rdb: rdb, batcher: b,
		crashes:    &crashWatcher{batcher: b, tasks: s.tasks, channels: map[*session]string{}, watchers: map[string]map[*session]bool{}},
		subscriber: &subscriber{client: client, tasks: s.tasks, changed: make(chan struct{}, 1), sessions: map[string][]*session{}, dirty: map[string]bool{}},
	}
	if s.crashDetection {
		srv.subscriber.livenessPrefix = "{" + s.prefix + "}:link:"
	}
	return srv
}

// A route is where a request goes. Without voters its vote has no epoch and no time.
type route struct {
	vote
	*server
}

// A lookup asks for the primary of a slot.
type lookup struct {
	slot  int
	since time.Time // no question of the vote may have left before this
	inUse string    // the address to prefer, if the primary has several
	// timeout judges each connection on the way. It is the caller's whole timeout,
	// and not what happens to be left of it after a vote.
	timeout time.Duration
}

// looseLookup is for a call that no lease depends on.
func looseLookup(ctx context.Context, slot int) lookup {
	return lookup{slot: slot, since: time.Now().Add(-looseVoteAge), timeout: replyTimeout(ctx)}
}

func (s *Store) locate(ctx context.Context, l lookup) (route, error) {
	if s.quorum == nil {
		return route{vote{lastSlot: slots - 1}, s.single}, nil
	}
	v, err := s.quorum.vote(ctx, l)
	if err != nil {
		return route{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tasks.ctx.Err() != nil {
		return route{}, errClosed
	}
	if s.servers[v.addr] == nil {
		s.servers[v.addr] = s.newServer(s.dial(v.addr))
	}
	s.servers[v.addr].located = time.Now()
	for addr, srv := range s.servers {
		if time.Since(srv.located) > forgetTime && srv.subscriber.idle() {
			delete(s.servers, addr)
			s.tasks.discard(srv.rdb)
		}
	}
	return route{v, s.servers[v.addr]}, nil
}

// runAt runs a call on the primary of slot, outside any session.
func (s *Store) runAt(ctx context.Context, slot int, makeCall func(route) call) *redis.Cmd {
	reply, _ := s.run(ctx, looseLookup(ctx, slot), s.locate, makeCall)
	return reply
}

// run runs a call where locate says. While the role of primary or the slot is on
// the move, it pauses and tries again with a new vote. It does not follow ASK,
// because no majority names the importing node yet.
func (s *Store) run(ctx context.Context, l lookup, locate func(context.Context, lookup) (route, error), makeCall func(route) call) (*redis.Cmd, route) {
	var failure error
	for pause := askGap; ; pause = min(2*pause, askAgain) {
		r, err := locate(ctx, l)
		if err == nil {
			reply := r.batcher.run(ctx, makeCall(r), l.timeout)
			err = reply.Err()
			if err == nil {
				s.reached.Store(true)
				return reply, r
			}
		}
		if failure == nil || ctx.Err() == nil { // an earlier error says more than a timeout
			failure = err
		}
		if s.sentinels != nil && redis.HasErrorPrefix(err, "NOTVOTED") {
			s.sentinels.suspectRestart()
		}
		l.since = time.Now()
		if s.quorum == nil || !transient(err) || !basics.Sleep(ctx, pause) {
			return redis.NewCmdResult(nil, s.explain(failure)), r
		}
	}
}
