package testenv

import (
	"crypto/rand"
	"testing"
	"time"

	"github.com/tenure/tenure/leader"
)

type deaf struct{}

func (deaf) Announce(leader.Snapshot) {}
func (deaf) Wake()                    {}
func (deaf) Cut()                     {}

// Hold writes a term of the node "first" that nobody renews, and returns how to release
// it. After the release the next election need not wait, however long its TTL.
func Hold(tb testing.TB, store leader.Store, name string, ttl time.Duration) (release func()) {
	tb.Helper()
	self := leader.Candidate{Nonce: rand.Text(), ID: "first", TTL: ttl}
	join := func() leader.Session {
		session, err := store.Join(name, self, deaf{})
		Must(tb, err)
		return session
	}
	session := join()
	defer session.Close()
	s, err := session.Read(tb.Context(), leader.Request{Seq: 1})
	Must(tb, err)
	_, err = session.Swap(tb.Context(), leader.Request{Seq: 2}, s.Version, 1)
	Must(tb, err)
	return func() {
		session := join()
		defer session.Close()
		_, err := session.Release(tb.Context(), leader.Request{Seq: 3}, leader.Handover{Token: 1, Next: 2})
		Must(tb, err)
	}
}

// LeaveSeat puts a candidate in line that never polls again.
func LeaveSeat(tb testing.TB, store leader.Store, name string, ttl time.Duration) {
	tb.Helper()
	session, err := store.Join(name, leader.Candidate{Nonce: rand.Text(), ID: "crashed", TTL: ttl}, deaf{})
	Must(tb, err)
	defer session.Close()
	_, err = session.Read(tb.Context(), leader.Request{Seq: 1, Standing: true})
	Must(tb, err)
}
