// Package termtest gives the fences' tests the contexts of terms that overlap.
package termtest

import (
	"context"
	"log/slog"
	"testing"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/memstore"
)

// Begin returns a context that never ends, in a new term of the election. Tokens
// follow the clock, so each call gives a higher one.
func Begin(tb testing.TB, election string) (ctx context.Context) {
	tb.Helper()
	e := testenv.StartElector(tb, memstore.New(), election, leader.WithLogger(slog.New(slog.DiscardHandler)))
	testenv.Leads(tb, e)
	testenv.Must(tb, e.Do(context.Background(), func(work context.Context) error {
		ctx = context.WithoutCancel(work)
		return nil
	}))
	return ctx
}

// Ended returns a context in the term of ctx that has been cancelled.
func Ended(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancel(ctx)
	cancel()
	return ctx
}
