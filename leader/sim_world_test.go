package leader_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing/synctest"
	"time"
)

// settings are what a seed fixes for its whole run. Each seed leaves out many
// kinds of fault, so that the others meet more often.
type settings struct {
	nodes             int
	shortest, longest time.Duration // TTLs
	latency           time.Duration // one way, at most, on a healthy network
	lost, late, twice float64       // shares of the messages
	calm              time.Duration // when the faults end

	remote     bool          // kvstore runs in the process, and renewals are not announced
	ageless    bool          // a record's age is unknown
	silent     bool          // nothing is announced
	renewFirst bool          // grants have Seq 0, as on ZooKeeper
	links      bool          // crash detection
	voters     bool          // as under Sentinel and Cluster
	voteAge    time.Duration // for how long a vote is used again
	wildClocks bool          // wall clocks are hours apart, not within a TTL
	twins      bool          // all nodes have one ID
	// Asking IsLeader ends a term that has run out, which would hide a late timer.
	// So only some seeds ask after every event.
	nosy bool
}

// A sim is the run of one seed. One goroutine takes one event at a time, and
// waits until the Electors have come to rest. Their goroutines draw no random
// numbers and only post to the inbox, so the scheduler has no say in the result.
type sim struct {
	settings
	seed  uint64
	rng   *rand.Rand
	began time.Time
	now   time.Duration // true time since then
	queue []event       // the next one last
	over  bool

	mu    sync.Mutex
	inbox []letter

	procs   []*process // that are running
	started int
	store   modelStore
	verdict verdict

	tally   tally
	history *strings.Builder // nil unless wanted
	failure string
}

// An event with a process happens inside it: not during a pause, nor after a crash.
type event struct {
	at     time.Duration
	p      *process
	unless *bool
	run    func()
}

// A letter is something that a process's goroutine did. Rank orders those of one event.
type letter struct {
	rank int
	read func()
}

const (
	rankWork = iota
	rankLoop
	rankReply
	rankLine
	rankRequest
	rankResult // and above
)

func newSim(seed uint64, withHistory bool) *sim {
	s := &sim{seed: seed, rng: rand.New(rand.NewPCG(seed, 0))}
	if withHistory {
		s.history = &strings.Builder{}
	}
	short := oneOf(s, 200*time.Millisecond, time.Second, 5*time.Second)
	s.settings = settings{
		nodes: oneOf(s, 2, 3, 3, 4, 5), shortest: short, longest: short * oneOf[time.Duration](s, 1, 1, 2, 3),
		latency: short / oneOf[time.Duration](s, 200, 2000),
		lost:    oneOf(s, 0, 0.02, 0.15), late: oneOf(s, 0, 0.05, 0.25), twice: oneOf(s, 0, 0.05, 0.25),
		silent: s.chance(0.15), renewFirst: s.chance(0.2), links: s.chance(0.3),
		voters: s.chance(0.35), voteAge: oneOf(s, 0, short/20),
		wildClocks: s.chance(0.4), twins: s.chance(0.15), nosy: s.chance(0.5),
	}
	if s.remote = s.chance(0.3); s.remote {
		s.renewFirst, s.links, s.voters = s.chance(0.8), false, false
	}
	// Without ages, a node that polls less often than the leader's TTL and hears no renewals names no leader.
	s.ageless = s.chance(0.3) && (s.longest == s.shortest || !s.silent && !s.remote)
	s.calm, s.verdict.last = 7*s.longest, &process{name: "nobody"}
	return s
}

func oneOf[T any](s *sim, choices ...T) T { return choices[s.rng.IntN(len(choices))] }

func (s *sim) chance(p float64) bool { return s.rng.Float64() < p }

func (s *sim) upTo(d time.Duration) time.Duration { return time.Duration(s.rng.Int64N(int64(d) + 1)) }

// spell returns how long some trouble lasts: any time up to two TTLs, but not past the calm.
func (s *sim) spell() time.Duration {
	return min(s.upTo(oneOf(s, 4*s.latency, s.shortest/3, s.shortest, 2*s.longest)), max(s.calm-s.now, 0))
}

