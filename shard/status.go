package shard

import (
	"cmp"

	"github.com/tenure/tenure/leader"
)

// Status is a node's view of its group.
type Status struct {
	Owned   []int          // the shards that this node owns, in order
	Spread  map[string]int // how many shards each owner has, by ID
	Unowned int            // how many shards have no known owner, counting those that drain here
	Moves   uint64         // how often a shard has come to this node
	Err     error          // as in [leader.Status], of any shard; it may match [ErrCountMismatch]
}

// Status returns the current status, without I/O. It looks at every shard in turn.
func (g *Group) Status() Status {
	status := Status{Spread: map[string]int{}}
	for i, e := range g.shards {
		s := e.Status()
		if s.Role == leader.RoleLeader {
			status.Owned = append(status.Owned, i)
		}
		if s.Leader == (leader.Info{}) {
			status.Unowned++
		} else {
			status.Spread[s.Leader.ID]++
		}
		status.Moves += e.Stats().TermsBegun
		status.Err = cmp.Or(status.Err, s.Err)
	}
	return status
}
