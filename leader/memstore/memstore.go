// Package memstore is a [leader.Store] within one process, with switches for
// faults. Use it to test code that depends on an election; it leaves no
// goroutine behind, and works on the fake time of testing/synctest.
//
// Unlike a server it knows that it has lost nothing, so until [Store.Flush] the
// first election under a name is decided at once.
package memstore

import (
	"context"
	"time"

	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/kvstore"
)

// A Store holds elections and values in memory. Electors that share it share them.
type Store struct {
	register *register
	kv       *kvstore.Store
}

// New returns an empty store.
func New() *Store {
	r := &register{
		entries: map[kvstore.Key]map[string]entry{}, observers: map[string]kvstore.Observer{},
		ids: map[kvstore.Key]string{}, cutOff: map[string]bool{},
	}
	return &Store{r, kvstore.New(r)}
}

// Join implements [leader.Store].
func (s *Store) Join(name string, c leader.Candidate, l leader.Listener) (leader.Session, error) {
	n := &node{register: s.register, Candidate: c}
	inner, err := s.kv.Join(name, c, listener{l, n})
	if err != nil {
		return nil, err
	}
	seat := kvstore.Key{Kind: kvstore.Line, Name: name, Seat: c.Nonce}
	s.register.set(func() { s.register.ids[seat] = c.ID })
	return session{inner, n, seat}, nil
}

// Close makes every later request fail.
func (s *Store) Close() error { return s.kv.Close() }

// Value implements [leader.ValueStore].
func (s *Store) Value(ctx context.Context, key string) (leader.Value, error) {
	return s.kv.Value(ctx, key)
}

// SwapValue implements [leader.ValueStore].
func (s *Store) SwapValue(ctx context.Context, key, version string, data []byte, keep time.Duration) (leader.Value, error) {
	return s.kv.SwapValue(ctx, key, version, data, keep)
}

// Elections implements [leader.Inspector].
func (s *Store) Elections(ctx context.Context) ([]leader.Inspection, error) {
	return s.kv.Elections(ctx)
}

// Inspect implements [leader.Inspector].
func (s *Store) Inspect(ctx context.Context, name string) (leader.Inspection, error) {
	return s.kv.Inspect(ctx, name)
}

// SetDown makes every request fail, or work again.
func (s *Store) SetDown(down bool) { s.register.set(func() { s.register.down = down }) }

// SetPartitioned cuts the nodes with this ID off from their elections, or lets them
// back. A leader that is cut off loses its lease within one TTL.
func (s *Store) SetPartitioned(id string, cutOff bool) {
	s.register.set(func() { s.register.cutOff[id] = cutOff })
}

// SetMuted drops every announcement, so that nodes learn only by polling, or
// delivers them again.
func (s *Store) SetMuted(muted bool) { s.register.set(func() { s.register.muted = muted }) }

// Flush loses all data, as FLUSHALL does on Redis.
func (s *Store) Flush() {
	s.register.set(func() {
		s.register.flushed = true
		clear(s.register.entries)
	})
}
