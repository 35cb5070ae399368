package memstore

import (
	"context"
	"sync/atomic"

	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/kvstore"
)

// A node is one candidate, which [Store.SetPartitioned] can cut off.
type node struct {
	register *register
	leader.Candidate
	swapping atomic.Uint64 // the Seq of the swap under way, or zero
}

func (n *node) cutOff() bool {
	n.register.mu.Lock()
	defer n.register.mu.Unlock()
	return n.register.cutOff[n.ID]
}

// A session fails while its node is cut off.
type session struct {
	leader.Session
	*node
	seat kvstore.Key
}

func (s session) Close() {
	s.Session.Close()
	s.register.set(func() { delete(s.register.ids, s.seat) })
}

func (s session) Read(ctx context.Context, r leader.Request) (leader.Snapshot, error) {
	if s.cutOff() {
		return leader.Snapshot{}, errUnreachable
	}
	return s.Session.Read(ctx, r)
}

func (s session) Swap(ctx context.Context, r leader.Request, version string, token int64) (leader.Snapshot, error) {
	if s.cutOff() {
		return leader.Snapshot{}, errUnreachable
	}
	s.swapping.Store(r.Seq)
	defer s.swapping.Store(0)
	return s.Session.Swap(ctx, r, version, token)
}

func (s session) Release(ctx context.Context, r leader.Request, h leader.Handover) (leader.Snapshot, error) {
	if s.cutOff() {
		return leader.Snapshot{}, errUnreachable
	}
	return s.Session.Release(ctx, r, h)
}

func (s session) Line(ctx context.Context) ([]leader.Candidate, error) {
	if s.cutOff() {
		return nil, errUnreachable
	}
	return s.Session.Line(ctx)
}

// A listener hears nothing while its node is cut off. Of its own swap it learns from the
// reply, which an announcement within one process would otherwise always overtake.
type listener struct {
	leader.Listener
	*node
}

func (l listener) Announce(s leader.Snapshot) {
	own := s.Nonce == l.Nonce && s.Seq != 0 && s.Seq == l.swapping.Load()
	if !own && !l.cutOff() {
		l.Listener.Announce(s)
	}
}
