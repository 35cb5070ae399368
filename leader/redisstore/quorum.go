package redisstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tenure/tenure/internal/basics"
)

const (
	askGap     = 5 * time.Millisecond  // the least time between two questions to one voter
	askAgain   = 50 * time.Millisecond // while the voters disagree or fail
	forgetTime = time.Minute           // how long a voter or server that is no longer named is kept
)

// A primary is a server in its role.
type primary struct {
	// epoch is "kind:server ID:configuration epoch". The last part tells two periods
	// of one server apart, so a voter never returns to an epoch that it has left.
	epoch string
	addr  string
}

// An answer is what one voter says about the primaries.
type answer struct {
	voter  string            // its own ID, since one voter may have several addresses
	peers  map[string]string // the other voters that it knows: their addresses, if any, by ID
	claims []claim           // in order of slots
	asked  time.Time
}

func (a *answer) claimOn(slot int) (claim, bool) {
	i, _ := slices.BinarySearchFunc(a.claims, slot, func(c claim, slot int) int { return cmp.Compare(c.last, slot) })
	if i == len(a.claims) || a.claims[i].first > slot {
		return claim{}, false
	}
	return a.claims[i], true
}

// A claim names the primary of a range of slots.
type claim struct {
	primary
	first, last int
	own         bool // the voter is that primary
}

// A vote says that a majority of the voters named one primary. Any two majorities
// share a voter, so once somebody has counted a vote for a later epoch, every vote
// for this one was asked before that. The leases that rest on such votes run out
// within a TTL, which is how long the later epoch waits.
type vote struct {
	primary
	lastSlot int       // the primary has the slots from the one in question up to this
	asked    time.Time // when the earliest of the questions left
	counted  time.Time
}

// A quorum asks Sentinels or Cluster nodes who the primaries are. It asks
// only when a request needs a newer vote than the last answers make, and one answer
// serves all elections. Each voter has one question at a time, so its answers
// arrive in order, and a silent one holds up nobody else.
type quorum struct {
	what      string // the voters, for errors
	seedsVote bool   // each configured address counts as a voter, even if it never answers
	dial      func(addr string) *redis.Client
	ask       func(ctx context.Context, rdb *redis.Client, addr string) (answer, error)
	tasks     *tasks

	mu       sync.Mutex
	voters   map[string]*voter // by address
	members  map[string]bool   // the IDs that answers have listed
	answered chan struct{}     // closed and replaced with each answer
}

type voter struct {
	answer // the last one, if any
	rdb    *redis.Client
	seed   bool
	listed time.Time // when another voter last listed it
	tried  time.Time // when the last question left
	ended  time.Time // when it was answered, or failed
	busy   bool
	err    error // of the last question
}

func (q *quorum) init(t *tasks, seeds []string) *quorum {
	q.tasks, q.voters, q.members, q.answered = t, map[string]*voter{}, map[string]bool{}, make(chan struct{})
	for _, addr := range seeds {
		q.voters[addr] = &voter{seed: true}
	}
	return q
}

// vote waits until the answers make a vote that satisfies l.
func (q *quorum) vote(ctx context.Context, l lookup) (vote, error) {
	for {
		q.mu.Lock()
		v, agree, size := q.count(l)
		if 2*agree > size {
			q.mu.Unlock()
			return v, nil
		}
		if ctx.Err() != nil {
			defer q.mu.Unlock()
			return vote{}, q.explain(ctx.Err(), agree, size)
		}
		for addr, v := range q.voters {
			if !v.busy && (v.tried.Before(l.since) || time.Since(v.ended) >= askAgain) {
				v.busy = q.tasks.start(func() { q.question(addr, v, l.timeout) })
			}
		}
		answered := q.answered
		q.mu.Unlock()

		select {
		case <-answered:
		case <-time.After(askAgain):
		case <-ctx.Done():
		case <-q.tasks.ctx.Done():
			return vote{}, errClosed
		}
	}
}

