package shard

import "slices"

// nobody stands in the place of a member's index.
const nobody = -1

// A plan says for each shard who should own it, and who should follow if that member
// goes. Members are indexes into a list that every node sorts the same way.
type plan struct{ owner, successor []int }

// newPlan works out the plan for so many members from the present owners.
//
// Shares differ by at most one, and no shard moves that need not. A member gives only
// to one that has at least two fewer, so every move makes the spread more even. After
// any part of the moves the plan is still the same, so nodes that have heard of
// different parts agree.
func newPlan(members int, owners []int) plan {
	p := plan{slices.Repeat([]int{nobody}, len(owners)), slices.Repeat([]int{nobody}, len(owners))}
	if members == 0 {
		return p
	}
	counts := make([]int, members)
	for _, m := range owners {
		if m != nobody {
			counts[m]++
		}
	}
	room := shares(len(owners), counts, nobody)
	counts = slices.Clone(room)
	var loose []int
	for shard, m := range owners {
		if m != nobody && room[m] > 0 {
			p.owner[shard] = m
			room[m]--
		} else {
			loose = append(loose, shard)
		}
	}
	deal(loose, room, p.owner)
	if members > 1 {
		p.chooseSuccessors(counts)
	}
	return p
}

// chooseSuccessors gives each member's shards to those who would get them in the plan
// without that member, so that a crash needs no further move.
func (p plan) chooseSuccessors(counts []int) {
	owned := make([][]int, len(counts))
	for shard, m := range p.owner {
		owned[m] = append(owned[m], shard)
	}
	for gone, shards := range owned {
		room := shares(len(p.owner), counts, gone)
		for m := range room {
			room[m] -= counts[m]
		}
		deal(shards, room, p.successor)
	}
}

// shares divides total among all members but one, which may be nobody. The remainder
// goes first to those who already have more than the even share, which saves moves.
// Among those it goes by index, because their counts change as shards move.
func shares(total int, counts []int, except int) []int {
	members := len(counts)
	if except != nobody {
		members--
	}
	even, remainder := total/members, total%members
	shares := make([]int, len(counts))
	for _, hasMore := range []bool{true, false} {
		for m, count := range counts {
			if m != except && count > even == hasMore {
				extra := min(remainder, 1)
				shares[m] = even + extra
				remainder -= extra
			}
		}
	}
	return shares
}

// deal fills each member's room in turn, and writes the result to dealt. Going round
// the members instead would change the rest of the deal with every finished move.
func deal(shards, room, dealt []int) {
	m := 0
	for _, shard := range shards {
		for room[m] <= 0 {
			m++
		}
		dealt[shard] = m
		room[m]--
	}
}
