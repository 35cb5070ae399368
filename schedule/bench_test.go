package schedule_test

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/openstore"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/schedule"
)

// BenchmarkJobs gives all jobs the same ticks, and measures three times in each round:
//
//   - takeover: from the start of Run until every job has run a tick that was overdue,
//     which is what a new leader does;
//   - late: from the next tick until every job has run it;
//   - recorded: from that tick until every cursor is written, as a handover needs.
func BenchmarkJobs(b *testing.B) {
	for _, name := range slices.Sorted(maps.Keys(stores)) {
		b.Run(name, func(b *testing.B) {
			store, err := openstore.Open(stores[name](b), "")
			testenv.Must(b, err)
			testenv.CloseLater(b, store)
			e := testenv.StartElector(b, store, "jobs", leader.WithTTL(5*time.Second), leader.WithLogger(slog.New(slog.DiscardHandler)))
			testenv.Leads(b, e)
			sizes := []int{1, 100, 5000}
			if name == "Kubernetes" {
				sizes = sizes[:2] // each cursor is a Lease
			}
			for _, jobs := range sizes {
				b.Run(fmt.Sprint(jobs), func(b *testing.B) { benchmarkJobs(b, e, jobs) })
			}
		})
	}
}

func benchmarkJobs(b *testing.B, e *leader.Elector, jobs int) {
	const period = 3 * time.Second
	times := map[string]time.Duration{}
	for b.Loop() {
		time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(time.Second))) // so that all jobs count from one second
		first := time.Now().Truncate(time.Second).Add(period)
		second := first.Add(period)
		var overdue, onTime sync.WaitGroup
		overdue.Add(jobs)
		onTime.Add(jobs)
		s := schedule.New(e)
		for i := range jobs {
			testenv.Must(b, s.Add(fmt.Sprint(first.Unix(), "/", i), "@every "+period.String(), func(_ context.Context, tick time.Time) error {
				switch {
				case tick.Equal(first):
					overdue.Done()
				case tick.Equal(second):
					onTime.Done()
				}
				return nil
			}))
		}
		if time.Until(first) < period-time.Second {
			b.Fatal("adding the jobs took more than a second")
		}
		time.Sleep(time.Until(first))

		ctx, cancel := context.WithCancel(b.Context())
		var running sync.WaitGroup
		running.Go(func() { _ = s.Run(ctx) })
		overdue.Wait()
		times["takeover"] += time.Since(first)
		onTime.Wait()
		times["late"] += time.Since(second)
		cancel()
		running.Wait()
		times["recorded"] += time.Since(second)
	}
	b.ReportMetric(0, "ns/op")
	for what, sum := range times {
		b.ReportMetric(sum.Seconds()*1000/float64(b.N), "ms-"+what)
	}
}
