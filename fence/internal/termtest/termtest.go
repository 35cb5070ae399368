// Package termtest has what the fences' tests share, above all the contexts of terms that overlap.
package termtest

import (
	"context"
	"log/slog"
	"runtime"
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

// Measure benchmarks write alone, and from about 16 goroutines side by side.
func Measure(b *testing.B, name string, write func() error) {
	b.Run(name+"/alone", func(b *testing.B) {
		for b.Loop() {
			testenv.Must(b, write())
		}
	})
	b.Run(name+"/side by side", func(b *testing.B) {
		b.SetParallelism(max(1, 16/runtime.GOMAXPROCS(0)))
		b.RunParallel(func(pb *testing.PB) {
			for pb.Next() {
				if err := write(); err != nil {
					b.Error(err)
				}
			}
		})
	})
}
