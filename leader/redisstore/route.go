package redisstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"syscall"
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

type patienceKey struct{}

// withPatience notes how long the owner of ctx is prepared to wait in all. A connection
// is judged by that, and not by the time that happens to be left after a vote.
func withPatience(ctx context.Context) context.Context {
	return context.WithValue(ctx, patienceKey{}, patience(ctx))
}

// patience returns how long a reply may take before its connection counts as silent.
func patience(ctx context.Context) time.Duration {
	if d, ok := ctx.Value(patienceKey{}).(time.Duration); ok {
		return d
	}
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

// A route is where a request goes. Without voters its vote is zero.
type route struct {
	vote
	*server
}

// locate returns the route to the primary of slot, by a vote that was asked no
// earlier than since. If the primary has several addresses, it prefers inUse.
func (s *Store) locate(ctx context.Context, slot int, since time.Time, inUse string) (route, error) {
	if s.quorum == nil {
		return route{server: s.single}, nil
	}
	v, err := s.quorum.vote(ctx, slot, since, inUse)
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
	locate := func(ctx context.Context, since time.Time) (route, error) { return s.locate(ctx, slot, since, "") }
	reply, _ := s.run(ctx, time.Now().Add(-looseVoteAge), locate, makeCall)
	return reply
}

// run runs a call where locate says. While the role of primary or the slot is on
// the move, it pauses and tries again with a new vote. It does not follow ASK,
// because no majority names the importing node yet.
func (s *Store) run(ctx context.Context, since time.Time, locate func(context.Context, time.Time) (route, error), makeCall func(route) call) (*redis.Cmd, route) {
	ctx = withPatience(ctx)
	var failure error
	for pause := askGap; ; pause = min(2*pause, askAgain) {
		r, err := locate(ctx, since)
		if err == nil {
			reply := r.batcher.run(ctx, makeCall(r))
			if err = reply.Err(); err == nil {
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
		since = time.Now()
		if s.quorum == nil || !transient(err) || !basics.Sleep(ctx, pause) {
			return redis.NewCmdResult(nil, s.explain(failure)), r
		}
	}
}

// transient reports whether err may end with a newer vote, or in a moment.
func transient(err error) bool {
	if !answered(err) {
		return !errors.Is(err, errClosed)
	}
	return slices.ContainsFunc([]string{"NOTVOTED", "READONLY", "MOVED", "ASK", "TRYAGAIN", "CLUSTERDOWN", "LOADING"},
		func(code string) bool { return redis.HasErrorPrefix(err, code) })
}

// explain wraps err, and names the likely fix if a wrong kind of URL or client can cause it.
func (s *Store) explain(err error) error {
	var hint string
	op, isNetwork := errors.AsType[*net.OpError](err)
	switch {
	case s.quorum == nil && redis.HasErrorPrefix(err, "MOVED"):
		hint = " (this server is a node of a Cluster: use redis+cluster:// or a redis.ClusterClient)"
	case s.quorum == nil && redis.HasErrorPrefix(err, "unknown command"):
		hint = " (if this server is a Sentinel, use redis+sentinel:// or WithSentinels)"
	case s.reached.Load(), answered(err), errors.Is(err, errClosed), errors.Is(err, context.Canceled), isNetwork && op.Op == "dial":
		// TLS is not the cause.
	case s.usesTLS:
		hint = " (no TLS connection has worked yet: if the server has no TLS, use redis:// and not rediss://, or leave out TLSConfig)"
	case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET):
		hint = " (if the server requires TLS, use rediss:// or a TLSConfig)"
	}
	return fmt.Errorf("redisstore: %w%s", err, hint)
}
