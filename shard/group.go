package shard

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/tenure/tenure/internal/basics"
	"github.com/tenure/tenure/internal/shardname"
	"github.com/tenure/tenure/internal/steering"
	"github.com/tenure/tenure/leader"
)

// MaxShards is the most shards that a [Group] may have.
const MaxShards = 4096

// maxName leaves room for what the names of a group's elections add.
const maxName = 200

// A Group is one node's part in a group of shards. It is safe for concurrent use.
type Group struct {
	name     string
	shards   []*leader.Elector
	balancer *balancer

	impatient context.Context // ends when the context of a Stop does
	hurry     context.CancelFunc
	done      chan struct{} // closed when the Group has stopped
	stopErr   error         // set before done is closed

	mu                sync.Mutex
	started, stopping bool
}

// New returns a Group that divides keys into so many shards, from 1 to [MaxShards]. It does
// no I/O. All nodes must be given the same name and number. A name is 1 to 200 bytes of text
// without braces.
//
// The options apply to every shard. A priority has no effect on the shares, and a node that
// only observes owns nothing but knows every owner.
func New(store leader.Store, name string, shards int, opts ...leader.Option) (*Group, error) {
	if shards < 1 || shards > MaxShards {
		return nil, fmt.Errorf("shard: %d shards are out of range: use 1 to %d, such as 64", shards, MaxShards)
	}
	// A plain elector checks the arguments, so that an error shows the name as it was given.
	plain, err := leader.New(store, name, opts...)
	if err != nil {
		return nil, fmt.Errorf("shard: %w", err)
	}
	if name = plain.Name(); len(name) > maxName {
		return nil, fmt.Errorf("shard: group name %.32q... has %d bytes: use at most %d", name, len(name), maxName)
	}

	g := &Group{name: name, shards: make([]*leader.Elector, shards), done: make(chan struct{})}
	nonce, reports := rand.Text(), newReports(shards)
	electors := make([]steering.Elector, shards)
	for i := range shards {
		suffix := strconv.Itoa(i)
		control := &steering.Control{Nonce: nonce + suffix, Report: func(v steering.View) { reports.add(i, suffix, v) }}
		election := shardname.Shard{Group: name, Index: i, Count: shards}
		g.shards[i], err = leader.New(store, election.String(), append(slices.Clip(opts), leader.WithSteering(control))...)
		if err != nil {
			return nil, fmt.Errorf("shard: %w", err)
		}
		electors[i] = control.Elector
	}
	g.balancer = newBalancer(store, name, nonce, electors, reports)
	g.impatient, g.hurry = context.WithCancel(context.Background())
	return g, nil
}

// Name returns the name of the group.
func (g *Group) Name() string { return g.name }

// ID returns the ID of this node.
func (g *Group) ID() string { return g.shards[0].ID() }

// Len returns the number of shards.
func (g *Group) Len() int { return len(g.shards) }

// Of returns the shard of key, which may be any text. That is the first eight bytes of the
// key's SHA-256, as a big-endian number, modulo the number of shards. No release changes it.
func (g *Group) Of(key string) int {
	sum := sha256.Sum256([]byte(key))
	return int(binary.BigEndian.Uint64(sum[:]) % uint64(len(g.shards)))
}

// For returns the elector of the key's shard.
func (g *Group) For(key string) *leader.Elector { return g.shards[g.Of(key)] }

// Shard returns the elector of shard i, and panics unless 0 <= i < [Group.Len].
//
// It is like any other, but the group starts and stops it, so Start, Run and Stop fail.
// Resign gives the shard to its planned successor, the only node in line and so the only
// one that Transfer can name; the group then evens out the shares again. Pause keeps this
// node from owning this one shard, even if that leaves the shares uneven.
func (g *Group) Shard(i int) *leader.Elector { return g.shards[i] }

