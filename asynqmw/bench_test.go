package asynqmw_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/tenure/tenure/internal/testenv"
)

// A route starts servers, and returns the queue by which tasks take it.
type route struct {
	name  string
	start func(r *rig, h asynq.HandlerFunc) (queue string)
}

var routes = []route{
	{"plain", func(r *rig, h asynq.HandlerFunc) string { r.serve(r.rdb, h); return "default" }},
	{"NewServer-leader", func(r *rig, h asynq.HandlerFunc) string {
		r.newServer = true
		r.leader(h)
		return "default"
	}},
	{"NewServer-3-nodes", func(r *rig, h asynq.HandlerFunc) string {
		r.newServer = true
		r.leader(h)
		r.follower(r.connect(r.addr))
		r.follower(r.connect(r.addr))
		return "default"
	}},
	{"New-leader", func(r *rig, h asynq.HandlerFunc) string {
		r.leader(h).serve()
		return "default"
	}},
	{"New-all-moved", func(r *rig, h asynq.HandlerFunc) string {
		r.leader(h)
		r.follower(r.connect(r.addr)).serve()
		return "default"
	}},
	{"Queue", func(r *rig, h asynq.HandlerFunc) string {
		r.newServer = true
		r.leader(h)
		return leaderQueue
	}},
}

// BenchmarkThroughput works off a full queue with a handler that does nothing. With
// three nodes, the two followers fetch tasks as fast as they can, and hand them on.
func BenchmarkThroughput(b *testing.B) {
	for _, size := range []int{40, 1_500, 20_000, 400_000} {
		for _, route := range routes {
			b.Run(fmt.Sprintf("%dB/%s", size, route.name), func(b *testing.B) {
				r := newRig(b)
				r.config.Concurrency, r.config.TaskCheckInterval = 10, 2*time.Millisecond
				var left atomic.Int64
				done := make(chan struct{})
				queue := route.start(r, func(context.Context, *asynq.Task) error {
					if left.Add(-1) == 0 {
						done <- struct{}{}
					}
					return nil
				})
				payload, batch := strings.Repeat("x", size), 200<<20/size
				for sent := 0; sent < b.N; sent += batch {
					b.StopTimer()
					testenv.Must(b, r.inspector.PauseQueue(queue))
					left.Store(int64(min(batch, b.N-sent)))
					for range left.Load() {
						r.enqueue(payload, asynq.Queue(queue))
					}
					b.StartTimer()
					testenv.Must(b, r.inspector.UnpauseQueue(queue))
					<-done
				}
				b.StopTimer()
				b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "tasks/s")
			})
		}
	}
}

// BenchmarkDelay is the time from Enqueue to the handler on idle servers, under
// asynq's default poll.
func BenchmarkDelay(b *testing.B) {
	for _, route := range routes {
		b.Run(route.name, func(b *testing.B) {
			r := newRig(b)
			r.config.TaskCheckInterval = 0
			began := make(chan struct{})
			queue := route.start(r, func(context.Context, *asynq.Task) error { began <- struct{}{}; return nil })
			for b.Loop() {
				b.StopTimer()
				time.Sleep(10 * time.Millisecond) // until the servers have found their queues empty
				b.StartTimer()
				r.enqueue("", asynq.Queue(queue))
				<-began
			}
		})
	}
}

// BenchmarkHandover is the time from Resign until the next leader runs a task.
func BenchmarkHandover(b *testing.B) {
	r := newServerRig(b)
	r.config.TaskCheckInterval = 0
	began := make(chan struct{})
	handler := func(context.Context, *asynq.Task) error { began <- struct{}{}; return nil }
	head := r.leader(handler)
	next := r.successor(head, handler)
	for b.Loop() {
		b.StopTimer()
		time.Sleep(100 * time.Millisecond) // until both servers idle
		testenv.Must(b, head.Do(b.Context(), func(ctx context.Context) error {
			b.StartTimer()
			err := head.Resign(ctx)
			r.enqueue("")
			return err
		}))
		<-began
		testenv.Leads(b, next.Elector)
		head, next = next, head
	}
}
