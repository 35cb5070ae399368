package asynqmw

import (
	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/tenure/tenure/leader"
)

// A Server takes the place of an asynq.Server. A task whose handler is wrapped in
// [Server.Only] runs on the leader, and any other on whichever replica fetches it. It
// is safe for concurrent use.
//
// A guarded task never leaves its queue. So its ID, Unique lock, retries, result and
// priority are what they would be on one plain server.
type Server struct{ guard *Guard }

// NewServer returns a Server with the given config. It does no I/O, and never closes
// rdb, which must reach the Redis database that holds your asynq queues.
func NewServer(e *leader.Elector, rdb redis.UniversalClient, config asynq.Config) *Server {
	g := New(e, rdb, config)
	g.shared = true
	return &Server{g}
}

// Start serves the config's queues with handler, usually your mux. It returns at
// once. The caller starts and stops the elector.
func (s *Server) Start(handler asynq.Handler) error { return s.guard.Start(handler) }

// Shutdown stops the Server for good. Running tasks get the config's ShutdownTimeout
// to finish, and then go back to their queue. Call it before the process exits and
// before rdb is closed; calling it again is harmless.
//
// Shutdown does not resign: while this node leads, guarded tasks wait.
func (s *Server) Shutdown() { s.guard.Shutdown() }

// Only is an asynq.MiddlewareFunc that runs next on the leader alone. See [Guard.Only].
func (s *Server) Only(next asynq.Handler) asynq.Handler { return s.guard.Only(next) }

// OnlyOrDrop is like Only, but a follower discards the task. See [Guard.OnlyOrDrop].
func (s *Server) OnlyOrDrop(next asynq.Handler) asynq.Handler { return s.guard.OnlyOrDrop(next) }

// Queue is asynq.Queue for the leader's side of the named queue. See [Guard.Queue].
func (s *Server) Queue(name string) asynq.Option { return s.guard.Queue(name) }

// QueueName returns the name of the leader's side of a queue, for an asynq.Inspector.
func (s *Server) QueueName(name string) string { return s.guard.QueueName(name) }
