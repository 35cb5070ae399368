package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tenure/tenure/internal/witness"
)

// customers is how many orders are under way at a time.
const customers = 8

// sendOrders sends orders for random tenants until stop is called. It never sends one again.
func (f *fleet) sendOrders() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var (
		senders sync.WaitGroup
		last    atomic.Int64
		names   = allTenants()
	)
	for range customers {
		senders.Go(func() {
			for ctx.Err() == nil {
				var r receipt
				tenant, sent := names[rand.N(len(names))], time.Now()
				if err := f.post("/tenants/"+tenant+"/orders", fmt.Sprint(last.Add(1)), &r); err != nil {
					f.orders.noteFailure(err)
				} else {
					f.orders.owners[tenant].Saw(r.Replica, r.Token, sent, time.Now())
				}
			}
		})
	}
	return func() {
		cancel()
		senders.Wait()
	}
}

// A ledger is what became of the orders. It is safe for concurrent use.
type ledger struct {
	owners map[string]*witness.Witness // by tenant

	mu     sync.Mutex
	taken  map[string]int // how often a replica took each order
	failed []error
}

func newLedger() *ledger {
	l := &ledger{owners: map[string]*witness.Witness{}, taken: map[string]int{}}
	for _, tenant := range allTenants() {
		l.owners[tenant] = new(witness.Witness)
	}
	return l
}

func (l *ledger) noteTaken(order string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.taken[order]++
}

func (l *ledger) noteFailure(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.failed = append(l.failed, err)
}

func (l *ledger) count() (taken int, failed []error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.taken), slices.Clone(l.failed)
}

// check returns an error if a tenant has had two owners, or an order was taken twice.
func (l *ledger) check() error {
	for tenant, seen := range l.owners {
		if err := seen.Check(); err != nil {
			return fmt.Errorf("%s: %w", tenant, err)
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for order, times := range l.taken {
		if times > 1 {
			return fmt.Errorf("order %s was taken %d times", order, times)
		}
	}
	return nil
}