// WhileOwner runs fn for each shard that this node owns, once in every term and each in a
// goroutine of its own. It blocks until ctx ends, and returns ctx.Err(), or until the Group
// has stopped, and returns nil.
//
// The context of fn carries the shard's [leader.Token], and ends as soon as the shard begins
// to move, which it does when fn has returned. If fn fails, the node keeps the shard and runs
// fn again after a wait that doubles from a tenth of the TTL to one TTL.
func (g *Group) WhileOwner(ctx context.Context, fn func(ctx context.Context, shard int) error) error {
	if fn == nil {
		return errors.New("shard: the function is nil")
	}
	var loops sync.WaitGroup
	for i, e := range g.shards {
		loops.Go(func() {
			_ = e.WhileLeader(ctx, func(ctx context.Context) error { return fn(ctx, i) }) // nil or ctx.Err()
		})
	}
	loops.Wait()
	return ctx.Err()
}

// Start joins the group and returns at once, also while the store is down. In a new group
// the shards get their first owners after one TTL.
func (g *Group) Start() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.stopping:
		return leader.ErrStopped
	case g.started:
		return fmt.Errorf("shard: the group %q is already started", g.name)
	}
	if err := g.balancer.start(); err != nil {
		g.beginStop()
		return fmt.Errorf("shard: starting the group %q: %w", g.name, err)
	}
	g.started = true
	return nil
}

// Run starts the Group, and stops it with a full drain when ctx ends. It returns the error
// of [Group.Start] or [Group.Stop], and also returns if somebody else calls Stop.
func (g *Group) Run(ctx context.Context) error {
	if err := g.Start(); err != nil {
		return err
	}
	basics.Await(ctx, g.done)
	return g.Stop(context.Background())
}

// Stop leaves the group for good. It first drains this node's shards, all at the same
// time, and hands each to its next owner. Stop may be called more than once.
//
// If ctx ends first, Stop cancels the work and returns ctx.Err(); each shard is still
// released as soon as its work has returned. Given the context of work on one of the
// shards, Stop only begins to stop.
func (g *Group) Stop(ctx context.Context) error {
	g.mu.Lock()
	g.beginStop()
	g.mu.Unlock()
	election, _ := leader.Election(ctx)
	if s, ok := shardname.ParseShard(election); ok && s.Group == g.name && ctx.Err() == nil {
		return nil
	}
	if basics.Await(ctx, g.done) {
		return g.stopErr
	}
	g.hurry()
	return ctx.Err()
}

// beginStop is called with the lock held.
func (g *Group) beginStop() {
	if !g.stopping {
		g.stopping = true
		go g.stop(g.started)
	}
}

func (g *Group) stop(started bool) {
	defer close(g.done)
	defer g.hurry()
	b := g.balancer
	if started {
		// Moving the shards by the plan leaves the others even. If a planned owner is slow to
		// stand, stopping the elector passes the shard to whoever does.
		select {
		case <-b.leave():
		case <-time.After(b.self.TTL / 10):
		case <-g.impatient.Done():
		}
	}
	errs := make([]error, len(g.shards))
	stopEach := func(chosen func(leader.Role) bool) {
		var stopping sync.WaitGroup
		for i, e := range g.shards {
			if chosen(e.Status().Role) {
				stopping.Go(func() { errs[i] = b.shards[i].elector.Stop(g.impatient) })
			}
		}
		stopping.Wait()
	}
	// The other shards go on following during the drain, so that requests still find their owners.
	stopEach(func(r leader.Role) bool { return r == leader.RoleLeader || r == leader.RoleDraining })
	stopEach(func(leader.Role) bool { return true })
	b.stop() // only now, because a shard that drains needs the lease on the number of shards

	errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil || errors.Is(err, context.Canceled) })
	if len(errs) > 0 {
		g.stopErr = fmt.Errorf("shard: %d shards of %q were not handed over, the first because: %w", len(errs), g.name, errs[0])
	}
}
