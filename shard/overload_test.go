package shard_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/memstore"
	"github.com/tenure/tenure/shard"
)

// A slowStore serves one request at a time, in order, and drops those that are given up.
type slowStore struct {
	leader.Store
	busy    chan struct{}
	service time.Duration
}

func (s *slowStore) Join(name string, c leader.Candidate, l leader.Listener) (leader.Session, error) {
	session, err := s.Store.Join(name, c, l)
	return slowSession{session, s}, err
}

// serve waits for a request's turn. If ctx ends meanwhile, the request then fails.
func (s *slowStore) serve(ctx context.Context) {
	select {
	case s.busy <- struct{}{}:
		time.Sleep(s.service)
		<-s.busy
	case <-ctx.Done():
	}
}

type slowSession struct {
	leader.Session
	store *slowStore
}

func (s slowSession) Read(ctx context.Context, r leader.Request) (leader.Snapshot, error) {
	s.store.serve(ctx)
	return s.Session.Read(ctx, r)
}

func (s slowSession) Swap(ctx context.Context, r leader.Request, version string, token int64) (leader.Snapshot, error) {
	s.store.serve(ctx)
	return s.Session.Swap(ctx, r, version, token)
}

func (s slowSession) Release(ctx context.Context, r leader.Request, h leader.Handover) (leader.Snapshot, error) {
	s.store.serve(ctx)
	return s.Session.Release(ctx, r, h)
}

func (s slowSession) Line(ctx context.Context) ([]leader.Candidate, error) {
	s.store.serve(ctx)
	return s.Session.Line(ctx)
}

func TestManyNodesRecoverOnAStoreWithLittleRoom(t *testing.T) {
	t.Parallel()
	onFakeTime(t, func(t *testing.T, store *memstore.Store) {
		// That is three times the load at rest. One poll of every shard by every node takes 4 s.
		slow := &slowStore{Store: store, busy: make(chan struct{}, 1), service: time.Second / 300}
		var groups []*shard.Group
		for i := range 20 {
			groups = append(groups, join(t, slow, fmt.Sprint("node-", i), 64))
		}
		time.Sleep(3 * ttl)
		wantEven(t, groups...)

		before := moves(groups...)
		store.SetDown(true)
		time.Sleep(3 * ttl)
		store.Flush()
		store.SetDown(false)
		time.Sleep(2 * ttl)
		wantEven(t, groups...)
		want(t, "moves", moves(groups...)-before, 64)
	})
}
