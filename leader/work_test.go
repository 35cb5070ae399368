package leader_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/memstore"
)

func TestWorkContextBehavesLikeAnyOther(t *testing.T) {
	type key struct{}
	onFakeTime(t, func(w *world) {
		a := w.start("a")
		_, ok := leader.Token(w.Context())
		w.want(!ok && leader.Draining(w.Context()) == nil, "nothing in a plain context")

		parent, cancel := context.WithTimeoutCause(context.WithValue(w.Context(), key{}, "value"), interval, errInjected)
		defer cancel()
		err := a.Do(parent, func(ctx context.Context) error {
			child, cancel := context.WithCancel(ctx)
			defer cancel()
			token, _ := leader.Token(child)
			_, hasDeadline := child.Deadline()
			w.want(token == a.token() && hasDeadline && child.Value(key{}) == "value", "the token, deadline and values")
			<-child.Done()
			return context.Cause(ctx)
		})
		w.want(errors.Is(err, errInjected) && !errors.Is(err, leader.ErrLeadershipLost), "the caller's own cause")

		j := w.work(a)
		w.must(j.finish(nil))
		w.want(isClosed(j.ctx.Done()) && errors.Is(j.ctx.Err(), context.Canceled), "the context to end with the work")
	})
}

func TestLostLeaseWakesAllWorkThatStillWaits(t *testing.T) {
	onFakeTime(t, func(w *world) {
		a := w.start("a")
		jobs := make([]*job, 40)
		for i := range jobs {
			jobs[i] = w.work(a)
		}
		waits := map[*job]<-chan struct{}{}
		for _, j := range jobs {
			waits[j] = j.ctx.Done()
		}
		for _, i := range rand.New(rand.NewPCG(1, 2)).Perm(len(jobs))[:25] {
			w.must(jobs[i].finish(nil))
			w.want(isClosed(waits[jobs[i]]) && isClosed(jobs[i].ctx.Done()), "the context to end with its work")
			delete(waits, jobs[i])
		}
		for _, done := range waits {
			w.want(!isClosed(done), "the others to go on")
		}
		w.store.SetDown(true)
		w.pass(ttl)
		for j, done := range waits {
			w.want(isClosed(done) && errors.Is(context.Cause(j.ctx), leader.ErrLeadershipLost), "the work to be woken")
			w.must(j.finish(nil))
		}
	})
}

func TestErrNotLeaderMeansThatNothingRan(t *testing.T) {
	onFakeTime(t, func(w *world) {
		a, b := w.start("a"), w.start("b")
		err := a.Do(w.Context(), func(ctx context.Context) error {
			return b.Do(ctx, func(context.Context) error { w.Error("ran on a follower"); return nil })
		})
		w.want(err != nil && !errors.Is(err, leader.ErrNotLeader), "an inner refusal not to look like an outer one")
	})
}

func TestWorkOfTwoElectionsNests(t *testing.T) {
	onFakeTime(t, func(w *world) {
		a := w.start("a")
		w.pass(interval)
		other := (&world{w.T, memstore.New(), w.began}).start("other")
		w.must(a.Do(w.Context(), func(ctx context.Context) error {
			return other.Do(ctx, func(ctx context.Context) error {
				token, _ := leader.Token(ctx)
				w.want(token == other.token() && token != a.token(), "the innermost token")
				w.must(a.Resign(ctx))
				return a.Do(ctx, func(context.Context) error { return nil })
			})
		}))
	})
}

func TestPanicFreesItsPlace(t *testing.T) {
	onFakeTime(t, func(w *world) {
		a, b := w.start("a"), w.start("b")
		func() {
			defer func() { w.want(recover() == "boom", "the panic to pass through") }()
			_ = a.Do(w.Context(), func(context.Context) error { panic("boom") })
		}()
		w.must(a.Resign(w.Context()))
		w.wantLeader(b, a)
		w.want(time.Since(w.began) == 0, "no wait")
	})
}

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

func TestFailedLoopResignsAndBacksOff(t *testing.T) {
	onFakeTime(t, func(w *world) {
		a := w.start("a")
		ran := make(chan time.Duration, 100)
		background(func() error {
			return a.WhileLeader(w.Context(), func(context.Context) error {
				ran <- time.Since(w.began)
				return errInjected
			})
		})
		w.at(20 * ttl)
		var gaps []time.Duration
		for last := <-ran; len(ran) > 0; {
			next := <-ran
			gaps, last = append(gaps, (next-last)*10/ttl), next
		}
		w.want(slices.Equal(gaps, []time.Duration{1, 2, 4, 8, 16, 32, 60, 60}), fmt.Sprintf("doubling gaps, not %d", gaps))
		w.want(a.logged("injected fault") == len(gaps)+1, "each failure to be logged")

		b := w.start("b")
		w.wantLeader(b, a)
	})
}
