package asynqmw

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hibiken/asynq"
)

// versionLife is how long a follower trusts what it found out about a term's leader.
const versionLife = 5 * time.Second

// leaderVersion caches the answer of [Guard.leaderIsVersion1].
type leaderVersion struct {
	mu         sync.Mutex
	token      int64
	checked    time.Time
	isVersion1 bool
}

// leaderIsVersion1 reports whether the leader runs the first release, as it may in a
// rolling update. Such a leader takes no task that waits in its own queue, and frees
// no lock. It is the only one to register an asynq server on the leader's queues alone.
func (g *Guard) leaderIsVersion1() bool {
	info, known := g.e.Leader()
	if !known {
		return false
	}
	v := &g.leaderVersion
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.token != info.Token || time.Since(v.checked) > versionLife {
		servers, _ := g.inspector.Servers() // a wrong answer loses no task
		v.token, v.checked = info.Token, time.Now()
		v.isVersion1 = slices.ContainsFunc(servers, func(server *asynq.ServerInfo) bool {
			queues := slices.Collect(maps.Keys(server.Queues))
			return !slices.ContainsFunc(queues, func(name string) bool { return !g.isLeaderQueue(name) })
		})
	}
	return v.isVersion1
}
