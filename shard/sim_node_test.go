package shard_test

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/tenure/tenure/internal/basics"
	"github.com/tenure/tenure/internal/shardname"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/shard"
)

// A simNode is one process, and is also the store as that process reaches it.
type simNode struct {
	leader.ValueStore
	*shard.Group
	w *world

	cutOff, deaf, flaky atomic.Bool
	gone                bool // stopped or crashed
}

func (n *simNode) Join(name string, c leader.Candidate, l leader.Listener) (leader.Session, error) {
	store := n.w.shards
	if _, ok := shardname.ParseRoster(name); ok {
		store = n.w.roster
	}
	session, err := store.Join(name, c, simListener{l, n})
	return simSession{session, n}, err
}

func (n *simNode) stopAfter(d time.Duration) {
	n.gone = true
	time.AfterFunc(d, func() { _ = n.Stop(n.w.ctx) }) // it may be cut off
}

// travel delays a message, and reports whether it arrives.
func (n *simNode) travel() bool {
	delay := n.w.upTo(time.Millisecond)
	if n.flaky.Load() {
		if n.w.oneIn(6) {
			return false
		}
		if delay = n.w.upTo(simTTL / 20); n.w.oneIn(10) {
			delay = n.w.upTo(2 * simTTL)
		}
	}
	return basics.Sleep(n.w.ctx, delay) && !n.cutOff.Load()
}

// call makes a request over the node's link. It may be applied after call has returned.
func call[T any](ctx context.Context, n *simNode, request func(context.Context) (T, error)) (T, error) {
	var (
		reply T
		err   error
	)
	arrived := make(chan struct{})
	go func() {
		if n.travel() {
			reply, err = request(context.Background())
			if n.travel() {
				close(arrived)
			}
		}
	}()
	select {
	case <-arrived:
		return reply, err
	case <-ctx.Done():
		var none T
		return none, errors.Join(errors.New("no reply"), ctx.Err())
	}
}

type simSession struct {
	leader.Session
	n *simNode
}

func (s simSession) Read(ctx context.Context, r leader.Request) (leader.Snapshot, error) {
	return call(ctx, s.n, func(ctx context.Context) (leader.Snapshot, error) { return s.Session.Read(ctx, r) })
}

func (s simSession) Swap(ctx context.Context, r leader.Request, version string, token int64) (leader.Snapshot, error) {
	return call(ctx, s.n, func(ctx context.Context) (leader.Snapshot, error) { return s.Session.Swap(ctx, r, version, token) })
}

func (s simSession) Release(ctx context.Context, r leader.Request, h leader.Handover) (leader.Snapshot, error) {
	return call(ctx, s.n, func(ctx context.Context) (leader.Snapshot, error) { return s.Session.Release(ctx, r, h) })
}

func (s simSession) Line(ctx context.Context) ([]leader.Candidate, error) {
	return call(ctx, s.n, s.Session.Line)
}

type simListener struct {
	leader.Listener
	n *simNode
}

func (l simListener) Announce(s leader.Snapshot) {
	if l.n.deaf.Load() || l.n.cutOff.Load() {
		return
	}
	go func() {
		if l.n.travel() {
			l.Listener.Announce(s)
		}
	}()
}
