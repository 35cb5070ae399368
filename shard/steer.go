package shard

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/tenure/tenure/internal/basics"
	"github.com/tenure/tenure/internal/steering"
)

// movesAtOnce bounds how many moves ask the store at a time. Their questions queue behind
// the releases of earlier moves, so a shard stays open until the store is ready for it.
const movesAtOnce = 16

// steered is what the balancer remembers of one shard.
type steered struct {
	elector    steering.Elector
	order      steering.Order // the last one
	movingTo   string         // the nonce of the node that this one is giving the shard to
	cancelMove context.CancelFunc
}

// steer works out the plan and gives each elector its part in it. It returns how many
// shards this node has yet to give away, and how soon to steer again without news.
func (b *balancer) steer(ctx context.Context, willing bool) (moves int, again time.Duration) {
	b.updateMembers(willing)
	index := make(map[string]int, len(b.members))
	for m, nonce := range b.members {
		index[nonce] = m
	}
	memberOf := func(nonce string) int {
		if m, ok := index[nonce]; ok {
			return m
		}
		return nobody
	}
	views := b.reports.latest()
	owners := make([]int, len(views))
	for i, v := range views {
		owners[i] = memberOf(v.Holder)
	}
	p := newPlan(len(b.members), owners)
	settled := slices.Equal(p.owner, owners)
	if settled && len(b.members) > 0 && b.roster.leased() {
		b.log.settled(views, b.self.Nonce, len(b.members))
	}

	// A change of members changes most successors. They wait a moment for the moves, which
	// need the store more urgently.
	again = time.Until(b.changedAt.Add(b.TTL / 20))
	movesFirst := !settled && again > 0
	if !movesFirst {
		again = b.TTL
	}

	self, leased := memberOf(b.self.Nonce), b.roster.leased()
	order := steering.Order{LeaseEnd: b.roster.leaseEnd, Announced: b.rosterNews.announced.Load(), Err: b.err}
	for i := range b.shards {
		s, atRest := &b.shards[i], owners[i] == p.owner[i]
		switch {
		case !leased:
			order.Stance = steering.Out
		case willing && p.owner[i] == self:
			order.Stance = steering.Stand
		case atRest && movesFirst && s.order.Stance != steering.Out:
			order.Stance = s.order.Stance
		case !willing:
			order.Stance = steering.Out
		case atRest && p.successor[i] == self:
			order.Stance = steering.Stand
		default:
			order.Stance = steering.Reserve
		}
		if order != s.order {
			s.order = order
			s.elector.Steer(order)
		}

		to := ""
		if views[i].Holder == b.self.Nonce && !atRest {
			to = b.members[p.owner[i]]
			moves++
		}
		b.move(ctx, i, to)
	}
	return moves, again
}

// updateMembers goes by the roster for the other nodes, and by what it knows for this one.
func (b *balancer) updateMembers(willing bool) {
	members := b.reports.renewing(b.roster.nodesWith(len(b.shards)), b.RenewInterval)
	members = slices.DeleteFunc(members, func(nonce string) bool { return nonce == b.self.Nonce })
	if willing {
		members = append(members, b.self.Nonce)
	}
	slices.Sort(members)
	if members = slices.Compact(members); !slices.Equal(members, b.members) {
		b.members, b.changedAt = members, time.Now()
	}
}

// move keeps trying to give a shard to the node with this nonce, until it is called with
// another or with none.
func (b *balancer) move(ctx context.Context, shard int, to string) {
	s := &b.shards[shard]
	if to == s.movingTo {
		return
	}
	if s.movingTo != "" {
		s.cancelMove()
	}
	if s.movingTo = to; to == "" {
		return
	}
	ctx, s.cancelMove = context.WithCancel(ctx)
	b.running.Go(func() {
		for wait := 2 * time.Millisecond; ; wait = min(2*wait, b.RenewInterval) {
			select {
			case b.moveSlots <- struct{}{}:
			case <-ctx.Done():
				return
			}
			s.elector.HandOver(ctx, to+strconv.Itoa(shard))
			<-b.moveSlots
			if !basics.Sleep(ctx, wait) {
				return
			}
		}
	})
}
