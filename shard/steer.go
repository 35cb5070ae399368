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
	views := b.reports.latest()
	owners, self := b.owners(views)
	p := newPlan(len(b.members), owners)
	settled, leased := slices.Equal(p.owner, owners), b.roster.leased()

	// If this node leaves a group at rest, the next in line for each shard is its planned owner.
	successorsStand := !willing && !b.restingSince.IsZero() && time.Since(b.restingSince) > b.sweepTime()
	switch {
	case !settled:
		b.restingSince = time.Time{}
	case b.restingSince.IsZero():
		b.restingSince = time.Now()
	}
	if settled && leased && len(b.members) > 0 {
		b.log.settled(views, b.self.Nonce, len(b.members))
	}

	// A change of members changes most successors. They wait a moment for the moves, which
	// need the store more urgently.
	again = time.Until(b.changedAt.Add(b.sweepTime()))
	movesFirst := !settled && again > 0
	if !movesFirst {
		again = b.TTL
	}

	order := steering.Order{LeaseEnd: b.roster.leaseEnd, TokenFloor: b.roster.token, Announced: b.rosterNews.announced.Load(), Err: b.err}
	for i := range b.shards {
		s, mine, stays := &b.shards[i], views[i].Holder == b.self.Nonce, owners[i] == p.owner[i]
		switch {
		case !leased, !willing && (mine || !movesFirst):
			order.Stance = steering.Out
		case p.owner[i] == self:
			order.Stance = steering.Stand
		case movesFirst:
			order.Stance = s.order.Stance
		case stays && p.successor[i] == self:
			order.Stance = steering.Stand
		default:
			order.Stance = steering.Reserve
		}
		order.Delay = b.reserveDelay(i, self)
		if order != s.order {
			s.order = order
			s.elector.Steer(order)
		}

		to := ""
		if mine && !stays {
			to = b.members[p.owner[i]]
			moves++
			if successorsStand {
				s.elector.HandOver(ctx, "")
			}
		}
		b.move(ctx, i, to)
	}
	return moves, again
}

// sweepTime returns how long a store may take over a request or two for every shard.
func (b *balancer) sweepTime() time.Duration {
	return min(max(time.Duration(len(b.shards))*time.Millisecond, b.TTL/20), b.TTL/2)
}

// reserveDelay returns how long a shard must be free to take before this node stands for it
// against the plan. The members take turns, two at a time, so that a store which is slow does
// not also get a claim for every shard from every node.
func (b *balancer) reserveDelay(shard, self int) time.Duration {
	turn := (shard + max(self, 0)) % max(len(b.members), 1) / 2
	return b.TTL/5 + time.Duration(turn)*b.TTL/10
}

// owners returns which member holds each shard, and which is this node.
func (b *balancer) owners(views []steering.View) (owners []int, self int) {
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
	owners = make([]int, len(views))
	for i, v := range views {
		owners[i] = memberOf(v.Holder)
	}
	return owners, memberOf(b.self.Nonce)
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