// count returns the primary that most answers name, how many do, and how many
// voters there are. Only a majority makes that a vote. It goes from the newest
// answer to the oldest and stops at a majority, so that the lease is the longest.
func (q *quorum) count(l lookup) (best vote, agree, size int) {
	var answers []*answer
	seeds := map[string]bool{}
	for addr, v := range q.voters {
		if v.seed && q.seedsVote {
			seeds[cmp.Or(v.voter, addr)] = true
		}
		if v.voter != "" && !v.asked.Before(l.since) {
			answers = append(answers, &v.answer)
		}
	}
	slices.SortFunc(answers, func(a, b *answer) int { return b.asked.Compare(a.asked) })

	type tally struct {
		primary
		agree, size int
	}
	tallies, counted := map[string]tally{}, map[string]bool{}
	size = len(seeds)
	for _, a := range answers {
		c, ok := a.claimOn(l.slot)
		if !ok || counted[a.voter] {
			continue
		}
		counted[a.voter] = true
		t := tallies[c.epoch]
		// A Cluster node whose address has changed may be the last to know.
		if t.addr == "" || t.addr != l.inUse && !c.own {
			t.primary = c.primary
		}
		t.agree++
		t.size = max(t.size, len(a.peers)+1, len(seeds))
		tallies[c.epoch] = t
		if t.agree > agree {
			best = vote{primary: t.primary, lastSlot: c.last, asked: a.asked, counted: time.Now()}
			agree, size = t.agree, t.size
		}
		if 2*agree > size {
			break
		}
	}
	return best, agree, size
}

func (q *quorum) explain(err error, agree, size int) error {
	err = fmt.Errorf("no majority of the %s names a primary (%d of %d agree): %w", q.what, agree, max(size, 1), err)
	shown := 0
	for _, addr := range slices.Sorted(maps.Keys(q.voters)) {
		if cause := q.voters[addr].err; cause != nil && shown < 3 {
			err = fmt.Errorf("%w; %s: %w", err, addr, cause)
			shown++
		}
	}
	return err
}

// question asks v, which the caller has marked as busy. The timeout is for each
// round trip, so that a slow handshake can finish after the caller has given up.
func (q *quorum) question(addr string, v *voter, timeout time.Duration) {
	basics.Sleep(q.tasks.ctx, time.Until(v.tried.Add(askGap)))
	q.mu.Lock()
	if q.tasks.ctx.Err() != nil {
		q.mu.Unlock()
		return
	}
	if v.rdb == nil {
		v.rdb = q.dial(addr)
	}
	v.tried = time.Now()
	q.mu.Unlock()

	ctx, cancel := context.WithTimeout(q.tasks.ctx, 3*timeout)
	defer cancel()
	a, err := q.ask(ctx, v.rdb.WithTimeout(timeout), addr)

	q.mu.Lock()
	defer q.mu.Unlock()
	if err == nil && !v.seed && !q.members[a.voter] {
		// It belongs to another group, whose members could form a majority of their own.
		err = errors.New("a stranger answers at this address")
	}
	v.busy, v.ended, v.err = false, time.Now(), err
	if err == nil {
		v.answer, v.asked = a, v.tried
		q.enrol(a.peers)
	}
	close(q.answered)
	q.answered = make(chan struct{})
}

// enrol adds the voters that an answer lists, unless they already answer at a
// configured address, and forgets those that are gone.
func (q *quorum) enrol(peers map[string]string) {
	answering := map[string]bool{}
	for _, v := range q.voters {
		if v.seed && v.err == nil && v.voter != "" {
			answering[v.voter] = true
		}
	}
	for id, addr := range peers {
		q.members[id] = true
		if addr != "" && !answering[id] {
			q.voters[addr] = cmp.Or(q.voters[addr], &voter{})
			q.voters[addr].listed = time.Now()
		}
	}
	for addr, v := range q.voters {
		if !v.seed && !v.busy && time.Since(v.listed) > forgetTime && (v.err != nil || answering[v.voter]) {
			delete(q.voters, addr)
			q.tasks.discard(v.rdb)
		}
	}
}

// close closes the voters' clients. The store's tasks must have been stopped.
func (q *quorum) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, v := range q.voters {
		if v.rdb != nil {
			q.tasks.discard(v.rdb)
		}
	}
}
