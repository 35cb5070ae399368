package schedule_test

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/memstore"
)

// values adds values to a store in memory.
type values struct {
	*memstore.Store
	mu     sync.Mutex
	writes int
	data   map[string]leader.Value
}

func newValues() *values { return &values{Store: memstore.New(), data: map[string]leader.Value{}} }

func (s *values) Flush() {
	s.Store.Flush()
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.data)
}

func (s *values) Value(_ context.Context, key string) (leader.Value, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.data[key], nil
}

func (s *values) SwapValue(_ context.Context, key, version string, data []byte, _ time.Duration) (leader.Value, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.data[key].Version != version {
		return leader.Value{}, leader.ErrConflict
	}
	s.writes++
	s.data[key] = leader.Value{Data: data, Version: fmt.Sprint(s.writes)}
	return s.data[key], nil
}