// lag is the latency as an Elector feels it. A request to a remote register is up to four calls.
func (s *sim) lag() time.Duration {
	if s.remote {
		return 4 * s.latency
	}
	return s.latency
}

func (s *sim) stormy() bool { return s.now < s.calm }

func (s *sim) schedule(e event) {
	i, _ := slices.BinarySearchFunc(s.queue, e.at, func(e event, at time.Duration) int { return cmp.Compare(at, e.at) })
	s.queue = slices.Insert(s.queue, i, e)
}

// after schedules something outside the processes.
func (s *sim) after(d time.Duration, run func()) { s.schedule(event{at: s.now + d, run: run}) }

func (s *sim) post(rank int, read func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.inbox = append(s.inbox, letter{rank, read})
}

func (s *sim) run() {
	s.began = time.Now()
	s.logf("", "%s", s.settings)
	s.store.begin(s)
	for node := range s.nodes {
		s.after(s.upTo(s.shortest/2), func() { s.start(node) })
	}
	s.scheduleFaults()
	s.after(s.calm, s.awaitLeader)
	for !s.over && s.failure == "" {
		s.step()
	}
	s.catchUp()
	for len(s.procs) > 0 {
		s.kill(s.procs[0])
	}
}

func (s *sim) step() {
	e := s.next()
	switch p := e.p; {
	case e.unless != nil && *e.unless, p != nil && p.dead:
		return
	case p != nil && e.at < p.pausedUntil:
		e.at = p.pausedUntil + 1 + s.upTo(wakingUp)
		s.schedule(e)
		return
	}
	s.now = max(s.now+1, e.at) // no two events at one instant
	s.tally.events++
	if e.p == nil {
		e.run()
		return
	}
	s.catchUp()
	e.run()
	s.settle()
	s.check(e.p)
}

// next takes the earliest of the events and the processes' timers.
func (s *sim) next() event {
	e := s.queue[len(s.queue)-1]
	var first *simTimer
	for _, p := range s.procs {
		for _, t := range p.timers {
			if at := t.firesAt(); at < e.at {
				first, e.at = t, at
			}
		}
	}
	if first != nil {
		return event{at: e.at, p: first.p, run: first.fire}
	}
	s.queue = s.queue[:len(s.queue)-1]
	return e
}

// catchUp moves fake time to the time of the event.
func (s *sim) catchUp() { time.Sleep(s.now - time.Since(s.began)) }

// settle waits until every goroutine is blocked, and takes in what they did.
func (s *sim) settle() {
	synctest.Wait()
	letters := s.inbox
	s.inbox = nil
	slices.SortStableFunc(letters, func(a, b letter) int { return a.rank - b.rank })
	for _, l := range letters {
		l.read()
	}
}

func (s *sim) logf(who, format string, args ...any) {
	if s.history != nil && s.failure == "" {
		fmt.Fprintf(s.history, "%10.6f %-5s %s\n", s.now.Seconds(), who, fmt.Sprintf(format, args...))
	}
}

func (s *sim) failf(format string, args ...any) {
	if s.failure == "" {
		s.failure = fmt.Sprintf(format, args...) + fmt.Sprintf(" (at %.6f)", s.now.Seconds())
	}
}

func (c settings) String() string {
	text := fmt.Sprintf("%d nodes, latency %v; of the messages %v lost, %v late, %v repeated; faults end at %v",
		c.nodes, c.latency, c.lost, c.late, c.twice, c.calm)
	for _, f := range []struct {
		on   bool
		name string
	}{
		{c.remote, "a remote register"}, {c.ageless, "no ages"},
		{c.silent, "no announcements"}, {c.renewFirst, "grants with Seq 0"}, {c.links, "crash detection"},
		{c.voters, "voters"}, {c.wildClocks, "wild wall clocks"}, {c.twins, "one ID"},
	} {
		if f.on {
			text += "; " + f.name
		}
	}
	return text
}
