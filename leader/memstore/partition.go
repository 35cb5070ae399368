package memstore

import (
	"context"

	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/kvstore"
)

// A node is the processes with one ID, which [Store.SetPartitioned] can cut off.
type node struct {
	register *register
	id       string
}

func (n node) cutOff() bool {
	n.register.mu.Lock()
	defer n.register.mu.Unlock()
	return n.register.cutOff[n.id]
}

// A session fails while its node is cut off.
type session struct {
	leader.Session
	node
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

// A listener hears nothing while its node is cut off.
type listener struct {
	leader.Listener
	node
}

func (l listener) Announce(s leader.Snapshot) {
	if !l.cutOff() {
		l.Listener.Announce(s)
	}
}
