package leader_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/tenure/tenure/internal/rules"
	"github.com/tenure/tenure/leader"
)

// The modelStore keeps the contract of [leader.Session] and promises no more.
type modelStore struct {
	primary  *server
	versions int
	names    map[string]string // of processes, by nonce
}

// A server is one identity of the store. One that was replaced may go on taking
// writes from those who have not heard.
type server struct {
	name  string
	down  bool
	data  stored
	past  []stored // what a rollback can bring back
	seats []seat   // in order of arrival
	voted map[*process]time.Time
}

type stored struct {
	leader.Record // zero if missing
	writtenOn     *server
	link          *link
	lore          lore // what a reader ought to learn from it
}

type seat struct {
	p      *process
	seq    uint64
	polled time.Duration
	link   *link
}

// A link is a connection whose closing shows others that its owner is gone.
type link struct{ closed bool }

// A connection is a process's end of the network.
type connection struct {
	pending []*request
	calls   int
	hungUp  bool // the store knows that the process has gone

	link      *link
	cutUnseen bool

	route *server // the one that the last vote named

	// Until these times, what it sends is lost, what it is sent is lost, all of
	// that is slow, and it cannot reach the voters.
	muteUntil, deafUntil, slowUntil, noVotesUntil time.Duration
}

type request struct {
	leader.Request
	p        *process
	op       string
	version  string
	token    int64
	handover leader.Handover

	lore          lore // the sender's, when it left
	link          *link
	route         *server
	announcements int // that the sender had heard by then

	copies   int // that reach a server
	answered bool
	done     chan struct{}
	snapshot leader.Snapshot
	line     []leader.Candidate
	err      error
}

func (m *modelStore) begin(s *sim) {
	m.names = map[string]string{}
	m.primary = &server{name: "S", voted: map[*process]time.Time{}}
	if s.chance(0.7) { // the election has been used before
		m.write(m.primary, stored{Record: leader.Record{State: leader.Free}})
	}
}

// The process's side

type (
	simStore   struct{ p *process }
	simSession struct{ p *process }
)

func (st simStore) Join(_ string, c leader.Candidate, l leader.Listener) (leader.Session, error) {
	st.p.self, st.p.listener, st.p.s.store.names[c.Nonce] = c, l, st.p.name
	return simSession(st), nil
}

func (simStore) Close() error { return nil }
func (simSession) Close()     {}

func (m simSession) Read(ctx context.Context, r leader.Request) (leader.Snapshot, error) {
	return m.do(ctx, rankRequest, &request{op: "read", Request: r})
}

func (m simSession) Swap(ctx context.Context, r leader.Request, version string, token int64) (leader.Snapshot, error) {
	return m.do(ctx, rankRequest, &request{op: "swap", Request: r, version: version, token: token})
}

func (m simSession) Release(ctx context.Context, r leader.Request, h leader.Handover) (leader.Snapshot, error) {
	return m.do(ctx, rankRequest, &request{op: "release", Request: r, handover: h})
}

func (m simSession) Line(ctx context.Context) ([]leader.Candidate, error) {
	r := &request{op: "line"}
	_, err := m.do(ctx, rankLine, r)
	return r.line, err
}

// do makes the deadline of ctx an event, so that a pause holds that back too.
func (m simSession) do(ctx context.Context, rank int, r *request) (leader.Snapshot, error) {
	p, s := m.p, m.p.s
	if p.dead {
		return leader.Snapshot{}, errInjected
	}
	r.p, r.done = p, make(chan struct{})
	s.post(rank, func() {
		if deadline, ok := ctx.Deadline(); ok {
			s.schedule(event{at: deadline.Sub(s.began), p: p, unless: &r.answered, run: func() {
				p.logf("gives up on request %d", r.Seq)
				r.answer(leader.Snapshot{}, context.DeadlineExceeded)
			}})
		}
		s.send(r)
	})
	<-r.done
	return r.snapshot, r.err
}

func (r *request) answer(snapshot leader.Snapshot, err error) {
	if !r.answered {
		r.answered, r.snapshot, r.err = true, snapshot, err
		close(r.done)
	}
}

func (p *process) openLink() {
	if p.s.links {
		p.link = &link{}
	}
}

// The network

// carry calls deliver with the delay of each copy of a message that arrives.
func (s *sim) carry(p *process, lostUntil time.Duration, deliver func(delay time.Duration)) {
	if !s.stormy() {
		deliver(s.latency)
		return
	}
	if s.now < lostUntil || s.chance(s.lost) {
		return
	}
	delay := s.upTo(s.latency)
	if s.now < p.slowUntil {
		delay += min(s.upTo(p.self.TTL/4), s.calm-s.now)
	} else if s.chance(s.late) {
		delay += s.spell()
	}
	deliver(delay)
	if s.chance(s.twice) {
		deliver(min(delay+s.spell(), s.calm-s.now+s.latency))
	}
}

func (s *sim) send(r *request) {
	p := r.p
	p.pending = append(slices.DeleteFunc(p.pending, func(r *request) bool { return r.answered }), r)
	if s.voters && s.now >= p.noVotesUntil {
		if now := s.began.Add(s.now); p.route == nil || now.Sub(p.route.voted[p]) >= s.voteAge {
			p.route = s.store.primary
			p.route.voted[p] = now
		}
	}
	r.lore, r.link, r.route, r.announcements = p.lore, p.link, p.route, p.announcements
	p.logf("sends %v", r)
	s.checkRequest(r)
	if s.now < p.muteUntil && s.chance(0.2) {
		p.after(s.latency, func() {
			p.logf("is refused request %d", r.Seq)
			r.answer(leader.Snapshot{}, errInjected)
		})
	}
	s.carry(p, p.muteUntil, func(delay time.Duration) {
		r.copies++
		s.after(delay, func() { s.serve(r) })
	})
}

