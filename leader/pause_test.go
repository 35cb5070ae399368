package leader_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/tenure/tenure/leader"
)

func (w *world) wantLine(n *node, want ...string) {
	w.Helper()
	w.pass(0)
	line, err := n.Candidates(w.Context())
	w.must(err)
	var ids []string
	for _, c := range line {
		ids = append(ids, c.ID)
	}
	if !slices.Equal(ids, want) {
		w.Fatalf("the line is %q, want %q", ids, want)
	}
}

func TestPausedLeaderHandsOverAndGoesOnFollowing(t *testing.T) {
	onFakeTime(t, func(w *world) {
		a := w.start("a")
		b := w.start("b")
		w.pass(tick)
		c := w.start("c")
		w.wantLine(a, "b", "c")
		j := w.work(a)
		pause := background(func() error { return a.Pause(w.Context()) })
		w.want(len(pause) == 0 && j.ctx.Err() == nil && !a.IsLeader(), "a drain")
		w.must(j.finish(nil))
		w.must(<-pause)
		w.wantLeader(b, a, c)
		w.wantLine(b, "c")
		s := a.Status()
		w.want(s.Paused && s.Err == nil && s.Leader.ID == "b" && a.Stats().TermsEnded[leader.ReasonPaused] == 1, "a healthy follower")

		w.must(c.Pause(w.Context()))
		w.wantLine(b)
		w.must(b.Stop(w.Context()))
		w.pass(3 * ttl)
		w.wantLeader(nil, a, c)
		c.Resume()
		w.wantLeader(c, a)
		a.Resume()
		w.wantLine(c, "a")
		w.want(!a.Status().Paused, "the status to follow")
	})
}

func TestPauseAtTheEdgesOfLife(t *testing.T) {
	onFakeTime(t, func(w *world) {
		a := w.node("a")
		_, err := a.Candidates(w.Context())
		w.want(errors.Is(err, leader.ErrNotStarted) && errors.Is(a.Status().Err, leader.ErrNotStarted), "ErrNotStarted")
		w.must(a.Pause(w.Context()))
		w.run(a)
		w.pass(2 * ttl)
		w.wantLeader(nil, a)

		a.Resume()
		w.wantLeader(a)
		w.store.SetDown(true)
		w.want(mentions(a.Pause(w.Context()), "unreachable") && !a.IsLeader(), "the store's error, and a pause all the same")
		w.store.SetDown(false)
		b := w.start("b")
		w.pass(ttl / 10)
		w.wantLeader(b, a)

		w.must(a.Stop(w.Context()))
		_, err = a.Candidates(w.Context())
		w.want(errors.Is(err, leader.ErrStopped) && errors.Is(a.Pause(w.Context()), leader.ErrStopped), "ErrStopped")
	})
}

func TestRunDrainsWhenItsContextEnds(t *testing.T) {
	onFakeTime(t, func(w *world) {
		a := w.node("a")
		ctx, cancel := context.WithCancel(w.Context())
		run := background(func() error { return a.Run(ctx) })
		b, j := w.start("b"), w.work(a)
		w.want(mentions(a.Run(ctx), "already started"), "a second Run to fail")
		cancel()
		w.pass(time.Second)
		w.want(len(run) == 0 && j.ctx.Err() == nil, "the work to be waited for")
		w.must(j.finish(nil))
		w.must(<-run)
		w.wantLeader(b, a)

		c := w.node("c")
		run = background(func() error { return c.Run(w.Context()) })
		w.must(errors.Join(c.Stop(w.Context()), <-run))
	})
}
