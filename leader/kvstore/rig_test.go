package kvstore_test

import (
	"context"
	"maps"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/kvstore"
)

const (
	ttl      = 3 * time.Second
	election = "billing"
)

var recordKey = kvstore.Key{Kind: kvstore.Record, Name: election}

// A server is a [kvstore.Lister] and a [kvstore.Watcher] that tests can tamper with.
type server struct {
	mu        sync.Mutex
	entries   map[kvstore.Key]stored
	observers map[kvstore.Observer]string
	revs      int
	epoch     string
	ageless   bool
	calls     []string
	// before may delay a call, or fail it.
	before func(ctx context.Context, key kvstore.Key) error
}

type stored struct {
	kvstore.Entry
	written time.Time
}

func newServer() *server {
	return &server{entries: map[kvstore.Key]stored{}, observers: map[kvstore.Observer]string{}}
}

func (s *server) set(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

// serve runs one call.
func (s *server) serve(ctx context.Context, op string, key kvstore.Key, f func() error) (err error) {
	var before func(context.Context, kvstore.Key) error
	s.set(func() { before, s.calls = s.before, append(s.calls, op+" "+string(key.Kind)) })
	if before != nil {
		err = before(ctx, key)
	}
	if err == nil {
		s.set(func() { err = f() })
	}
	return err
}

// took returns the calls since it was last asked.
func (s *server) took() (calls string) {
	s.set(func() { calls, s.calls = strings.Join(s.calls, ", "), nil })
	return calls
}

func (s *server) entry(key kvstore.Key) kvstore.Entry {
	e, ok := s.entries[key]
	e.Epoch = s.epoch
	if s.ageless {
		e.Age = leader.AgeUnknown
	} else if ok {
		e.Age = time.Since(e.written)
	}
	return e.Entry
}

func (s *server) put(key kvstore.Key, e kvstore.Entry) {
	s.revs++
	e.Rev = strconv.Itoa(s.revs)
	s.entries[key] = stored{e, time.Now()}
}

func (s *server) count(kind kvstore.Kind) (n int) {
	s.set(func() {
		for key := range s.entries {
			if key.Kind == kind {
				n++
			}
		}
	})
	return n
}

func (s *server) Get(ctx context.Context, key kvstore.Key) (e kvstore.Entry, err error) {
	err = s.serve(ctx, "get", key, func() error { e = s.entry(key); return nil })
	return e, err
}

func (s *server) CompareAndSwap(ctx context.Context, key kvstore.Key, old kvstore.Entry, w kvstore.Write) (e kvstore.Entry, err error) {
	var audience map[kvstore.Observer]string
	err = s.serve(ctx, "swap", key, func() error {
		if old.Rev != s.entries[key].Rev || old.Epoch != s.epoch {
			return leader.ErrConflict
		}
		s.put(key, kvstore.Entry{Data: w.Data})
		e = s.entry(key)
		if w.Notify {
			audience = maps.Clone(s.observers)
		}
		return nil
	})
	for o, name := range audience {
		if name == key.Name {
			o.Changed(e)
		}
	}
	return e, err
}

func (s *server) List(ctx context.Context, kind kvstore.Kind, name string) (map[kvstore.Key]kvstore.Entry, error) {
	found := map[kvstore.Key]kvstore.Entry{}
	return found, s.serve(ctx, "list", kvstore.Key{Kind: kind}, func() error {
		for key := range s.entries {
			if key.Kind == kind && (name == "" || key.Name == name) {
				found[key] = s.entry(key)
			}
		}
		return nil
	})
}

func (s *server) Delete(ctx context.Context, key kvstore.Key, old kvstore.Entry) error {
	return s.serve(ctx, "delete", key, func() error {
		if old.Rev != s.entries[key].Rev {
			return leader.ErrConflict
		}
		delete(s.entries, key)
		return nil
	})
}

func (s *server) Watch(name string, o kvstore.Observer) (stop func()) {
	s.set(func() { s.observers[o] = name })
	return func() { s.set(func() { delete(s.observers, o) }) }
}

// A player is a candidate whose requests a test makes.
type player struct {
	leader.Candidate
	leader.Session
	t       *testing.T
	request leader.Request
}

func candidate(id string) leader.Candidate {
	return leader.Candidate{Nonce: "NONCE" + id, ID: id, Address: "http://" + id, TTL: ttl}
}

func join(t *testing.T, store leader.Store, name string, c leader.Candidate) *player {
	p := &player{Candidate: c, t: t, request: leader.Request{Standing: true, TTL: c.TTL}}
	var err error
	p.Session, err = store.Join(name, c, p)
	testenv.Must(t, err)
	return p
}

// player joins as a process of its own.
func (s *server) player(t *testing.T, id string) *player {
	return join(t, kvstore.New(s), election, candidate(id))
}

func (*player) Announce(leader.Snapshot) {}
func (*player) Wake()                    {}
func (*player) Cut()                     {}

func (p *player) send(call func(context.Context, leader.Request) (leader.Snapshot, error)) leader.Snapshot {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.t.Context(), testenv.Patience)
	defer cancel()
	p.request.Seq++
	s, err := call(ctx, p.request)
	testenv.Must(p.t, err)
	return s
}

func (p *player) read() leader.Snapshot { return p.send(p.Read) }

func (p *player) swap(version string, token int64) leader.Snapshot {
	return p.send(func(ctx context.Context, r leader.Request) (leader.Snapshot, error) {
		return p.Swap(ctx, r, version, token)
	})
}

func (p *player) take(token int64) leader.Snapshot { return p.swap(p.read().Version, token) }

func (p *player) release(h leader.Handover) leader.Snapshot {
	return p.send(func(ctx context.Context, r leader.Request) (leader.Snapshot, error) { return p.Release(ctx, r, h) })
}

// line returns the IDs of those in line.
func (p *player) line() string {
	line, err := p.Line(p.t.Context())
	testenv.Must(p.t, err)
	ids := make([]string, len(line))
	for i, c := range line {
		ids[i] = c.ID
	}
	return strings.Join(ids, " ")
}

func want[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}
