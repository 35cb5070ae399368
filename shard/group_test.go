package shard_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/memstore"
	"github.com/tenure/tenure/shard"
)

func TestNewNamesWhatIsWrong(t *testing.T) {
	store := memstore.New()
	for wanted, c := range map[string]struct {
		store  leader.Store
		name   string
		shards int
		opts   []leader.Option
	}{
		"the store is nil":             {nil, "tenants", 4, nil},
		`" " is empty`:                 {store, " ", 4, nil},
		`"{a}" holds braces`:           {store, "{a}", 4, nil},
		"201 bytes: use at most 200":   {store, strings.Repeat("x", 201), 4, nil},
		"0 shards are out of range":    {store, "tenants", 0, nil},
		"4097 shards are out of range": {store, "tenants", shard.MaxShards + 1, nil},
		"TTL 5ns is out of range":      {store, "tenants", 4, []leader.Option{leader.WithTTL(5)}},
	} {
		if _, err := shard.New(c.store, c.name, c.shards, c.opts...); err == nil || !strings.Contains(err.Error(), wanted) {
			t.Errorf("got %v, want %q", err, wanted)
		}
	}
}

func TestAllShardsHaveTheNodesID(t *testing.T) {
	g, err := shard.New(memstore.New(), " tenants ", 12)
	testenv.Must(t, err)
	want(t, "the last shard's election", g.Shard(11).Name(), "tenants/shard-11-of-12")
	want(t, "the last shard's ID", g.Shard(11).ID(), g.ID())
	want(t, "the error before Start", g.Status().Err, leader.ErrNotStarted)
}

func TestKeysKeepTheirShards(t *testing.T) {
	g, err := shard.New(memstore.New(), "tenants", 1000)
	testenv.Must(t, err)
	// The shards are a stored format. These were worked out with Python's hashlib.
	for key, i := range map[string]int{"": 652, "acme": 872, "Acme ": 511, "żółw/{1}": 674, "\xff\x00": 569} {
		want(t, fmt.Sprintf("the shard of %q", key), g.Of(key), i)
		want(t, "its elector", g.For(key), g.Shard(i))
	}
}

func TestWhileOwnerRunsEachShardOnOneNode(t *testing.T) {
	onFakeTime(t, func(t *testing.T, store *memstore.Store) {
		var (
			workers [8]atomic.Int32
			loops   sync.WaitGroup
		)
		work := func(g *shard.Group) {
			loops.Go(func() {
				err := g.WhileOwner(context.Background(), func(ctx context.Context, i int) error {
					if election, _ := leader.Election(ctx); workers[i].Add(1) != 1 || election != g.Shard(i).Name() {
						t.Errorf("shard %d has two workers, or runs in %q", i, election)
					}
					<-ctx.Done()
					time.Sleep(moment)
					workers[i].Add(-1)
					return ctx.Err()
				})
				if err != nil {
					t.Error(err)
				}
			})
			time.Sleep(ttl)
		}
		first := join(t, store, "first", 8)
		work(first)
		second := join(t, store, "second", 8)
		work(second)
		testenv.Must(t, first.Stop(t.Context()))
		time.Sleep(moment)
		for i := range workers {
			want(t, "workers of a shard", workers[i].Load(), 1)
		}
		testenv.Must(t, second.Stop(t.Context()))
		loops.Wait()
	})
}

func TestAFailingFunctionIsRetriedInPlace(t *testing.T) {
	onFakeTime(t, func(t *testing.T, store *memstore.Store) {
		groups := joinAll(t, store, 2, 2)
		before, runs := moves(groups...), 0
		ctx, cancel := context.WithTimeout(t.Context(), 2*ttl)
		defer cancel()
		err := groups[0].WhileOwner(ctx, func(context.Context, int) error {
			runs++
			return errors.New("a bad key")
		})
		want(t, "the error", err, context.DeadlineExceeded)
		want(t, "runs", runs, 5)
		want(t, "moves", moves(groups...), before)
	})
}

func TestOneShardCannotBeStartedOrStopped(t *testing.T) {
	onFakeTime(t, func(t *testing.T, store *memstore.Store) {
		e := joinAll(t, store, 1, 2)[0].Shard(0)
		for _, err := range []error{e.Start(), e.Run(t.Context()), e.Stop(t.Context())} {
			if err == nil || !strings.Contains(err.Error(), "by its group") || !e.IsLeader() {
				t.Fatalf("got %v", err)
			}
		}
	})
}

