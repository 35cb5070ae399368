package asynqmw

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/tenure/tenure/internal/basics"
	"github.com/tenure/tenure/leader"
)

// A service is what a Guard and a Scheduler share: it starts once, and is shut
// down for good.
type service struct {
	e        *leader.Elector
	rdb      redis.UniversalClient
	election string
	invalid  error // what is wrong with the arguments

	mu      sync.Mutex      // orders starting against shutting down
	life    context.Context // ends when shutting down begins
	end     context.CancelFunc
	started atomic.Bool
	running sync.WaitGroup
}

func (s *service) init(e *leader.Elector, rdb redis.UniversalClient) {
	s.e, s.rdb = e, rdb
	s.life, s.end = context.WithCancel(context.Background())
	if e == nil {
		s.invalid = errors.New("asynqmw: the elector is nil")
		return
	}
	s.election = e.Name()
	if basics.IsNil(rdb) {
		s.invalid = errors.New("asynqmw: the Redis client is nil")
	}
}

// start calls launch, under the lock, unless the service cannot start.
func (s *service) start(launch func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.invalid != nil:
		return s.invalid
	case s.life.Err() != nil:
		return errors.New("asynqmw: what has been shut down cannot start again: make a new one")
	case s.started.Load():
		return errors.New("asynqmw: already started: call Start only once")
	}
	s.started.Store(true)
	return launch()
}

func (s *service) shutdown() {
	s.mu.Lock()
	s.end()
	s.mu.Unlock()
	s.running.Wait()
}
