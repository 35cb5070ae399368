package leader

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/tenure/tenure/internal/basics"
)

// A storeState is what the running electors on one store have in common. Through it a
// process polls once for an operator's orders and logs an outage once, however many
// elections it has.
type storeState struct {
	key         Store // in storeStates; nil for a store that cannot be a map's key
	stopPolling context.CancelFunc
	poller      sync.WaitGroup

	answered      chan struct{} // the store has answered an Elector whose orders are unread
	historyWrites chan struct{} // a semaphore

	// The rest is guarded by storeStates.
	electors map[*Elector]struct{}
	orders   *orders // nil until the first read is over
	outage   *outage // the latest
}

// storeStates is locked after an Elector's own lock, never before it.
var storeStates = struct {
	sync.Mutex
	byStore map[Store]*storeState
}{byStore: map[Store]*storeState{}}

// shareStore adds e to the electors on its store.
func shareStore(e *Elector) *storeState {
	storeStates.Lock()
	defer storeStates.Unlock()
	var key Store
	if basics.IsComparable(e.store) {
		key = e.store
	}
	s := storeStates.byStore[key]
	if s == nil {
		s = newStoreState(key, e)
	}
	if key != nil {
		storeStates.byStore[key] = s
	}
	s.electors[e] = struct{}{}
	return s
}

func newStoreState(key Store, first *Elector) *storeState {
	ctx, cancel := context.WithCancel(context.Background())
	s := &storeState{key: key, stopPolling: cancel, electors: map[*Elector]struct{}{}}
	s.answered, s.historyWrites = make(chan struct{}, 1), make(chan struct{}, maxHistoryWrites)
	if values, ok := first.store.(ValueStore); ok {
		s.poller.Go(func() { s.pollOrders(ctx, values, first.config) })
	} else {
		s.orders = &orders{}
	}
	return s
}

// leave undoes shareStore. The last Elector to leave waits for the poller to end.
func (s *storeState) leave(e *Elector) {
	storeStates.Lock()
	delete(s.electors, e)
	last := len(s.electors) == 0
	if last {
		delete(storeStates.byStore, s.key)
	}
	storeStates.Unlock()
	if last {
		s.stopPolling()
		s.poller.Wait()
	}
}

func (s *storeState) lastOrders() *orders {
	storeStates.Lock()
	defer storeStates.Unlock()
	return s.orders
}

// setOrders has the electors obey o, and those that start later too.
func (s *storeState) setOrders(o *orders) {
	storeStates.Lock()
	s.orders = o
	electors := slices.Collect(maps.Keys(s.electors))
	storeStates.Unlock()
	for _, e := range electors {
		e.update(func(now instant) { e.obey(now, o) })
	}
}
