package asynqmw

import (
	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/tenure/tenure/leader"
)

// A Server takes the place of an asynq.Server, and has the methods of a [Guard].
// A task whose handler is wrapped in [Guard.Only] runs on the leader, and any other
// on whichever replica fetches it. It is safe for concurrent use.
//
// A guarded task never leaves its queue. So its ID, Unique lock, retries, result and
// priority are what they would be on one plain server.
type Server struct{ *Guard }

// NewServer returns a Server with the given config. It does no I/O, and never closes
// rdb, which must reach the Redis database that holds your asynq queues.
func NewServer(e *leader.Elector, rdb redis.UniversalClient, config asynq.Config) *Server {
	g := New(e, rdb, config)
	g.shared = true
	return &Server{g}
}

// Start serves the config's queues with handler, usually your mux. It returns at
// once. The caller starts and stops the elector.
func (s *Server) Start(handler asynq.Handler) error { return s.Guard.Start(handler) }

// Shutdown stops the Server for good. Running tasks get the config's ShutdownTimeout
// to finish, and then go back to their queue. Call it before the process exits and
// before rdb is closed; calling it again is harmless.
//
// Shutdown does not resign: while this node leads, guarded tasks wait.
func (s *Server) Shutdown() { s.Guard.Shutdown() }
