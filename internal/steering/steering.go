// Package steering connects a group of shards with the Elector of each.
//
// A steered Elector stands only while its group says so, and holds no lease beyond the
// group's. It keeps no history, logs its routine changes at the debug level, and retries a
// failing function in place.
package steering

import (
	"context"
	"log/slog"
	"time"
)

// A Control is the link to one Elector.
type Control struct {
	// Nonce replaces the Elector's own, so that the group can tell its nodes apart in a record.
	Nonce string
	// Report is called with each new View. It must not block or call the Elector.
	Report func(View)
	// Elector is set by leader.New.
	Elector Elector
}

// An Elector is a leader.Elector as its group sees it.
type Elector interface {
	Settings() Settings
	// Start and Stop are those of leader.Elector, whose own refuse when it is steered.
	Start() error
	Stop(ctx context.Context) error
	// Steer replaces the Order, which is zero at first.
	Steer(o Order)
	// HandOver begins to drain the term for the candidate with this nonce. It does nothing
	// unless this node leads and the store has that candidate in line. With an empty nonce it
	// asks nothing, and the term goes to the next in line.
	HandOver(ctx context.Context, nonce string)
}

// Settings are what the options came to.
type Settings struct {
	ID, Address        string
	TTL, RenewInterval time.Duration
	Observer           bool
	Logger             *slog.Logger
}

// A Stance says when an Elector may begin a term. None ends a term that has begun.
type Stance int

// The stances.
const (
	Out     Stance = iota // never
	Reserve               // when the record has been free to take for the Order's Delay
	Stand                 // like any candidate
)

// An Order is what the group wants of one Elector.
type Order struct {
	Stance     Stance
	Delay      time.Duration // for Reserve
	LeaseEnd   time.Time     // no term is leased beyond this
	TokenFloor int64         // no term begins unless its token is above this
	Announced  bool          // the store announces changes, so a node that does not stand can poll less
	Err        error         // why this node can own no shard, for the Elector's status
}

// A View is what the group needs to know of one election.
type View struct {
	Asked   bool   // some request has come back, if only with an error
	Paused  bool   // as in leader.Status
	Holder  string // the nonce of the node that leads, drains or is being handed the term
	Overdue bool   // that is another node, and it has stopped renewing
}
