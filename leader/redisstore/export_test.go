package redisstore

import "context"

// Sweep does now what the store does once an hour.
func (s *Store) Sweep(ctx context.Context) { s.sweep(ctx) }
