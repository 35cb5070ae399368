// Package leadertest gives a test an Elector whose election is already decided, so
// that code behind a guard can be tested without waiting for one.
//
// Each Elector has an in-memory store of its own and a TTL of an hour, logs nothing, and
// is stopped when the test ends. Options override the TTL and the logger. It works on the
// fake time of testing/synctest.
package leadertest

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/memstore"
)

// patience bounds each wait, which ends at once unless something is wrong.
const patience = 30 * time.Second

// Leader returns an Elector that leads the election "test".
func Leader(tb testing.TB, opts ...leader.Option) *leader.Elector {
	tb.Helper()
	return join(tb, memstore.New(), opts...)
}

// Follower returns an Elector that follows another node in the election "test". That
// node has the ID "leader" and no address.
func Follower(tb testing.TB, opts ...leader.Option) *leader.Elector {
	tb.Helper()
	store := memstore.New()
	join(tb, store, leader.WithID("leader"))
	return join(tb, store, opts...)
}

// join starts an Elector, and waits until it knows a leader.
func join(tb testing.TB, store leader.Store, opts ...leader.Option) *leader.Elector {
	tb.Helper()
	defaults := []leader.Option{leader.WithTTL(time.Hour), leader.WithLogger(slog.New(slog.DiscardHandler))}
	e, err := leader.New(store, "test", append(defaults, opts...)...)
	if err != nil {
		tb.Fatal(err)
	}
	if err := e.Start(); err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		if err := e.Stop(ctx); err != nil {
			tb.Errorf("leadertest: stopping the elector, which waits for its work: %v", err)
		}
	})
	ctx, cancel := context.WithTimeout(tb.Context(), patience)
	defer cancel()
	if _, err := e.WaitForLeader(ctx); err != nil {
		tb.Fatalf("leadertest: no leader was elected, so an option may keep this node from standing: %v", err)
	}
	return e
}
