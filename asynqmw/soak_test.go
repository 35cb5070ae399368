package asynqmw_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/tenure/tenure/asynqmw"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/redisstore"
)

// A ledger is a resource that is fenced by tokens.
type ledger struct {
	tb                testing.TB
	mu                sync.Mutex
	holders           map[int64]string
	highest           int64
	done              map[string]int
	runs, interrupted int
	hold              bool // makes the next task wait for its term to end
}

func (l *ledger) with(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
}

func (l *ledger) handler(e *leader.Elector) asynq.HandlerFunc {
	return func(ctx context.Context, task *asynq.Task) (err error) {
		length := 2 * time.Millisecond
		l.with(func() {
			if l.runs++; l.hold {
				l.hold, length = false, testenv.Patience
			}
		})
		select {
		case <-time.After(length):
		case <-ctx.Done():
		}
		l.with(func() {
			if err = ctx.Err(); err != nil {
				l.interrupted++
				return
			}
			token, ok := leader.Token(ctx)
			if holder := l.holders[token]; !ok || token < l.highest || holder != "" && holder != e.ID() {
				l.tb.Errorf("%s ran a task as a follower, with token %d", e.ID(), token)
			}
			l.holders[token], l.highest = e.ID(), token
			l.done[string(task.Payload())]++
		})
		return err
	}
}

func TestSoak(t *testing.T) {
	t.Parallel()
	t.Run("10 workers", func(t *testing.T) { bothWays(t, func(t *testing.T, r *rig) { soak(t, r, 10, false) }) })
	t.Run("3 workers, lost leases", func(t *testing.T) { bothWays(t, func(t *testing.T, r *rig) { soak(t, r, 3, true) }) })
}

// soak runs tasks and ticks through 40 changes of leader, with the election on
// Redis too. With faults, 12 of them cut the leader off from the election.
func soak(t *testing.T, r *rig, workers int, faults bool) {
	const tasks, rounds = 1000, 40
	l := &ledger{tb: t, holders: map[int64]string{}, done: map[string]int{}}
	var seen ticks
	r.config.TaskCheckInterval, r.config.DelayedTaskCheckInterval = 100*time.Millisecond, time.Second
	ttl, catchUp := time.Minute, 1
	if faults {
		ttl, catchUp = 1500*time.Millisecond, asynqmw.MaxCatchUp
	}
	elector := func(addr string, ttl time.Duration) *leader.Elector {
		store, err := redisstore.New(r.connect(addr))
		testenv.Must(t, err)
		testenv.CloseLater(t, store)
		return testenv.StartElector(t, store, "jobs", leader.WithTTL(ttl), leader.WithDrainTimeout(testenv.Patience), leader.WithLogger(quiet))
	}
	if !faults {
		// On an empty Redis the first term takes a TTL to begin.
		first := elector(r.addr, 2*time.Second)
		testenv.Leads(t, first)
		_ = first.Stop(t.Context()) // or else its lease runs out
	}
	nodes, links := make([]*node, workers), map[*node]*testenv.Link{}
	var schedulers []*asynqmw.Scheduler
	for i := range nodes {
		link := testenv.NewLink(t, r.addr)
		e := elector(link.Addr, ttl)
		handler := l.handler(e)
		nodes[i] = r.node(e, r.connect(r.addr), func(ctx context.Context, task *asynq.Task) error {
			if len(task.Payload()) == 0 {
				return seen.record(ctx, task)
			}
			return handler(ctx, task)
		}).serve()
		links[nodes[i]] = link
	}
	current := func() (head *node) {
		testenv.Eventually(t, "a leader", func() bool {
			for _, head = range nodes {
				if head.IsLeader() {
					return true
				}
			}
			return false
		})
		return head
	}
	current()
	for _, n := range nodes {
		schedulers = append(schedulers, r.schedule(n.Elector, "@every 1s", asynqmw.CatchUp(catchUp), asynq.MaxRetry(0)))
	}
	t.Cleanup(func() {
		if !t.Failed() {
			return
		}
		for _, n := range nodes {
			t.Logf("%+v", n.Status())
		}
		for _, queue := range []string{"default", leaderQueue} {
			info, err := r.inspector.GetQueueInfo(queue)
			t.Logf("%+v, %v", info, err)
		}
	})
	until := func(what string, cond func() bool) {
		testenv.Eventually(t, what, func() (ok bool) { l.with(func() { ok = cond() }); return ok })
	}

	for round := range rounds {
		cut := faults && round%10 < 3
		var runs int
		l.with(func() { runs, l.hold = l.runs, cut })
		for i := range tasks / rounds {
			queue := []string{"default", "default", leaderQueue}[i%3]
			r.enqueue(fmt.Sprint(round, "/", i), asynq.Queue(queue))
		}
		until("a task to start", func() bool { return l.runs > runs })
		if head := current(); cut {
			links[head].Blackhole()
			testenv.Eventually(t, "the lease to run out", func() bool { return !head.IsLeader() })
			current()
			links[head].Heal()
		} else if err := head.Resign(t.Context()); !faults {
			testenv.Must(t, err)
		}
	}
	for n := tasks / rounds; n <= tasks; n += tasks / rounds {
		until(fmt.Sprint(n, " tasks to be done"), func() bool { return len(l.done) >= n })
	}
	seen.await(t, 3)
	for _, s := range schedulers {
		s.Shutdown()
	}
	r.awaitSize("default", 0) // archived tasks would count
	r.awaitSize(leaderQueue, 0)
	seen.wantEvery(t, 1)
	r.wantNoFailures()
	l.with(func() {
		t.Logf("%d tasks done in %d runs, %d of them interrupted; %d terms ran tasks; %d ticks", len(l.done), l.runs, l.interrupted, len(l.holders), len(seen.all()))
		if faults {
			want(t, "each lost lease interrupted a task", l.interrupted >= 12, true)
		} else {
			want(t, "runs", l.runs, tasks)
		}
	})
}
