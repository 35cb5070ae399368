package leader

import "github.com/tenure/tenure/internal/steering"

// WithSteering makes the Elector one shard of a group. It is for package shard alone,
// since no other can make its argument.
func WithSteering(control *steering.Control) Option {
	return func(c *config) error {
		c.steering = control
		return nil
	}
}
