package pgstore

import (
	"context"

	"github.com/tenure/tenure/leader/kvstore"
)

// Sweep does at once what the store does every hour.
func (s *Store) Sweep(ctx context.Context) error { return kvstore.Sweep(ctx, s.register) }
