package kubestore

import (
	"context"

	"github.com/tenure/tenure/leader/kvstore"
)

// InClusterAt is InCluster with the service account's files in dir.
func InClusterAt(dir string, opts ...Option) (*Store, error) { return inCluster(dir, opts) }

// Sweep does at once what the store does every hour.
func (s *Store) Sweep(ctx context.Context) error { return kvstore.Sweep(ctx, s.register) }
