package leader

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
)

// A tally counts a term's running work, in stripes so that cores do not contend.
// Nested work must use the stripe of the work around it: then a closed stripe that
// has emptied admits nothing more, and the stripes can be read one after another.
type tally []stripe

type stripe struct {
	n atomic.Int64 // oneUnit for each unit of work, plus closed

	mu      sync.Mutex
	waiting []*work  // on whose Done somebody may wait
	_       [24]byte // fills a cache line
}

const (
	closed  = 1
	oneUnit = 2
)

func newTally() tally { return make(tally, min(runtime.GOMAXPROCS(0), 8)) }

// A pool tends to give each core its own item back.
var (
	lastCore atomic.Uint32
	cores    = sync.Pool{New: func() any { return new(lastCore.Add(1)) }}
)

func (t tally) stripe() *stripe {
	core := cores.Get().(*uint32)
	s := &t[*core%uint32(len(t))]
	cores.Put(core)
	return s
}

// enter counts one unit in any case, and reports whether the tally is open.
func (s *stripe) enter() bool { return s.n.Add(oneUnit)&closed == 0 }

// leave reports whether that may have made the tally idle.
func (s *stripe) leave() bool { return s.n.Add(-oneUnit) == closed }

// enlist gives w its joined context, unless it has one.
func (s *stripe) enlist(w *work, both context.Context, cancel context.CancelCauseFunc) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if w.joined.Load() {
		return false
	}
	w.both, w.cancel, w.place, s.waiting = both, cancel, len(s.waiting), append(s.waiting, w)
	w.joined.Store(true)
	return true
}

func (s *stripe) delist(w *work) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if last := len(s.waiting) - 1; w.place >= 0 {
		moved := s.waiting[last]
		s.waiting[w.place], moved.place = moved, w.place
		s.waiting[last], s.waiting, w.place = nil, s.waiting[:last], -1
	}
}

// wake ends the contexts of the waiting work whose scope has ended. That calls into
// their parents, which may be the user's, so it is done under no lock.
func (t tally) wake() {
	var waiting []*work
	for i := range t {
		t[i].mu.Lock()
		waiting = append(waiting, t[i].waiting...)
		t[i].mu.Unlock()
	}
	if waiting != nil {
		go func() {
			for _, w := range waiting {
				w.join()
			}
		}()
	}
}

func (t tally) close() {
	for i := range t {
		t[i].n.Or(closed)
	}
}

// idle reports whether the tally is closed and all work has left.
func (t tally) idle() bool {
	for i := range t {
		if t[i].n.Load() != closed {
			return false
		}
	}
	return true
}
