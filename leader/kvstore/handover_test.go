package kvstore_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/kvstore"
	"github.com/tenure/tenure/leader/memstore"
)

// A mortal register changes nothing once its process is dead.
type mortal struct {
	*server
	dead atomic.Bool
}

func (m *mortal) CompareAndSwap(ctx context.Context, key kvstore.Key, old kvstore.Entry, w kvstore.Write) (kvstore.Entry, error) {
	if m.dead.Load() {
		return kvstore.Entry{}, errors.New("dead")
	}
	return m.server.CompareAndSwap(ctx, key, old, w)
}

func TestHandoverToAFollowerThatHasJustDied(t *testing.T) {
	// Each returns the stores of the leader, the doomed follower and the last one.
	type fleet func() (stores [3]leader.Store, kill func())
	on := func(narrow func(*mortal) kvstore.Register) fleet {
		return func() (stores [3]leader.Store, kill func()) {
			s := newServer()
			registers := [3]mortal{{server: s}, {server: s}, {server: s}}
			for i := range stores {
				stores[i] = kvstore.New(narrow(&registers[i]))
			}
			return stores, func() { registers[1].dead.Store(true) }
		}
	}
	for name, c := range map[string]struct {
		fleet fleet
		limit time.Duration
	}{
		"watching": {on(func(m *mortal) kvstore.Register { return m }), ttl / 8},
		"polling":  {on(func(m *mortal) kvstore.Register { return struct{ kvstore.Register }{m} }), ttl * 4 / 5},
		"memstore": {func() ([3]leader.Store, func()) {
			s := memstore.New()
			return [3]leader.Store{s, s, s}, func() { s.SetPartitioned("b", true) }
		}, ttl / 8},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				stores, kill := c.fleet()
				var nodes [3]*leader.Elector
				for i, id := range []string{"a", "b", "c"} {
					nodes[i] = testenv.StartElector(t, stores[i], election, leader.WithID(id), leader.WithTTL(ttl))
					time.Sleep(ttl + ttl/7)
				}
				kill()
				testenv.Must(t, nodes[0].Stop(t.Context()))
				found, err := stores[0].(leader.Inspector).Inspect(t.Context(), election)
				testenv.Must(t, err)
				want(t, "who was handed the term", found.ID, "b")
				time.Sleep(c.limit)
				want(t, "c leads", nodes[2].IsLeader(), true)
			})
		})
	}
}
