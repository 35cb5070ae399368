// Package storetest checks that a [leader.Store] keeps the contract on which the
// promise of package leader rests.
package storetest

import (
	"context"
	"crypto/rand"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/tenure/tenure/leader"
)

// A Backend is one set of servers.
type Backend struct {
	// Open returns a store on those servers, as another process would have. The
	// suite closes it when the case ends.
	Open func() (leader.Store, error)
	// Lose deletes everything that the servers hold for the named election.
	Lose func(name string) error
	// PollsOnly says that the store makes no announcements.
	PollsOnly bool
}

// Run runs the suite. It calls backend for each case. Each case uses names of its
// own, so the cases may share servers. The cases for [leader.ValueStore],
// [leader.Inspector] and a record's age run if the store has them.
func Run(t *testing.T, backend func(t *testing.T) Backend) {
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			c.run(&election{T: t, backend: backend(t), name: "storetest-" + rand.Text()})
		})
	}
}

const (
	patience = 30 * time.Second
	longTTL  = 5 * time.Minute
	// firstToken is as large as real tokens, and shows any rounding.
	firstToken = 1_800_000_000_000_001
)

type election struct {
	*testing.T
	backend Backend
	name    string
}

func (e *election) must(err error) {
	e.Helper()
	if err != nil {
		e.Fatal(err)
	}
}

func (e *election) eventually(what string, cond func() bool) {
	e.Helper()
	for deadline := time.Now().Add(patience); !cond(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			e.Fatalf("gave up waiting for %s", what)
		}
	}
}

// patient returns a context for one request.
func (e *election) patient() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	e.Cleanup(cancel)
	return ctx
}

func (e *election) open() leader.Store {
	e.Helper()
	store, err := e.backend.Open()
	e.must(err)
	e.Cleanup(func() { e.must(store.Close()) })
	return store
}

// A member is a candidate that the suite plays by hand.
type member struct {
	leader.Candidate
	e       *election
	session leader.Session
	request leader.Request

	mu    sync.Mutex
	heard []leader.Record
}

func (e *election) join(id string, changes ...func(*leader.Candidate)) *member {
	e.Helper()
	m := &member{e: e, Candidate: leader.Candidate{Nonce: rand.Text(), ID: id, Address: "http://127.0.0.1:8080", TTL: longTTL}}
	for _, change := range changes {
		change(&m.Candidate)
	}
	m.request = leader.Request{Standing: true, TTL: m.TTL}
	var err error
	m.session, err = e.open().Join(e.name, m.Candidate, m)
	e.must(err)
	e.Cleanup(m.session.Close)
	return m
}

func (m *member) Wake() {}
func (m *member) Cut()  {}

func (m *member) Announce(s leader.Snapshot) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.heard = append(m.heard, s.Record)
}

func (m *member) hasHeard(match func(leader.Record) bool) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.ContainsFunc(m.heard, match)
}

func (m *member) try(call func(context.Context, leader.Request) (leader.Snapshot, error)) (leader.Snapshot, error) {
	m.request.Seq++
	return call(m.e.patient(), m.request)
}

func (m *member) send(call func(context.Context, leader.Request) (leader.Snapshot, error)) leader.Snapshot {
	m.e.Helper()
	s, err := m.try(call)
	m.e.must(err)
	return s
}

func (m *member) read() leader.Snapshot {
	m.e.Helper()
	return m.send(m.session.Read)
}

func (m *member) swapCall(version string, token int64) func(context.Context, leader.Request) (leader.Snapshot, error) {
	return func(ctx context.Context, r leader.Request) (leader.Snapshot, error) {
		return m.session.Swap(ctx, r, version, token)
	}
}

func (m *member) swap(version string, token int64) leader.Snapshot {
	m.e.Helper()
	return m.send(m.swapCall(version, token))
}

func (m *member) release(token int64, to string) leader.Snapshot {
	m.e.Helper()
	return m.send(func(ctx context.Context, r leader.Request) (leader.Snapshot, error) {
		return m.session.Release(ctx, r, leader.Handover{Token: token, Next: token + 1, To: to})
	})
}

// take makes m the holder, whatever the record says.
func (m *member) take(token int64) leader.Snapshot {
	m.e.Helper()
	s := m.swap(m.read().Version, token)
	m.wantHolds(s, token)
	return s
}

func (m *member) wantHolds(s leader.Snapshot, token int64) {
	m.e.Helper()
	want := leader.Record{State: leader.Held, Version: s.Version, Token: token, TTL: m.TTL, Nonce: m.Nonce, ID: m.ID, Address: m.Address, Seq: s.Seq}
	if s.Record != want || s.Version == "" {
		m.e.Fatalf("the record is\n%+v, want\n%+v", s.Record, want)
	}
}

func (m *member) line() []leader.Candidate {
	m.e.Helper()
	line, err := m.session.Line(m.e.patient())
	m.e.must(err)
	return line
}
