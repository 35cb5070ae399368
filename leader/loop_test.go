package leader_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tenure/tenure/leader"
)

func TestWhileLeaderRunsOnceInEveryTerm(t *testing.T) {
	onFakeTime(t, func(w *world) {
		a := w.node("a")
		ctx, cancel := context.WithCancel(w.Context())
		ran := make(chan int64, 10)
		loop := background(func() error {
			return a.WhileLeader(ctx, func(ctx context.Context) error {
				token, _ := leader.Token(ctx)
				ran <- token
				return nil
			})
		})
		w.run(a)
		for range 3 {
			w.store.SetDown(true) // a change of status within the term
			w.pass(interval)
			w.store.SetDown(false)
			w.pass(interval)
			w.want(len(ran) == 1 && <-ran == a.token(), "one run")
			w.must(a.Resign(w.Context()))
		}
		cancel()
		w.want(errors.Is(<-loop, context.Canceled), "the context's error")
	})
}

// runLoop runs a function on n that fails while failing says so, and counts its runs.
func (w *world) runLoop(n *node, failing *atomic.Bool) *atomic.Int64 {
	var runs atomic.Int64
	background(func() error {
		return n.WhileLeader(w.Context(), func(ctx context.Context) error {
			runs.Add(1)
			if failing.Load() {
				return errInjected
			}
			<-ctx.Done()
			return nil
		})
	})
	return &runs
}

func TestLoneNodeKeepsItsTermWhileItsFunctionBacksOff(t *testing.T) {
	onFakeTime(t, func(w *world) {
		a := w.start("a")
		token, ran := a.token(), make(chan time.Duration, 100)
		background(func() error {
			return a.WhileLeader(w.Context(), func(context.Context) error {
				ran <- time.Since(w.began)
				return errInjected
			})
		})
		w.at(4 * ttl)
		var gaps []time.Duration
		for last := <-ran; len(ran) > 0; {
			next := <-ran
			gaps, last = append(gaps, (next-last)*10/ttl), next
		}
		w.want(slices.Equal(gaps, []time.Duration{1, 2, 4, 8, 10, 10}), fmt.Sprintf("gaps that double up to a TTL, not %d", gaps))
		w.want(a.logged("injected fault") == len(gaps)+1, "each failure to be logged")
		w.want(a.IsLeader() && a.token() == token, "the same term")

		b := w.start("b")
		w.pass(ttl)
		w.wantLeader(b, a)
	})
}

func TestElectionKeepsALeaderWhileTheFunctionFailsEverywhere(t *testing.T) {
	onFakeTime(t, func(w *world) {
		var failing atomic.Bool
		failing.Store(true)
		nodes := []*node{w.start("a"), w.start("b"), w.start("c")}
		var runs []*atomic.Int64
		for _, n := range nodes {
			runs = append(runs, w.runLoop(n, &failing))
		}
		total := func() int64 { return runs[0].Load() + runs[1].Load() + runs[2].Load() }
		for range 600 {
			w.pass(100*time.Millisecond + tick)
			w.want(slices.ContainsFunc(nodes, (*node).IsLeader), "a leader")
		}
		w.want(total() < 60, fmt.Sprintf("the function to back off, and not to run %d times", total()))

		failing.Store(false)
		before := total()
		w.pass(ttl)
		w.want(total() == before+1, "the work to run again within a TTL")
	})
}

func TestDrainsDoNotAddUpWhileTheFunctionFailsEverywhere(t *testing.T) {
	onFakeTime(t, func(w *world) {
		var nodes []*node
		for i := range 10 {
			nodes = append(nodes, w.start(fmt.Sprint(i)))
		}
		slowWork := func(context.Context) error { time.Sleep(ttl * 4 / 5); return nil }
		for _, n := range nodes {
			background(func() error {
				return n.WhileLeader(w.Context(), func(context.Context) error { time.Sleep(ttl / 5); return errInjected })
			})
		}
		vacant, leaders := 0, map[*node]bool{}
		for range 1000 {
			w.pass(ttl / 50)
			if i := slices.IndexFunc(nodes, (*node).IsLeader); i >= 0 {
				leaders[nodes[i]] = true
				background(func() error { return nodes[i].Do(w.Context(), slowWork) })
			} else {
				vacant++
			}
		}
		w.want(vacant <= 100 && len(leaders) > 1, fmt.Sprintf("%d leaders to be several, and %d of 1,000 samples without one to be few", len(leaders), vacant))
	})
}

