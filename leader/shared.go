package leader

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/tenure/tenure/internal/basics"
	"github.com/tenure/tenure/internal/control"
)

// A storeState is what the running electors on one store have in common. Through it a
// process polls once for an operator's orders and logs an outage once, however many
// elections it has.
type storeState struct {
	key         Store // in storeStates; nil for a store that cannot be a map's key
	stopPolling context.CancelFunc
	poller      sync.WaitGroup

	historyWrites chan struct{} // a semaphore

	// The rest is guarded by storeStates.
	electors map[*Elector]struct{}
	orders   *control.Orders // nil until the first poll is over
	outage   *outage         // the latest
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
	s.historyWrites = make(chan struct{}, maxHistoryWrites)
	if values, ok := first.store.(ValueStore); ok {
		s.poller.Go(func() { s.pollOrders(ctx, values, first.config) })
	} else {
		s.orders = &control.Orders{}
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

func (s *storeState) lastOrders() *control.Orders {
	storeStates.Lock()
	defer storeStates.Unlock()
	return s.orders
}

// setOrders returns the electors that have yet to see the new orders.
func (s *storeState) setOrders(orders *control.Orders) []*Elector {
	storeStates.Lock()
	defer storeStates.Unlock()
	s.orders = orders
	return slices.Collect(maps.Keys(s.electors))
}
