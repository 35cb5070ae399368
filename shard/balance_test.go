package shard_test

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/control"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/memstore"
	"github.com/tenure/tenure/shard"
)

func TestJoinAndLeaveMoveTheFewestShardsWithoutWaitingForAPoll(t *testing.T) {
	onFakeTime(t, func(t *testing.T, store *memstore.Store) {
		three := joinAll(t, store, 3, 64)
		before := moves(three...)
		fourth := join(t, store, "fourth", 64)
		four := append(three, fourth)
		time.Sleep(moment)
		wantEven(t, four...)
		want(t, "moves for a join", moves(four...)-before, 16)

		testenv.Must(t, three[0].Stop(t.Context()))
		time.Sleep(time.Millisecond)
		wantEven(t, four[1:]...)
		time.Sleep(3 * ttl)
		want(t, "moves for a join and a leave", moves(four...)-before, 32)
	})
}

func TestRollingRestartMovesEachShardTwice(t *testing.T) {
	onFakeTime(t, func(t *testing.T, store *memstore.Store) {
		groups := joinAll(t, store, 5, 60)
		before := moves(groups...)
		for i := range 5 {
			testenv.Must(t, groups[i].Stop(t.Context()))
			groups = append(groups, join(t, store, groups[i].ID(), 60))
			time.Sleep(moment)
		}
		time.Sleep(ttl)
		wantEven(t, groups[5:]...)
		want(t, "moves", moves(groups...)-before, 120)
	})
}

func TestSuccessorsTakeOverFromASilentNodeWithNoFurtherMove(t *testing.T) {
	t.Parallel()
	for phase := range 4 {
		onFakeTime(t, func(t *testing.T, store *memstore.Store) {
			groups := joinAll(t, store, 5, 60)
			time.Sleep(time.Duration(phase) * ttl / 11)
			before := moves(groups...)
			store.SetPartitioned(groups[0].ID(), true)
			time.Sleep(ttl + moment)
			wantEven(t, groups[1:]...)
			time.Sleep(3 * ttl)
			want(t, "moves", moves(groups...)-before, 12)
			want(t, "shards of the silent node", len(groups[0].Status().Owned), 0)

			store.SetPartitioned(groups[0].ID(), false)
			time.Sleep(ttl)
			wantEven(t, groups...)
		})
	}
}

func TestShardsAreTakenWhenOwnerAndSuccessorBothFallSilent(t *testing.T) {
	onFakeTime(t, func(t *testing.T, store *memstore.Store) {
		groups := joinAll(t, store, 5, 60)
		for _, g := range groups[2:] {
			store.SetPartitioned(g.ID(), true)
		}
		time.Sleep(ttl * 13 / 10)
		wantEven(t, groups[:2]...)
	})
}

func TestRequestsAtRestDoNotGrowWithTheNodes(t *testing.T) {
	onFakeTime(t, func(t *testing.T, store *memstore.Store) {
		groups := joinAll(t, store, 8, 32)
		before := requests(groups...)
		time.Sleep(4 * ttl)
		// The owner and the successor of each shard make three requests in a TTL.
		if got, most := requests(groups...)-before, 32*2*(3*4+1); got > most {
			t.Fatalf("%d requests, want at most %d", got, most)
		}
	})
}

func TestSettlesByPollingAlone(t *testing.T) {
	onFakeTime(t, func(t *testing.T, store *memstore.Store) {
		store.SetMuted(true)
		first := join(t, store, "first", 16)
		time.Sleep(ttl)
		second, third := join(t, store, "second", 16), join(t, store, "third", 16)
		time.Sleep(3 * ttl)
		wantEven(t, first, second, third)
	})
}

func TestMoreNodesThanShards(t *testing.T) {
	onFakeTime(t, func(t *testing.T, store *memstore.Store) {
		groups := joinAll(t, store, 5, 2)
		owner := slices.IndexFunc(groups, func(g *shard.Group) bool { return g.Shard(0).IsLeader() })
		testenv.Must(t, groups[owner].Stop(t.Context()))
		time.Sleep(moment)
		wantEven(t, slices.Delete(groups, owner, owner+1)...)
	})
}

func TestNodesWithOneIDGetAShareEach(t *testing.T) {
	onFakeTime(t, func(t *testing.T, store *memstore.Store) {
		groups := joinAll(t, store, 3, 12, leader.WithID("same"))
		testenv.Must(t, groups[0].Stop(t.Context()))
		time.Sleep(moment)
		wantEven(t, groups[1:]...)
	})
}

func TestAnObserverKnowsEveryOwnerAndOwnsNothing(t *testing.T) {
	onFakeTime(t, func(t *testing.T, store *memstore.Store) {
		observer := join(t, store, "observer", 12, leader.WithObserveOnly())
		joinAll(t, store, 2, 12)
		want(t, "the observer's status", fmt.Sprint(observer.Status()), "{[] map[node-0:6 node-1:6] 0 0 <nil>}")
	})
}

func TestACordonedNodeGivesUpItsShards(t *testing.T) {
	onFakeTime(t, func(t *testing.T, store *memstore.Store) {
		groups := joinAll(t, store, 3, 12)
		cordon(t, store, groups[0].ID())
		time.Sleep(control.PollInterval(ttl/3) + moment)
		wantEven(t, groups[1:]...)
		cordon(t, store)
		time.Sleep(control.PollInterval(ttl/3) + moment)
		wantEven(t, groups...)
	})
}

func TestAMoveWaitsForTheWorkOfItsShardAlone(t *testing.T) {
	onFakeTime(t, func(t *testing.T, store *memstore.Store) {
		first := joinAll(t, store, 1, 4, leader.WithDrainTimeout(time.Minute))[0]
		finish, done := make(chan struct{}), make(chan error)
		go func() {
			done <- first.Shard(3).Do(t.Context(), func(ctx context.Context) error {
				<-finish
				return ctx.Err()
			})
		}()
		second := join(t, store, "second", 4)
		time.Sleep(3 * ttl)
		want(t, "shards that have moved", fmt.Sprint(second.Status().Owned), "[2]")
		close(finish)
		testenv.Must(t, <-done)
		time.Sleep(moment)
		wantEven(t, first, second)
	})
}

func TestOneLogLineForARebalance(t *testing.T) {
	onFakeTime(t, func(t *testing.T, store *memstore.Store) {
		var log testenv.Buffer
		join(t, store, "first", 64, leader.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
		time.Sleep(ttl)
		join(t, store, "second", 64)
		time.Sleep(ttl)
		lines := strings.Split(strings.TrimSpace(log.String()), "\n")
		if len(lines) != 2 || !strings.HasSuffix(lines[1], `msg="shards rebalanced" group=tenants id=first nodes=2 moved=32 owned=32`) {
			t.Fatalf("the log:\n%s", log.String())
		}
	})
}