func TestFailingNodeYieldsOnAStoreWithoutALine(t *testing.T) {
	onFakeTime(t, func(w *world) {
		var failing atomic.Bool
		failing.Store(true)
		w.store.SetMuted(true)
		a, b := w.node("a"), w.node("b")
		a.noLine, b.noLine = true, true
		w.runLoop(w.run(a), &failing)
		w.run(b)
		w.pass(8 * ttl)
		w.wantLeader(b, a)
	})
}

func TestFailingNodesYieldToAHealthyOneOfLowerPriority(t *testing.T) {
	onFakeTime(t, func(w *world) {
		var failing, healthy atomic.Bool
		failing.Store(true)
		a, b, c := w.start("a", leader.WithPriority(2)), w.start("b", leader.WithPriority(1)), w.start("c")
		w.runLoop(b, &failing)
		w.runLoop(c, &healthy)
		w.runLoop(a, &failing)
		// A node leaves the line just after its release, so b may hand the term back to a once.
		w.pass(ttl / 10)
		w.wantLeader(c, a, b)
		w.pass(20 * ttl)
		w.want(c.IsLeader() && c.Stats().TermsBegun == 1, "it to stay")
	})
}

func TestNodeThatBacksOffLeadsIfNobodyElseDoes(t *testing.T) {
	onFakeTime(t, func(w *world) {
		var failing atomic.Bool
		failing.Store(true)
		a := w.start("a")
		w.runLoop(a, &failing)
		w.pass(10 * ttl) // the back-off reaches six TTLs
		b := w.start("b")
		w.pass(ttl)
		w.wantLeader(b, a)
		w.store.SetPartitioned("b", true)
		w.pass(ttl + ttl/10)
		w.wantLeader(a, b)
	})
}

// crashLoop runs a function on n that does not return, and gives back what it recovered.
func (w *world) crashLoop(n *node, crash func()) <-chan error {
	recovered := make(chan error, 1)
	go func() {
		defer func() { recovered <- fmt.Errorf("%v", recover()) }()
		_ = n.WhileLeader(w.Context(), func(context.Context) error { crash(); return nil })
	}()
	return recovered
}

func TestPanicHandsOverAndGoesOn(t *testing.T) {
	for want, crash := range map[string]func(){"boom": func() { panic("boom") }, "<nil>": runtime.Goexit} {
		onFakeTime(t, func(w *world) {
			a, b := w.start("a"), w.start("b")
			w.want(mentions(<-w.crashLoop(a, crash), want), "the panic to reach the caller")
			w.wantLeader(b, a)

			// The work does not run on a, so it keeps no later term that another would take.
			w.must(b.Stop(w.Context()))
			w.wantLeader(a)
			c := w.start("c")
			w.pass(ttl)
			w.wantLeader(c, a)

			var failing atomic.Bool
			runs := w.runLoop(a, &failing)
			w.pass(6 * ttl)
			w.must(c.Resign(w.Context()))
			w.pass(10 * ttl)
			w.want(a.IsLeader() && runs.Load() == 1, "a new call of WhileLeader to end that")
		})
	}
}

func TestRestartAfterAPanicPauses(t *testing.T) {
	onFakeTime(t, func(w *world) {
		a := w.start("a")
		for range 4 {
			w.want(mentions(<-w.crashLoop(a, func() { panic("boom") }), "boom"), "the panic")
		}
		w.want(time.Since(w.began) == 3*ttl/10 && a.IsLeader(), "a pause before each run, and a leader")
	})
}
