package redisstore_test

import (
	"context"
	"crypto/rand"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
)

// A hand is a candidate that the test plays.
type hand struct {
	leader.Session
	tb         testing.TB
	request    leader.Request
	heard      chan leader.Snapshot
	woken, cut chan struct{}
}

func join(t *testing.T, url string) *hand { return joinAs(t, open(t, url), name) }

// joinAs returns a hand whose TTL lets it keep a vote, and its place in line, as long as any.
func joinAs(t *testing.T, store leader.Store, name string) *hand {
	return joinWith(t, store, name, time.Hour)
}

func joinWith(tb testing.TB, store leader.Store, name string, ttl time.Duration) *hand {
	h := &hand{tb: tb, request: leader.Request{Standing: true, TTL: ttl},
		heard: make(chan leader.Snapshot, 100), woken: make(chan struct{}, 100), cut: make(chan struct{}, 100)}
	var err error
	h.Session, err = store.Join(name, leader.Candidate{Nonce: rand.Text(), ID: "hand", TTL: ttl}, h)
	testenv.Must(tb, err)
	tb.Cleanup(h.Close)
	return h
}

func (h *hand) Announce(s leader.Snapshot) { offer(h.heard, s) }
func (h *hand) Wake()                      { offer(h.woken, struct{}{}) }
func (h *hand) Cut()                       { offer(h.cut, struct{}{}) }

// offer drops v if c is full, because a listener must not block.
func offer[T any](c chan<- T, v T) {
	select {
	case c <- v:
	default:
	}
}

func receive[T any](t *testing.T, c <-chan T) (v T) {
	t.Helper()
	testenv.Eventually(t, "the store to call its listener", func() bool { return len(c) > 0 })
	return <-c
}

func (h *hand) next() (context.Context, leader.Request) {
	ctx, cancel := context.WithTimeout(h.tb.Context(), testenv.Patience)
	h.tb.Cleanup(cancel)
	h.request.Seq++
	return ctx, h.request
}

func (h *hand) must(s leader.Snapshot, err error) leader.Snapshot {
	h.tb.Helper()
	testenv.Must(h.tb, err)
	return s
}

func (h *hand) read() leader.Snapshot { return h.must(h.Read(h.next())) }

func (h *hand) swap(version string, token int64) leader.Snapshot {
	ctx, r := h.next()
	return h.must(h.Swap(ctx, r, version, token))
}

func (h *hand) release(token int64) leader.Snapshot {
	ctx, r := h.next()
	return h.must(h.Release(ctx, r, leader.Handover{Token: token, Next: token + 1}))
}
