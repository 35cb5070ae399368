package zkstore

import (
	"context"
	"time"
)

// WithLookup replaces the resolver.
func WithLookup(lookupHost func(ctx context.Context, host string) ([]string, error)) Option {
	return func(c *config) error {
		c.lookupHost = lookupHost
		return nil
	}
}

// WithRetention sets how long an abandoned election is kept.
func WithRetention(d time.Duration) Option {
	return func(c *config) error {
		c.retention = d
		return nil
	}
}

// Sweep makes one whole sweep.
func (s *Store) Sweep(ctx context.Context) error {
	c, err := s.connected(ctx, needs{write: true})
	if err == nil {
		c.sweep()
	}
	return err
}
