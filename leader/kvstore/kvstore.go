package kvstore

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/tenure/tenure/leader"
)

var errClosed = errors.New("kvstore: the store is closed")

// A Store keeps elections and values in a [Register].
type Store struct {
	register Register
	lister   Lister  // nil if the register is none
	watcher  Watcher // likewise

	open     context.Context // ends with Close
	close    context.CancelFunc
	sweeping sync.WaitGroup

	mu      sync.Mutex
	watches map[string]*watch // by election
	sweepAt time.Time         // zero until the first request
}

var (
	_ leader.ValueStore = (*Store)(nil)
	_ leader.Inspector  = (*Store)(nil)
)

// New returns a store on r. It does no I/O.
func New(r Register) *Store {
	s := &Store{register: r, watches: map[string]*watch{}}
	s.lister, _ = r.(Lister)
	s.watcher, _ = r.(Watcher)
	s.open, s.close = context.WithCancel(context.Background())
	return s
}

// Join implements [leader.Store].
func (s *Store) Join(name string, c leader.Candidate, l leader.Listener) (leader.Session, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open.Err() != nil {
		return nil, errClosed
	}
	m := &session{store: s, name: name, self: c, listener: l}
	s.subscribe(m)
	return m, nil
}

// Close stops the store's watches, and makes every later request fail. It does not
// close the register, whose owner does that next.
func (s *Store) Close() error {
	s.mu.Lock()
	s.close()
	for _, w := range s.watches {
		w.stop()
	}
	clear(s.watches)
	s.mu.Unlock()
	s.sweeping.Wait()
	return nil
}

// ready returns why no request can be made.
func (s *Store) ready(ctx context.Context) error {
	if s.open.Err() != nil {
		return errClosed
	}
	return ctx.Err()
}
