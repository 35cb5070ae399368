package leader_test

import (
	"context"
	"errors"
	"math/rand/v2"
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
		_, named := leader.Election(w.Context())
		w.want(!ok && !named && leader.Draining(w.Context()) == nil, "nothing in a plain context")

		parent, cancel := context.WithTimeoutCause(context.WithValue(w.Context(), key{}, "value"), interval, errInjected)
		defer cancel()
		err := a.Do(parent, func(ctx context.Context) error {
			child, cancel := context.WithCancel(ctx)
			defer cancel()
			token, _ := leader.Token(child)
			name, _ := leader.Election(child)
			w.want(name == "test", "the election's name")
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

type codeError struct{ code int }

func (codeError) Error() string { return "coded" }

func TestErrorOfWorkKeepsItsChain(t *testing.T) {
	onFakeTime(t, func(w *world) {
		err := w.start("a").Do(w.Context(), func(context.Context) error {
			return errors.Join(errInjected, codeError{7}, leader.ErrNotLeader)
		})
		coded, _ := errors.AsType[codeError](err)
		w.want(errors.Is(err, errInjected) && coded.code == 7 && !errors.Is(err, leader.ErrNotLeader), "all but ErrNotLeader to match")
	})
}

func TestNilFunctionIsRefusedAtOnce(t *testing.T) {
	onFakeTime(t, func(w *world) {
		unstarted := w.node("a")
		w.want(mentions(unstarted.Do(w.Context(), nil), "nil") && mentions(unstarted.WhileLeader(w.Context(), nil), "nil"), "errors")
	})
}
