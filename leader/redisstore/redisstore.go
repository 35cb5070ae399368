// Package redisstore keeps elections in Redis: one server, Sentinel or Cluster.
//
// The promise of package leader holds when Redis restarts, is flushed or evicts
// keys: each record names the server that wrote it, and one that is missing or
// comes from another server is not free until a TTL has passed. For that the user
// needs the INFO command. Channels are optional; without them a handover takes up
// to one renew interval.
//
// Under Sentinel and Cluster it also holds while two servers take writes: a lease
// counts only from when most Sentinels, or most nodes, last named its server as
// primary. While there is no such majority, nobody leads. Behind a proxy or a
// managed endpoint there is nobody to ask, and the promise rests on one primary
// taking writes at a time. docs/redis.md has the details.
package redisstore

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"unicode"

	"github.com/redis/go-redis/v9"

	"github.com/tenure/tenure/internal/basics"
	"github.com/tenure/tenure/leader"
)

// An Option configures a [Store].
type Option func(*config)

type config struct {
	prefix         string
	prefixChosen   bool
	crashDetection bool
	unidentified   bool
	failover       *redis.FailoverOptions
}

// WithPrefix sets what stands before an election's name in its keys. The default
// is "leader:". It may be empty, and may not hold braces.
//
// Under Sentinel and Cluster the client's hooks do not apply to the store. If one of
// them rewrites keys, the store takes part in no election until this option is given.
func WithPrefix(prefix string) Option {
	return func(c *config) { c.prefix, c.prefixChosen = strings.TrimSpace(prefix), true }
}

// WithCrashDetection lets others replace this node within 200 ms when its process
// dies, instead of after one TTL. In return, whenever its subscription connection
// closes it must renew within 60 ms or stop leading. A pause or a silent partition
// still takes one TTL.
//
// It assumes that when Redis sees the connection close, this process sees so too
// within 80 ms. A proxy that closes only one side breaks that, and so does closing
// the connection of a paused process; the fencing token still holds then.
func WithCrashDetection() Option {
	return func(c *config) { c.crashDetection = true }
}

// WithSentinels names the Sentinels that confirm the primary. [New] needs it with
// a failover client: pass the options from which that client was made.
func WithSentinels(o *redis.FailoverOptions) Option {
	return func(c *config) { c.failover = o }
}

// WithUnidentifiedServer lets the store work on a server that does not tell a
// script who it is, as Redis Enterprise and the services built on it do not.
//
// It weakens the promise there. A failover or restore that loses the last writes
// goes unnoticed, and two nodes may then lead for up to one TTL. The fencing token
// tells them apart as far as their wall clocks agree.
func WithUnidentifiedServer() Option {
	return func(c *config) { c.unidentified = true }
}

// A Store serves any number of elections over a few connections. It is also a
// [leader.ValueStore] and a [leader.Inspector].
type Store struct {
	config
	db      int
	usesTLS bool
	tasks   *tasks
	begin   func() // starts the background work, once
	close   func() error

	reached atomic.Bool // a script has succeeded
	hooks   hookCheck

	// A store has either a single server, or voters and the servers that they name.
	single    *server
	quorum    *quorum
	sentinels *sentinels // if they are the voters
	dial      func(addr string) *redis.Client
	mu        sync.Mutex
	servers   map[string]*server // by address
}

// New returns a store on the application's client, and never closes that. It does
// no I/O. A client of one server is used as it is. Under Sentinel and Cluster the
// store opens connections of its own with the client's settings, until it is closed.
// A failover client needs [WithSentinels], and a [redis.Ring] is refused.
func New(rdb redis.UniversalClient, opts ...Option) (*Store, error) {
	return newStore(rdb, false, opts)
}

func newStore(rdb redis.UniversalClient, ownsClient bool, opts []Option) (*Store, error) {
	if basics.IsNil(rdb) {
		return nil, errors.New("redisstore: the client is nil: pass one from redis.NewClient, or use Open")
	}
	c := config{prefix: "leader:"}
	for _, opt := range opts {
		if opt == nil {
			return nil, errors.New("redisstore: an option is nil: leave it out")
		}
		opt(&c)
	}
	if len(c.prefix) > 256 || strings.ContainsAny(c.prefix, "{}") || strings.ContainsFunc(c.prefix, unicode.IsControl) {
		return nil, fmt.Errorf("redisstore: prefix %.300q is not usable: use at most 256 bytes, without braces or control characters", c.prefix)
	}

	s := &Store{config: c, tasks: newTasks(), servers: map[string]*server{}}
	if err := s.adopt(rdb, c.failover); err != nil {
		return nil, fmt.Errorf("redisstore: %w", err)
	}
	s.begin = sync.OnceFunc(func() {
		s.tasks.start(s.keepSweeping)
		if s.quorum != nil && !ownsClient && !s.prefixChosen {
			s.hooks.start(s.tasks, rdb, s.prefix)
		}
	})
	s.close = sync.OnceValue(func() error {
		s.tasks.stop()
		defer s.tasks.wait()
		s.hangUp()
		if ownsClient {
			return rdb.Close()
		}
		return nil
	})
	return s, nil
}

// hangUp warns the holders that use crash detection, and closes the store's own connections.
func (s *Store) hangUp() {
	if s.single != nil {
		s.single.subscriber.cut(s.single.subscriber.currentLiveness())
		return
	}
	s.quorum.close()
	s.mu.Lock()
	servers := s.servers
	s.servers = nil
	s.mu.Unlock()
	for _, srv := range servers {
		srv.subscriber.cut(srv.subscriber.currentLiveness())
		s.tasks.discard(srv.rdb)
	}
}

// Join implements [leader.Store].
func (s *Store) Join(name string, c leader.Candidate, l leader.Listener) (leader.Session, error) {
	if s.tasks.ctx.Err() != nil {
		return nil, fmt.Errorf("redisstore: %w", errClosed)
	}
	s.begin()
	joined := &session{election: s.election(name), self: c, listener: l}
	joined.route.Store(&route{server: s.single})
	if s.single != nil {
		s.single.subscriber.add(joined)
	}
	return joined, nil
}

// Close ends the store's goroutines and connections, and the client if [Open] made it.
// Stop the store's electors first, so that they can hand over.
func (s *Store) Close() error { return s.close() }
