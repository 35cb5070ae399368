package shard

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tenure/tenure/internal/shardname"
	"github.com/tenure/tenure/internal/steering"
	"github.com/tenure/tenure/leader"
)

// A balancer is the loop that keeps a node on the roster and steers its electors by the
// plan. Apart from the roster's lease it only advises: the elections decide.
type balancer struct {
	steering.Settings
	self    leader.Candidate
	reports *reports

	cancel    context.CancelFunc
	running   sync.WaitGroup // the loop and its moves
	moveSlots chan struct{}
	leaving   atomic.Bool
	vacated   chan struct{} // closed when a node that leaves has no shard left to move

	// The rest belongs to the loop.
	roster       roster
	rosterNews   *rosterNews
	shards       []steered
	members      []string  // the nonces of the nodes that can own shards, sorted
	changedAt    time.Time // when members last changed
	restingSince time.Time // when every shard last came to have its planned owner; zero unless it has
	err          error     // why this node has no lease on the number of shards
	log          journal
}

func newBalancer(store leader.Store, group, nonce string, electors []steering.Elector, reports *reports) *balancer {
	s := electors[0].Settings()
	self := leader.Candidate{Nonce: nonce, ID: s.ID, Address: s.Address, TTL: s.TTL, Priority: int32(len(electors))}
	b := &balancer{
		Settings:   s,
		self:       self,
		reports:    reports,
		cancel:     func() {},
		moveSlots:  make(chan struct{}, movesAtOnce),
		vacated:    make(chan struct{}),
		roster:     roster{store: store, name: shardname.Roster(group), count: len(electors), self: self},
		rosterNews: &rosterNews{wakeOn: make(wakeOn, 1)},
		log:        journal{Logger: s.Logger.With(slog.String("group", group), slog.String("id", s.ID))},
	}
	for _, e := range electors {
		b.shards = append(b.shards, steered{elector: e})
	}
	return b
}

func (b *balancer) start() (err error) {
	r := &b.roster
	if r.session, err = r.store.Join(r.name, r.self, b.rosterNews); err != nil {
		return err
	}
	var ctx context.Context
	ctx, b.cancel = context.WithCancel(context.Background())
	b.running.Go(func() {
		defer r.session.Close()
		b.run(ctx)
	})
	for i := range b.shards {
		if err := b.shards[i].elector.Start(); err != nil {
			return err
		}
	}
	return nil
}

// leave makes this node give up its shards. The channel is closed when it has.
func (b *balancer) leave() <-chan struct{} {
	b.leaving.Store(true)
	b.rosterNews.Wake()
	return b.vacated
}

func (b *balancer) stop() {
	b.cancel()
	b.running.Wait()
}

func (b *balancer) run(ctx context.Context) {
	vacate := sync.OnceFunc(func() { close(b.vacated) })
	// A rebalance brings a report for each shard, and each round looks at all of them.
	gather := time.Millisecond + time.Duration(len(b.shards))*2*time.Microsecond
	for pollAt := time.Now(); ctx.Err() == nil; {
		leaving := b.leaving.Load()
		willing := !leaving && b.willing()
		if willing && !b.roster.request.Standing {
			b.steer(ctx, willing) // so that it stands for its shards by the time the owners hear of it
		}
		if willing != b.roster.request.Standing || !time.Now().Before(pollAt) {
			pollAt = b.poll(ctx, willing)
		}
		moves, again := b.steer(ctx, willing)
		if leaving && moves == 0 {
			vacate()
		}

		alarm := time.After(min(time.Until(pollAt), again))
		gathered, news := time.After(gather), wakeOn(nil)
		for waiting := true; waiting; {
			waiting = false
			select {
			case <-gathered:
				news, waiting = b.reports.news, true
			case <-b.rosterNews.wakeOn:
				pollAt = time.Time{}
			case <-news:
			case <-alarm:
			case <-ctx.Done():
			}
		}
	}
}

// willing reports whether this node can take a share: it has looked at every shard, and
// is not paused in all of them, as it is by a cordon.
func (b *balancer) willing() bool {
	views := b.reports.latest()
	if b.Observer || slices.ContainsFunc(views, func(v steering.View) bool { return !v.Asked }) {
		return false
	}
	paused := !slices.ContainsFunc(views, func(v steering.View) bool { return !v.Paused })
	b.log.pause(paused)
	return !paused
}

// poll brings the roster up to date, and returns when to do so again.
func (b *balancer) poll(ctx context.Context, standing bool) time.Time {
	r, began := &b.roster, time.Now()
	err := r.read(ctx, standing)
	if err == nil {
		err = r.amend(ctx)
	}
	if ctx.Err() != nil {
		return began
	}

	b.err = r.mismatch()
	if b.err == nil && err != nil && !r.leased() {
		b.err = fmt.Errorf("shard: confirming the number of shards: %w", err)
	}
	waiting := err == nil && r.agreed.Count == 0 && r.record.State != leader.Free && !r.leased()
	b.log.lease(b.err, waiting, r.record.TTL)

	switch next := began.Add(b.RenewInterval); {
	case err != nil, r.agreed.Count == r.count && !r.leased():
		return time.Now().Add(min(b.RenewInterval, b.TTL/20))
	case r.agreed.Count == 0 && r.claimAt().After(began) && r.claimAt().Before(next):
		return r.claimAt()
	default:
		return next
	}
}

// rosterNews is the listener of the roster.
type rosterNews struct {
	wakeOn
	announced atomic.Bool // the store makes announcements
}

func (n *rosterNews) Announce(leader.Snapshot) {
	n.announced.Store(true)
	n.Wake()
}
