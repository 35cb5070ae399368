package shard_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/internal/basics"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/memstore"
	"github.com/tenure/tenure/shard"
)

var seeds = flag.String("seeds", "1-16", "the seeds of TestSimulation, as `N` or N-M")

const (
	simTTL   = time.Second // some nodes have twice as much
	simKeys  = 40
	simNodes = 6 // at most, at a time
	simSteps = 30
)

// TestSimulation runs groups on fake time, through faults and with nodes that disagree on the
// number of shards. A seed fixes the faults, but not the order of goroutines within an instant.
func TestSimulation(t *testing.T) {
	t.Parallel()
	from, to, isRange := strings.Cut(*seeds, "-")
	if !isRange {
		to = from
	}
	first, err1 := strconv.ParseUint(from, 10, 64)
	last, err2 := strconv.ParseUint(to, 10, 64)
	testenv.Must(t, errors.Join(err1, err2))
	var terms, changes int
	for seed := first; seed <= last && !t.Failed(); seed++ {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, seed)
			defer w.end()
			w.run()
			w.mu.Lock()
			defer w.mu.Unlock()
			terms, changes = terms+w.terms, changes+w.changes
		})
	}
	t.Logf("%d seeds, %d terms, %d changes of the number of shards", last-first+1, terms, changes)
}

// A world is one run. The roster has a store of its own, so that it can be lost alone.
type world struct {
	t              *testing.T
	ctx            context.Context
	cancel         context.CancelFunc
	seed           uint64
	script         *rand.Rand // for the test's goroutine
	roster, shards *memstore.Store
	counts         [2]int // the numbers of shards that nodes are given
	nodes          []*simNode
	began          time.Time

	mu      sync.Mutex
	noise   *rand.Rand
	history []string
	owners  [simKeys]ownership // the latest of each key
	terms   int
	changes int
}

// An ownership is work on one shard.
type ownership struct {
	node  *simNode
	ctx   context.Context
	token int64
}

func newWorld(t *testing.T, seed uint64) *world {
	w := &world{t: t, seed: seed, roster: memstore.New(), shards: memstore.New(), began: time.Now()}
	w.ctx, w.cancel = context.WithCancel(context.Background())
	w.script, w.noise = rand.New(rand.NewPCG(seed, 1)), rand.New(rand.NewPCG(seed, 2))
	w.counts[0] = 1 + w.script.IntN(12)
	w.counts[1] = w.counts[0] + 1 + w.script.IntN(4)
	return w
}

func (w *world) upTo(d time.Duration) time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	return time.Duration(w.noise.Int64N(int64(d)))
}

func (w *world) oneIn(n time.Duration) bool { return w.upTo(n) == 0 }

func (w *world) note(format string, args ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.history = append(w.history, fmt.Sprintf("%9.4f  ", time.Since(w.began).Seconds())+fmt.Sprintf(format, args...))
}

func (w *world) run() {
	for range 3 {
		w.join()
	}
	for range simSteps {
		// Faults come in bursts, and with time to recover.
		time.Sleep(time.Duration(w.script.Int64N(int64(3*simTTL))) >> w.script.IntN(8))
		w.disturb()
	}
	w.note("the faults end")
	w.heal()
	if len(w.live()) == 0 {
		w.join()
	}
	time.Sleep(12 * simTTL)
	w.checkSettled()
}

func (w *world) live() []*simNode {
	return slices.DeleteFunc(slices.Clone(w.nodes), func(n *simNode) bool { return n.gone })
}

func (w *world) join() {
	n := &simNode{ValueStore: w.shards, w: w}
	count, ttl := w.counts[w.script.IntN(3)/2], simTTL
	if w.mixedTTLs() {
		ttl *= time.Duration(1 + w.script.IntN(2))
	}
	id := fmt.Sprint("node-", len(w.nodes)%7) // so that some share an ID
	var err error
	n.Group, err = shard.New(n, "tenants", count, leader.WithID(id), leader.WithTTL(ttl), leader.WithDrainTimeout(simTTL), quiet)
	testenv.Must(w.t, err)
	testenv.Must(w.t, n.Start())
	w.note("%s joins with %d shards and a TTL of %v", id, count, ttl)
	w.nodes = append(w.nodes, n)
	go n.WhileOwner(w.ctx, func(_ context.Context, i int) error { //nolint:errcheck // it ends with the node or the world
		return n.Shard(i).Do(w.ctx, func(ctx context.Context) error {
			w.checkOwnership(ctx, n, i)
			<-leader.Draining(ctx)
			if w.oneIn(4) {
				basics.Sleep(ctx, w.upTo(2*simTTL))
			}
			return nil
		})
	})
}

// mixedTTLs reports whether nodes differ in TTL. Such a run loses no data, since the promise
// then assumes that no node has a shorter TTL than a holder that it has not seen.
func (w *world) mixedTTLs() bool { return w.seed%3 == 0 }

