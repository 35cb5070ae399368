package shard

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// eachSpread calls check with seeded groups, whose owners are anything from even to lopsided.
func eachSpread(t *testing.T, check func(r *rand.Rand, members int, owners []int) string) {
	for seed := range uint64(3000) {
		r := rand.New(rand.NewPCG(seed, 0))
		members, owners := 1+r.IntN(9), make([]int, 1+r.IntN(40))
		owning := 1 + r.IntN(members)
		for i := range owners {
			owners[i] = members - 1 - r.IntN(owning)
			if seed%2 == 0 && r.IntN(4) == 0 {
				owners[i] = nobody
			}
		}
		if problem := check(r, members, slices.Clone(owners)); problem != "" {
			t.Fatalf("seed %d, %d members, owners %v: %s", seed, members, owners, problem)
		}
	}
}

func tally(members int, owners []int) []int {
	counts := make([]int, members)
	for _, m := range owners {
		if m != nobody {
			counts[m]++
		}
	}
	return counts
}

func TestPlanIsEvenWithTheFewestMoves(t *testing.T) {
	eachSpread(t, func(_ *rand.Rand, members int, owners []int) string {
		p := newPlan(members, owners)
		if counts := tally(members, p.owner); slices.Contains(p.owner, nobody) || slices.Max(counts)-slices.Min(counts) > 1 {
			return "the plan is uneven"
		}
		// The most shards stay if the largest shares go to those who have the most.
		have, get := tally(members, owners), tally(members, p.owner)
		slices.Sort(have)
		slices.Sort(get)
		couldStay, stay := 0, 0
		for m := range have {
			couldStay += min(have[m], get[m])
		}
		for shard, m := range owners {
			if p.owner[shard] == m {
				stay++
			}
		}
		if stay != couldStay {
			return "a shard moves that need not"
		}
		return ""
	})
}

func TestPlanStaysTheSameAsItsMovesHappenInAnyOrder(t *testing.T) {
	eachSpread(t, func(r *rand.Rand, members int, owners []int) string {
		p := newPlan(members, owners)
		for _, shard := range r.Perm(len(owners)) {
			from, to, counts := owners[shard], p.owner[shard], tally(members, owners)
			if from != nobody && from != to && counts[from] < counts[to]+2 {
				return "a member gives to one that has not two fewer"
			}
			owners[shard] = to
			if again := newPlan(members, owners); !slices.Equal(again.owner, p.owner) || !slices.Equal(again.successor, p.successor) {
				return "the plan changed"
			}
		}
		return ""
	})
}

func TestSuccessorsAreThePlanWithoutTheOwner(t *testing.T) {
	eachSpread(t, func(r *rand.Rand, members int, owners []int) string {
		p, gone := newPlan(members, owners), r.IntN(members)
		renumber := func(m int) int {
			switch {
			case m == gone:
				return nobody
			case m > gone:
				return m - 1
			}
			return m
		}
		want := make([]int, len(owners))
		for shard, m := range p.owner {
			owners[shard], want[shard] = renumber(m), renumber(m)
			if m == gone {
				want[shard] = renumber(p.successor[shard])
			}
		}
		if !slices.Equal(newPlan(members-1, owners).owner, want) {
			return "after a crash the plan is not to let the successors take over"
		}
		return ""
	})
}
