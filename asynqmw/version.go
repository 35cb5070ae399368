package asynqmw

import (
	"slices"
	"sync"
	"time"

	"github.com/hibiken/asynq"
)

// The pause between two looks at asynq's servers is the age of the term, within these
// bounds. A new leader takes a moment to register its server.
const (
	minVersionPause = 100 * time.Millisecond
	maxVersionPause = 5 * time.Second
)

// leaderVersion is what [Guard.leaderIsVersion1] has seen.
type leaderVersion struct {
	mu           sync.Mutex
	token        int64
	termSeen     time.Time
	nextLook     time.Time
	version1Seen time.Time
}

// leaderIsVersion1 reports whether the leader runs the first release, as it may in a
// rolling update. Such a leader takes no task that waits in its own queue, and frees
// no lock. The answer stays true for a while, to span a handover between two of them.
func (g *Guard) leaderIsVersion1() bool {
	info, _ := g.e.Leader()
	v := &g.leaderVersion
	v.mu.Lock()
	defer v.mu.Unlock()
	now := time.Now()
	if v.token != info.Token {
		v.token, v.termSeen, v.nextLook = info.Token, now, now
	}
	if !now.Before(v.nextLook) {
		v.nextLook = now.Add(min(max(now.Sub(v.termSeen), minVersionPause), maxVersionPause))
		servers, _ := g.inspector.Servers() // a wrong answer loses no task
		if slices.ContainsFunc(servers, g.isVersion1) {
			v.version1Seen = now
		}
	}
	return now.Sub(v.version1Seen) < 2*maxVersionPause
}

// isVersion1 reports whether a server has nothing but the leader's queues, as only
// those of the first release do.
func (g *Guard) isVersion1(server *asynq.ServerInfo) bool {
	for name := range server.Queues {
		if !g.isLeaderQueue(name) {
			return false
		}
	}
	return true
}