func (w *world) disturb() {
	live := w.live()
	if len(live) == 0 || len(live) < simNodes && w.script.IntN(4) == 0 {
		w.join()
		return
	}
	n := live[w.script.IntN(len(live))]
	e := n.Shard(w.script.IntN(n.Len()))
	lose := func(stores ...*memstore.Store) {
		for _, s := range stores {
			if !w.mixedTTLs() {
				s.Flush()
			}
		}
	}
	cutOffAll := func() {
		for _, other := range live {
			if other.Len() == n.Len() {
				other.cutOff.Store(true)
			}
		}
	}
	faults := []struct {
		name string
		do   func()
	}{
		{"stops", func() { n.stopAfter(0) }},
		{"crashes", func() { n.cutOff.Store(true); n.stopAfter(2 * simTTL) }},
		{"is cut off", func() { n.cutOff.Store(true) }},
		{"is cut off with all that agree with it", cutOffAll},
		{"is cut off with all that agree with it, and the roster is lost", func() { cutOffAll(); lose(w.roster) }},
		{"hears no announcements", func() { n.deaf.Store(true) }},
		{"has a bad link", func() { n.flaky.Store(true) }},
		{"resigns a shard", func() { go e.Resign(w.ctx) }}, //nolint:errcheck // it may not lead
		{"pauses a shard", func() { go e.Pause(w.ctx) }},   //nolint:errcheck // it may be cut off
		{"is cordoned", func() { w.cordon(n.ID()) }},
		{"sees the roster lost", func() { lose(w.roster) }},
		{"sees all data lost", func() { lose(w.roster, w.shards) }},
		{"sees the roster out of reach", func() { w.roster.SetDown(true) }},
		{"sees everything heal", w.heal},
		{"sees everything heal", w.heal},
		{"sees everything heal", w.heal},
	}
	fault := faults[w.script.IntN(len(faults))]
	w.note("%s %s", n.ID(), fault.name)
	fault.do()
}

func (w *world) cordon(ids ...string) { cordon(w.t, w.shards, ids...) }

func (w *world) heal() {
	synctest.Wait() // for calls of Pause
	w.roster.SetDown(false)
	w.cordon()
	for _, n := range w.live() {
		n.cutOff.Store(false)
		n.deaf.Store(false)
		n.flaky.Store(false)
		for i := range n.Len() {
			n.Shard(i).Resume()
		}
	}
}

// checkOwnership is called as work on a shard begins, which is when any overlap would.
func (w *world) checkOwnership(ctx context.Context, n *simNode, i int) {
	token, _ := leader.Token(ctx)
	w.note("%s owns shard %d of %d with token %d", n.ID(), i, n.Len(), token)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.terms++
	for k, before := range w.owners {
		key := strconv.Itoa(k)
		if n.Of(key) != i {
			continue
		}
		w.owners[k] = ownership{n, ctx, token}
		switch {
		case before.node == nil:
		case before.ctx.Err() == nil || before.node != n && before.node.For(key).IsLeader():
			w.t.Errorf("at %v key %s has two owners, %s and %s", time.Since(w.began), key, before.node.ID(), n.ID())
		case token <= before.token:
			w.t.Errorf("at %v the token of key %s fell from %d to %d", time.Since(w.began), key, before.token, token)
		case k == 0 && before.node.Len() != n.Len():
			w.changes++
		}
	}
}

// checkSettled wants even and lasting shares among the nodes of one number, and an error on the rest.
func (w *world) checkSettled() {
	var owners []*shard.Group
	for _, n := range w.live() {
		if err := n.Status().Err; err == nil {
			owners = append(owners, n.Group)
		} else if !errors.Is(err, shard.ErrCountMismatch) || len(n.Status().Owned) > 0 {
			w.t.Errorf("%s has the status %v", n.ID(), n.Status())
		}
	}
	if len(owners) == 0 || slices.ContainsFunc(owners, func(g *shard.Group) bool { return g.Len() != owners[0].Len() }) {
		w.t.Fatal("the nodes without an error do not have one number of shards")
	}
	wantEven(w.t, owners...)
	before := moves(owners...)
	time.Sleep(4 * simTTL)
	want(w.t, "moves at rest", moves(owners...), before)
	for _, g := range owners {
		want(w.t, "shards whose owner "+g.ID()+" does not know", g.Status().Unowned, 0)
	}
}

func (w *world) end() {
	if w.t.Failed() {
		w.note("the end")
		w.mu.Lock()
		w.t.Logf("seed %d:\n%s", w.seed, strings.Join(w.history, "\n"))
		w.mu.Unlock()
	}
	w.cancel()
	for _, n := range w.nodes {
		_ = n.Stop(context.Background()) // no request gets through any more
	}
	testenv.Must(w.t, errors.Join(w.roster.Close(), w.shards.Close()))
}
