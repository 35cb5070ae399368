package leader_test

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/kvstore"
)

// A connection is a process's end of the network.
type connection struct {
	pending []*message
	calls   int
	hungUp  bool // the store knows that the process has gone

	resendsRelease bool // its next release is applied both before and after a loss of data

	watch       kvstore.Observer
	hearing     stored // what watch is being told
	hearingVote time.Time

	link      *link
	cutUnseen bool

	route *server // the one that the last vote named

	// Until these times, what it sends is lost, what it is sent is lost, all of
	// that is slow, and it cannot reach the voters.
	muteUntil, deafUntil, slowUntil, noVotesUntil time.Duration
}

// A request is one call of a session's method.
type request struct {
	leader.Request
	p        *process
	rank     int
	op       string
	version  string
	token    int64
	handover leader.Handover

	lore          lore // the sender's, when it left
	link          *link
	route         *server
	announcements int    // that the sender had heard by then
	latest        stored // the last record that a reply showed
}

// A message is a request, or one of the calls that kvstore makes for it, on its way.
type message struct {
	copies   int // that reach a server
	answered bool
	done     chan struct{}
	err      error
}

// A visit is one copy of a message, at a server.
type visit struct {
	*request
	srv    *server
	copies int
	shown  *stored // the record, if the reply shows it
}

type (
	requestKey struct{}
	visitKey   struct{}
)

// The process's side

type simStore struct{ p *process }

func (st simStore) Join(name string, c leader.Candidate, l leader.Listener) (leader.Session, error) {
	p := st.p
	p.self, p.listener, p.s.store.owners[c.Nonce] = c, l, p
	inner, err := kvstore.New(simRegister{p.s, p}).Join(name, c, simListener{l, p})
	return simSession{inner, p}, err
}

func (simStore) Close() error { return nil }

type simListener struct {
	leader.Listener
	p *process
}

func (l simListener) Announce(snapshot leader.Snapshot) {
	p := l.p
	p.logf("hears of %s", snapshot.Version)
	p.announcements++
	p.hears(p.hearing, false)
	snapshot.Voted = p.hearingVote
	l.Listener.Announce(snapshot)
}

type simSession struct {
	leader.Session
	p *process
}

func (m simSession) Read(ctx context.Context, r leader.Request) (leader.Snapshot, error) {
	return m.do(ctx, &request{op: "read", Request: r}, func(ctx context.Context) (leader.Snapshot, error) {
		return m.Session.Read(ctx, r)
	})
}

func (m simSession) Swap(ctx context.Context, r leader.Request, version string, token int64) (leader.Snapshot, error) {
	return m.do(ctx, &request{op: "swap", Request: r, version: version, token: token}, func(ctx context.Context) (leader.Snapshot, error) {
		return m.Session.Swap(ctx, r, version, token)
	})
}

func (m simSession) Release(ctx context.Context, r leader.Request, h leader.Handover) (leader.Snapshot, error) {
	return m.do(ctx, &request{op: "release", Request: r, handover: h}, func(ctx context.Context) (leader.Snapshot, error) {
		return m.Session.Release(ctx, r, h)
	})
}

func (m simSession) Line(ctx context.Context) ([]leader.Candidate, error) {
	return perform(ctx, &request{op: "line", p: m.p, rank: rankLine}, m.Session.Line)
}

func (m simSession) do(ctx context.Context, r *request, method func(context.Context) (leader.Snapshot, error)) (leader.Snapshot, error) {
	p, s := m.p, m.p.s
	r.p, r.rank = p, rankRequest
	snapshot, err := perform(ctx, r, func(ctx context.Context) (leader.Snapshot, error) {
		snapshot, err := method(ctx)
		if v, atServer := ctx.Value(visitKey{}).(*visit); atServer {
			v.complete(&snapshot)
		}
		return snapshot, err
	})
	if err == nil {
		s.post(rankReply, func() {
			p.logf("gets reply %d: %v", r.Seq, shown{s, snapshot})
			p.hears(r.latest, r.announcements == p.announcements)
		})
	}
	return snapshot, err
}

// complete adds what only a store that takes a whole request in one step can know.
func (v *visit) complete(snapshot *leader.Snapshot) {
	data := &v.srv.data
	if data.State == leader.Lost {
		data.lore = data.lore.with(v.lore)
		v.shown.lore = data.lore
	}
	snapshot.Gone, snapshot.Voted = data.link != nil && data.link.closed, v.srv.voted[v.p]
	snapshot.Once = snapshot.Once && v.copies == 1
}