// The server's side

func (s *sim) serve(r *request) {
	p, srv := r.p, s.store.primary
	if s.voters {
		srv = r.route
	}
	if srv == nil || srv.down || !s.assumable(r, srv) {
		return
	}
	before := srv.data.Version
	if r.op != "line" {
		s.apply(srv, r)
	}
	data, line := srv.data, s.line(srv)
	snapshot := rules.Snapshot(data.Record, line, p.self)
	snapshot.Gone, snapshot.Voted = data.link != nil && data.link.closed, srv.voted[p]
	snapshot.Once = r.copies == 1
	s.carry(p, p.deafUntil, func(delay time.Duration) {
		s.schedule(event{at: s.now + delay, p: p, unless: &r.answered, run: func() {
			if r.line = line; r.op != "line" {
				p.logf("gets reply %d: %v", r.Seq, shown{s, snapshot})
				p.hears(data, r.announcements == p.announcements)
			}
			r.answer(snapshot, nil)
		}})
	})
	if data.Version != before {
		s.logf(srv.name, "applies request %d of %s: %v", r.Seq, p.name, shown{s, leader.Snapshot{Record: data.Record}})
		s.announce(srv, data)
	}
}

func (s *sim) announce(srv *server, data stored) {
	for _, p := range s.procs {
		snapshot := leader.Snapshot{Record: data.Record, Voted: srv.voted[p]}
		if s.silent || s.voters && p.route != srv {
			continue
		}
		s.carry(p, p.deafUntil, func(delay time.Duration) {
			p.after(delay, func() {
				p.logf("hears of v%s", data.Version)
				p.announcements++
				p.hears(data, false)
				p.listener.Announce(snapshot)
			})
		})
	}
}

func (s *sim) apply(srv *server, r *request) {
	p, data := r.p, &srv.data
	if data.writtenOn != srv || data.State == leader.Lost {
		known := data.lore.with(r.lore)
		if rec := rules.Placeholder(data.Record, r.Request); rec != data.Record || data.writtenOn != srv {
			s.store.write(srv, stored{Record: rec})
		}
		data.lore = known
	}
	link := r.link
	if link != nil && link.closed {
		link = nil
	}
	switch {
	case r.op == "swap" && r.version == data.Version:
		s.checkSwap(r, data.Record)
		s.grant(srv, seat{p: p, seq: r.Seq, link: link}, r.token)
	case r.op == "release" && rules.Releases(data.Record, p.self, r.handover):
		next, ok := rules.Successor(s.line(srv), p.self, r.handover)
		if !ok {
			s.store.write(srv, stored{Record: rules.Freed(data.Record), lore: data.lore})
			break
		}
		heir := srv.seats[slices.IndexFunc(srv.seats, func(o seat) bool { return o.p.self == next })]
		if s.renewFirst {
			heir.seq = 0
		}
		s.grant(srv, heir, r.handover.Next)
	}

	mine, i := seat{p, r.Seq, s.now, link}, slices.IndexFunc(srv.seats, func(o seat) bool { return o.p == p })
	switch {
	case r.Standing && i < 0:
		srv.seats = append(srv.seats, mine)
	case r.Standing:
		srv.seats[i] = mine
	case i >= 0:
		srv.seats = slices.Delete(srv.seats, i, i+1)
	}
}

func (s *sim) grant(srv *server, to seat, token int64) {
	s.store.write(srv, stored{Record: rules.Term(to.p.self, to.seq, token), link: to.link, lore: lore{to.p.self.TTL, token}})
	to.p.mayLead()
}

func (m *modelStore) write(srv *server, data stored) {
	m.versions++
	data.Version, data.writtenOn = strconv.Itoa(m.versions), srv
	srv.data, srv.past = data, append(srv.past, srv.data)
}

func (s *sim) line(srv *server) []leader.Candidate {
	srv.seats = slices.DeleteFunc(srv.seats, func(o seat) bool {
		return o.p.hungUp || o.p.self.Nonce == srv.data.Nonce || s.now-o.polled >= o.p.self.TTL
	})
	line := make([]leader.Candidate, len(srv.seats))
	for i, o := range srv.seats {
		line[i] = o.p.self
	}
	rules.Order(line)
	return line
}

// The history

func (r *request) String() string {
	text := fmt.Sprintf("request %d: %s", r.Seq, r.op)
	switch r.op {
	case "swap":
		text += fmt.Sprintf(" v%s for term %s", r.version, shortToken(r.token))
	case "release":
		text += " term " + shortToken(r.handover.Token)
	}
	if r.route != nil {
		text += " on " + r.route.name
	}
	return text
}

type shown struct {
	s *sim
	leader.Snapshot
}

func (v shown) String() string {
	text := fmt.Sprintf("v%s %s, token %s, TTL %v", v.Version, v.State, shortToken(v.Token), v.TTL)
	if v.State == leader.Held {
		text += fmt.Sprintf(", by %s from its request %d", v.s.store.names[v.Nonce], v.Seq)
	}
	if v.Gone {
		text += ", who is gone"
	}
	if !v.Voted.IsZero() {
		text += fmt.Sprintf(", voted at %.6f", v.Voted.Sub(v.s.began).Seconds())
	}
	return text
}
