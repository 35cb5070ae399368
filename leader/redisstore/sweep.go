package redisstore

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tenure/tenure/internal/basics"
)

// While Redis is full, election.lua pins an election's keys by leaving them without
// a TTL. If the election's nodes then crash, its keys would stay for ever. So pinned
// elections are listed in one sorted set, which every store sweeps now and then.
var (
	listPinned = redis.NewScript(`return redis.call('ZRANGE', KEYS[1], 0, -1)`)
	unpin      = redis.NewScript(`return redis.call('ZREM', KEYS[1], ARGV[1])`)
	// A full Redis lets a script run on only if its first write takes no memory.
	pin = redis.NewScript(`redis.call('ZREM', KEYS[1], ARGV[1]) return redis.call('ZADD', KEYS[1], 0, ARGV[1])`)
)

func (s *Store) pinnedKey() string { return "{" + s.prefix + "}:pinned" }

func (s *session) listAsPinned() {
	ctx, cancel := context.WithTimeout(s.store.tasks.ctx, ioTimeout)
	defer cancel()
	if s.store.runOn(ctx, pin, s.store.pinnedKey(), s.name).Err() != nil {
		s.pinned.Store(false) // the next reply brings another try
	}
}

func (s *Store) keepSweeping() {
	for wait := time.Minute; basics.Sleep(s.tasks.ctx, wait); wait = time.Hour {
		ctx, cancel := context.WithTimeout(s.tasks.ctx, time.Hour)
		s.sweep(ctx)
		cancel()
	}
}

// sweep deletes the pinned elections that are abandoned. What fails is left for the next time.
func (s *Store) sweep(ctx context.Context) {
	names, _ := s.runOn(ctx, listPinned, s.pinnedKey()).StringSlice()
	for _, name := range names {
		e := s.election(name)
		if pinned, err := e.run(ctx, opSweep).Bool(); err == nil && !pinned {
			s.runOn(ctx, unpin, s.pinnedKey(), name)
		}
	}
}
