// Package steering connects a group of shards with the Elector of each.
//
// A steered Elector stands only while its group says so. It keeps no history, logs its
// routine changes at the debug level, and retries a failing function in place.
package steering

import "sync/atomic"

// A Control steers one Elector. Its zero value keeps the Elector from standing.
type Control struct {
	stands  atomic.Bool
	changed func()
}

// Attach gives the function by which the Elector learns of a change. leader.New calls it.
func (c *Control) Attach(changed func()) { c.changed = changed }

// Stands reports whether the Elector may begin a term.
func (c *Control) Stands() bool { return c.stands.Load() }

// Stand says whether the Elector may begin a term. It ends no term that has begun.
func (c *Control) Stand(stands bool) {
	before := c.stands.Swap(stands)
	if before != stands {
		c.changed()
	}
}