func TestPauseKeepsOneShardAwayUntilResume(t *testing.T) {
	onFakeTime(t, func(t *testing.T, store *memstore.Store) {
		groups := joinAll(t, store, 2, 8)
		owned := groups[0].Status().Owned
		i := slices.Max(owned)
		testenv.Must(t, groups[0].Shard(i).Pause(t.Context()))
		time.Sleep(ttl)
		before := moves(groups...)
		time.Sleep(3 * ttl)
		want(t, "the other node owns the shard", groups[1].Shard(i).IsLeader(), true)
		want(t, "later moves", moves(groups...), before)
		groups[0].Shard(i).Resume()
		time.Sleep(ttl)
		wantEven(t, groups...)
	})
}

func TestTheSharesAreEvenAgainAfterATransfer(t *testing.T) {
	onFakeTime(t, func(t *testing.T, store *memstore.Store) {
		groups := joinAll(t, store, 2, 8)
		before := moves(groups...)
		testenv.Must(t, groups[0].Shard(lead(groups[0])).Transfer(t.Context(), groups[1].ID()))
		time.Sleep(ttl)
		wantEven(t, groups...)
		want(t, "moves", moves(groups...)-before, 2)
	})
}

func TestTransferCanNameOnlyTheSuccessorWhichResignChooses(t *testing.T) {
	onFakeTime(t, func(t *testing.T, store *memstore.Store) {
		groups := joinAll(t, store, 3, 6)
		i := lead(groups[0])
		e, successor, other := groups[0].Shard(i), groups[1], groups[2]
		line, err := e.Candidates(t.Context())
		testenv.Must(t, err)
		want(t, "nodes in line", len(line), 1)
		if line[0].ID == other.ID() {
			successor, other = other, successor
		}
		if e.Transfer(t.Context(), other.ID()) == nil || !e.IsLeader() {
			t.Fatal("a node that is not in line could be named")
		}
		before := successor.Shard(i).Stats().TermsBegun // it may have had the shard while the group formed
		testenv.Must(t, e.Resign(t.Context()))
		time.Sleep(ttl)
		want(t, "the successor's new terms", successor.Shard(i).Stats().TermsBegun-before, 1)
		wantEven(t, groups...)
	})
}

func TestStopDrainsForLongerThanATTL(t *testing.T) {
	onFakeTime(t, func(t *testing.T, store *memstore.Store) {
		groups := joinAll(t, store, 2, 4, leader.WithDrainTimeout(time.Minute))
		testenv.Must(t, groups[0].Shard(lead(groups[0])).Do(t.Context(), func(ctx context.Context) error {
			testenv.Must(t, groups[0].Stop(ctx)) // from within its work, it only begins
			time.Sleep(3 * ttl)
			want(t, "shards that the other node has", len(groups[1].Status().Owned), 3)
			return ctx.Err()
		}))
		testenv.Must(t, groups[0].Stop(t.Context()))
		time.Sleep(moment)
		wantEven(t, groups[1])
		want(t, "a second Start", groups[0].Start(), leader.ErrStopped)
	})
}

func TestStopCancelsTheWorkWhenItsContextEnds(t *testing.T) {
	onFakeTime(t, func(t *testing.T, store *memstore.Store) {
		groups := joinAll(t, store, 2, 4)
		began := time.Now()
		err := groups[0].Shard(lead(groups[0])).Do(t.Context(), func(work context.Context) error {
			ctx, cancel := context.WithTimeout(t.Context(), moment)
			defer cancel()
			want(t, "the error of Stop", groups[0].Stop(ctx), context.DeadlineExceeded)
			<-work.Done()
			return work.Err()
		})
		want(t, "the work was cancelled", errors.Is(err, leader.ErrLeadershipLost), true)
		want(t, "after", time.Since(began), moment)
		time.Sleep(moment)
		wantEven(t, groups[1])
	})
}

func TestStopReportsAStoreThatIsDown(t *testing.T) {
	onFakeTime(t, func(t *testing.T, store *memstore.Store) {
		g := joinAll(t, store, 2, 4)[0]
		store.SetDown(true)
		if err := g.Stop(t.Context()); err == nil || !strings.Contains(err.Error(), "2 shards") {
			t.Fatalf("got %v", err)
		}
	})
}

func TestRunStopsWithItsContext(t *testing.T) {
	onFakeTime(t, func(t *testing.T, store *memstore.Store) {
		g, err := shard.New(store, "tenants", 4, quiet)
		testenv.Must(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), ttl)
		defer cancel()
		testenv.Must(t, g.Run(ctx))
		want(t, "terms", moves(g), 4)
		want(t, "a shard's role", g.Shard(0).Status().Role, leader.RoleStopped)
	})
}

func TestStartFailsOnAClosedStore(t *testing.T) {
	onFakeTime(t, func(t *testing.T, store *memstore.Store) {
		g, err := shard.New(store, "tenants", 4)
		testenv.Must(t, errors.Join(err, store.Close()))
		if g.Start() == nil {
			t.Fatal("no error")
		}
		testenv.Must(t, g.WhileOwner(t.Context(), func(context.Context, int) error { return nil }))
	})
}
