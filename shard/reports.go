package shard

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tenure/tenure/internal/steering"
	"github.com/tenure/tenure/leader"
)

// reports collects what the shards' electors see. They call it under their own locks.
type reports struct {
	news wakeOn

	mu      sync.Mutex
	views   []steering.View      // with a node's nonce as the holder
	overdue map[string]time.Time // when each node was last found not to renew a shard
}

func newReports(shards int) *reports {
	return &reports{news: make(wakeOn, 1), views: make([]steering.View, shards), overdue: map[string]time.Time{}}
}

// add takes the view of one shard. A node's nonce in a shard is its own followed by suffix.
func (r *reports) add(shard int, suffix string, v steering.View) {
	v.Holder = strings.TrimSuffix(v.Holder, suffix)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.views[shard] = v
	if v.Overdue {
		r.overdue[v.Holder] = time.Now()
	}
	r.news.Wake()
}

func (r *reports) latest() []steering.View {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.views)
}

// renewing returns the nonces of the nodes in line that have not stopped renewing. A node
// that has crashed may stay in line for its TTL, and for one poll more as this node sees it.
func (r *reports) renewing(line []leader.Candidate, poll time.Duration) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	var nonces []string
	silent := map[string]bool{}
	for _, c := range line {
		if at, ok := r.overdue[c.Nonce]; ok && time.Since(at) < c.TTL+poll {
			silent[c.Nonce] = true
		} else {
			nonces = append(nonces, c.Nonce)
		}
	}
	maps.DeleteFunc(r.overdue, func(nonce string, _ time.Time) bool { return !silent[nonce] })
	return nonces
}