// perform calls a method of kvstore's session, in the process or on the server.
func perform[T any](ctx context.Context, r *request, method func(context.Context) (T, error)) (result T, err error) {
	s := r.p.s
	if r.p.dead {
		return result, errInjected
	}
	s.post(r.rank, func() { s.begin(r) })
	if s.remote {
		return method(context.WithValue(ctx, requestKey{}, r))
	}
	return exchange(ctx, r, func(v *visit) (T, error) {
		s.catchUp()
		return method(context.WithValue(context.Background(), visitKey{}, v))
	})
}

func (s *sim) begin(r *request) {
	p := r.p
	if s.voters && s.now >= p.noVotesUntil {
		if now := s.began.Add(s.now); p.route == nil || now.Sub(p.route.voted[p]) >= s.voteAge {
			p.route = s.store.primary
			p.route.voted[p] = now
		}
	}
	r.lore, r.link, r.route, r.announcements = p.lore, p.link, p.route, p.announcements
	p.logf("sends %v", r)
	s.checkRequest(r)
}

func (p *process) openLink() {
	if p.s.links {
		p.link = &link{}
	}
}

// The network

// exchange sends a message, has serve run for each copy that arrives, and returns the
// first reply.
func exchange[T any](ctx context.Context, r *request, serve func(*visit) (T, error)) (result T, err error) {
	p, s := r.p, r.p.s
	if p.dead {
		return result, errInjected
	}
	m := &message{done: make(chan struct{})}
	var arrive func()
	arrive = func() {
		v := &visit{request: r, srv: s.store.primary, copies: m.copies}
		if s.voters {
			v.srv = r.route
		}
		if v.srv == nil || v.srv.down || !s.assumable(r, v.srv) {
			return
		}
		before, resends := v.srv.data.rev, p.resendsRelease && r.op == "release" && s.stormy()
		if resends {
			p.deafUntil = max(p.deafUntil, s.now+1) // it misses the announcement as well as the reply
		}
		reply, err := serve(v)
		if resends && v.srv.data.rev != before {
			p.resendsRelease = false
			m.copies++
			s.after(min(s.upTo(8*s.latency), s.calm-s.now), func() {
				p.flush()
				arrive()
			})
			return
		}
		s.carry(p, p.deafUntil, func(delay time.Duration) {
			s.schedule(event{at: s.now + delay, p: p, unless: &m.answered, run: func() {
				if v.shown != nil {
					r.latest = *v.shown
				}
				result = reply
				m.answer(err)
			}})
		})
	}
	s.post(r.rank, func() { s.send(ctx, r, m, arrive) })
	<-m.done
	return result, m.err
}

// send makes the deadline of ctx an event, so that a pause holds that back too.
func (s *sim) send(ctx context.Context, r *request, m *message, arrive func()) {
	p := r.p
	p.pending = append(slices.DeleteFunc(p.pending, func(m *message) bool { return m.answered }), m)
	if deadline, ok := ctx.Deadline(); ok {
		s.schedule(event{at: deadline.Sub(s.began), p: p, unless: &m.answered, run: func() {
			p.logf("gives up on a message of request %d", r.Seq)
			m.answer(context.DeadlineExceeded)
		}})
	}
	if s.now < p.muteUntil && s.chance(0.2) {
		p.after(s.latency, func() {
			p.logf("is refused a message of request %d", r.Seq)
			m.answer(errInjected)
		})
	}
	s.carry(p, p.muteUntil, func(delay time.Duration) {
		m.copies++
		s.after(delay, arrive)
	})
}

func (m *message) answer(err error) {
	if !m.answered {
		m.answered, m.err = true, err
		close(m.done)
	}
}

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

// The history

func (r *request) String() string {
	text := fmt.Sprintf("request %d: %s", r.Seq, r.op)
	switch r.op {
	case "swap":
		text += fmt.Sprintf(" %s for term %s", r.version, shortToken(r.token))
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
	text := fmt.Sprintf("%s %s, token %s, TTL %v", v.Version, v.State, shortToken(v.Token), v.TTL)
	if v.State == leader.Held {
		text += fmt.Sprintf(", by %s from its request %d", v.s.store.owners[v.Nonce].name, v.Seq)
	}
	if v.Gone {
		text += ", who is gone"
	}
	if !v.Voted.IsZero() {
		text += fmt.Sprintf(", voted at %.6f", v.Voted.Sub(v.s.began).Seconds())
	}
	return text
}
