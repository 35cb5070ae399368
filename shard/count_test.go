package shard_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/shardname"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/memstore"
	"github.com/tenure/tenure/shard"
)

func TestALatecomerWithAnotherNumberOwnsNothingAndSaysWhy(t *testing.T) {
	onFakeTime(t, func(t *testing.T, store *memstore.Store) {
		var log testenv.Buffer
		groups := joinAll(t, store, 2, 8)
		before := moves(groups...)
		late := join(t, store, "late", 16, leader.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
		time.Sleep(3 * ttl)
		for _, err := range []error{late.Status().Err, late.For("acme").Status().Err} {
			if !errors.Is(err, shard.ErrCountMismatch) || !strings.Contains(err.Error(), "the group has 8 and this node 16") {
				t.Fatalf("got the error %v", err)
			}
		}
		want(t, "lines in the log", strings.Count(log.String(), "\n"), 1)

		store.Flush()
		time.Sleep(3 * ttl)
		wantEven(t, groups...)
		want(t, "moves, also after a loss of data", moves(append(groups, late)...)-before, 0)
	})
}

func TestTheNumberChangesOnceTheOldNodesHaveGone(t *testing.T) {
	onFakeTime(t, func(t *testing.T, store *memstore.Store) {
		old := joinAll(t, store, 1, 8)[0]
		a, b := join(t, store, "a", 16), join(t, store, "b", 16)
		time.Sleep(ttl)
		testenv.Must(t, old.Stop(t.Context()))
		time.Sleep(ttl + moment)
		wantEven(t, a, b)
		testenv.Must(t, a.Status().Err)
	})
}

// A lossyStore loses each claim of a shard, or only the reply to it, and then cuts its node off.
type lossyStore struct {
	*memstore.Store
	applies bool
	healed  atomic.Bool
}

func (s *lossyStore) Join(name string, c leader.Candidate, l leader.Listener) (leader.Session, error) {
	session, err := s.Store.Join(name, c, l)
	if _, isShard := shardname.ParseShard(name); !isShard {
		return session, err
	}
	return lossySession{session, s, c.ID}, err
}

type lossySession struct {
	leader.Session
	store *lossyStore
	id    string
}

func (s lossySession) Swap(ctx context.Context, r leader.Request, version string, token int64) (leader.Snapshot, error) {
	if s.store.healed.Load() {
		return s.Session.Swap(ctx, r, version, token)
	}
	if s.store.applies {
		_, _ = s.Session.Swap(ctx, r, version, token)
	}
	s.store.SetPartitioned(s.id, true)
	return leader.Snapshot{}, errors.New("no reply")
}

func TestAKeysTokenRisesWhenTheNumberChangesBack(t *testing.T) {
	for _, applies := range []bool{false, true} {
		onFakeTime(t, func(t *testing.T, store *memstore.Store) {
			store.SetMuted(true)
			lossy := &lossyStore{Store: store, applies: applies}
			old := join(t, lossy, "old", 1)
			time.Sleep(ttl)
			late := join(t, store, "late", 2)
			time.Sleep(3 * ttl)
			wantEven(t, late)
			before := late.For("acme").Status().Leader.Token
			testenv.Must(t, late.Stop(t.Context()))

			lossy.healed.Store(true)
			store.SetPartitioned("old", false)
			time.Sleep(4 * ttl)
			wantEven(t, old)
			if after := old.For("acme").Status().Leader.Token; after <= before {
				t.Errorf("the token fell from %d to %d, after a claim that was applied: %v", before, after, applies)
			}
		})
	}
}

func TestALostNumberIsWatchedForTheLongestTTL(t *testing.T) {
	onFakeTime(t, func(t *testing.T, store *memstore.Store) {
		old := join(t, store, "old", 8, leader.WithTTL(4*ttl))
		time.Sleep(ttl)
		late := join(t, store, "late", 16)
		time.Sleep(ttl)
		store.SetPartitioned("old", true)
		store.Flush()
		for range 100 {
			time.Sleep(ttl / 20)
			if late.For("acme").IsLeader() && old.For("acme").IsLeader() {
				t.Fatal("a key has two owners")
			}
		}
		wantEven(t, late)
	})
}

func TestALongTTLIsForgottenOnceItsNodeHasGone(t *testing.T) {
	onFakeTime(t, func(t *testing.T, store *memstore.Store) {
		joinAll(t, store, 1, 2)
		slow := join(t, store, "slow", 2, leader.WithTTL(4*ttl))
		rosterTTL := func() time.Duration {
			roster, err := store.Inspect(t.Context(), shardname.Roster("tenants"))
			testenv.Must(t, err)
			return roster.TTL
		}
		time.Sleep(ttl)
		want(t, "the roster's TTL", rosterTTL(), 4*ttl)
		testenv.Must(t, slow.Stop(t.Context()))
		time.Sleep(10 * ttl)
		want(t, "the roster's TTL", rosterTTL(), ttl)
	})
}
