package shard_test

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/internal/control"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/memstore"
	"github.com/tenure/tenure/shard"
)

const (
	ttl    = 5 * time.Second
	moment = ttl / 50 // long enough for anything that waits for no poll
)

var quiet = leader.WithLogger(slog.New(slog.DiscardHandler))

// onFakeTime runs test in a bubble, with an empty store.
func onFakeTime(t *testing.T, test func(t *testing.T, store *memstore.Store)) {
	synctest.Test(t, func(t *testing.T) {
		store := memstore.New()
		testenv.CloseLater(t, store)
		test(t, store)
	})
}

// join starts a node of the group "tenants", which stops when the test ends.
func join(t *testing.T, store leader.Store, id string, shards int, opts ...leader.Option) *shard.Group {
	t.Helper()
	g, err := shard.New(store, "tenants", shards, append([]leader.Option{leader.WithID(id), quiet}, opts...)...)
	testenv.Must(t, err)
	testenv.Must(t, g.Start())
	t.Cleanup(func() { _ = g.Stop(context.Background()) }) // the test may have broken the store
	return g
}

// joinAll starts so many nodes on fake time, and waits until they are at rest.
func joinAll(t *testing.T, store leader.Store, nodes, shards int, opts ...leader.Option) (groups []*shard.Group) {
	t.Helper()
	for i := range nodes {
		groups = append(groups, join(t, store, fmt.Sprint("node-", i), shards, opts...))
	}
	time.Sleep(ttl)
	wantEven(t, groups...)
	return groups
}

// uneven says what keeps these nodes from owning every shard once, in shares within one.
func uneven(groups ...*shard.Group) error {
	var shares, all []int
	for _, g := range groups {
		owned := g.Status().Owned
		shares, all = append(shares, len(owned)), append(all, owned...)
	}
	slices.Sort(all)
	if n := groups[0].Len(); len(all) != n || len(slices.Compact(all)) != n || slices.Max(shares)-slices.Min(shares) > 1 {
		return fmt.Errorf("the shares of %d shards are %v", n, shares)
	}
	return nil
}

func wantEven(t *testing.T, groups ...*shard.Group) {
	t.Helper()
	testenv.Must(t, uneven(groups...))
}

func moves(groups ...*shard.Group) (n int) {
	for _, g := range groups {
		n += int(g.Status().Moves)
	}
	return n
}

func requests(groups ...*shard.Group) (n int) {
	for _, g := range groups {
		for i := range g.Len() {
			n += int(g.Shard(i).Stats().Requests)
		}
	}
	return n
}

func want[T comparable](t *testing.T, what string, got, wanted T) {
	t.Helper()
	if got != wanted {
		t.Fatalf("%s: got %v, want %v", what, got, wanted)
	}
}

// lead returns one shard that g owns.
func lead(g *shard.Group) int { return g.Status().Owned[0] }

// cordon cordons these nodes, and no others.
func cordon(t *testing.T, store leader.ValueStore, ids ...string) {
	t.Helper()
	encode := func([]byte) ([]byte, error) { return control.Orders{Cordoned: ids}.Encode() }
	testenv.Must(t, leader.UpdateValue(t.Context(), store, control.Key, 0, encode))
}
