package zkstore

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/tenure/tenure/internal/rules"
	"github.com/tenure/tenure/leader"
)

// wakePause is the least time between two wake-ups for trouble that a session met
// between requests. Without it, trouble that a request does not cure would spin.
const wakePause = 100 * time.Millisecond

// A session has one goroutine, which serves its requests, follows its watches and
// owns its view.
type session struct {
	store      *Store
	self       leader.Candidate
	listener   leader.Listener
	leaderPath string
	recordPath string
	jobs       chan func()
	ctx        context.Context
	stop       context.CancelCauseFunc

	announced string    // the version of the last record announced
	lastWake  time.Time // see wakePause
	view
}

// A decision returns the change that a request makes to the record in view, or nil.
type decision func() (*change, error)

func (m *session) Read(ctx context.Context, r leader.Request) (leader.Snapshot, error) {
	return m.request(ctx, r, func() (*change, error) { return nil, nil })
}

func (m *session) Swap(ctx context.Context, r leader.Request, version string, token int64) (leader.Snapshot, error) {
	return m.request(ctx, r, func() (*change, error) {
		if m.record.Version != version || m.record.State == leader.Foreign {
			return nil, nil
		}
		return &change{to: rules.Term(m.self, r.Seq, token)}, nil
	})
}

func (m *session) Release(ctx context.Context, r leader.Request, h leader.Handover) (leader.Snapshot, error) {
	var tries []*change
	s, err := m.request(ctx, r, func() (*change, error) {
		if !rules.Releases(m.record.Record, m.self, h) {
			return nil, nil
		}
		c := &change{to: rules.Freed(m.record.Record), release: true}
		next, err := m.successor(h.To)
		if next != nil {
			c.to, c.successorSeat = rules.Term(next.Candidate, 0, h.Next), next.name
		}
		tries = append(tries, c)
		return c, err
	})
	if err != nil {
		return s, err
	}
	// A try that was not refused may have handed the term on. The reply shows
	// that only if the try was the last one, and the record has not changed since.
	i := slices.IndexFunc(tries, func(c *change) bool { return !c.refused })
	s.Once = i < 0 || i == len(tries)-1 && s.State == tries[i].to.State && s.Token == tries[i].to.Token
	return s, nil
}

func (m *session) request(ctx context.Context, r leader.Request, decide decision) (leader.Snapshot, error) {
	return serve(ctx, m, func() (leader.Snapshot, error) { return m.apply(ctx, r, decide) })
}

func (m *session) Line(ctx context.Context) ([]leader.Candidate, error) {
	return serve(ctx, m, m.liveLine)
}

func (m *session) Close() { m.stop(errLeft) }

// serve has the session's goroutine run job.
func serve[T any](ctx context.Context, m *session, job func() (T, error)) (T, error) {
	return withConn(ctx, m.store, needs{}, func(c *conn) (value T, err error) {
		done := make(chan struct{})
		run := func() {
			defer close(done)
			if m.conn != c {
				m.resetView(c)
			}
			c.refreshClock()
			value, err = job()
		}
		select {
		case m.jobs <- run:
			<-done
			return value, err
		case <-m.ctx.Done():
			return value, context.Cause(m.ctx)
		case <-ctx.Done():
			return value, ctx.Err()
		}
	})
}

func (m *session) run() {
	for {
		select {
		case job := <-m.jobs:
			job()
		case <-m.recordWatch:
			m.recordWatch = nil
		case <-m.lineWatch:
			m.lineWatch = nil
		case <-m.foreignWatch:
			m.foreignWatch = nil
			m.listener.Wake()
		case <-m.broken:
			m.resetView(nil)
			m.listener.Wake()
		case <-m.ctx.Done():
			m.leave()
			return
		}
		if m.loaded && m.follow() != nil {
			m.askForRequest()
		}
	}
}

var errUntrusted = errors.New("the record needs repair")

// follow sets the watches that have fired, and announces a changed record. The holder
// also keeps track of its successor, so that its release is a single round trip.
func (m *session) follow() error {
	if m.recordWatch == nil {
		if err := m.takeRecord(m.conn.get(m.recordPath, true)); err != nil {
			return err
		}
	}
	if !m.trusted() {
		return errUntrusted
	}
	if m.record.Version != m.announced {
		m.announced = m.record.Version
		m.listener.Announce(m.recordSnapshot())
	}
	switch {
	case m.holds() && m.record.Seq != 0:
		return m.trackSuccessor()
	case m.record.State == leader.Foreign && m.foreignWatch == nil:
		r := m.conn.get(m.leaderPath, true).wait()
		m.foreignWatch = r.watch
		return r.err
	}
	return nil
}

// askForRequest leaves trouble to the next request, which can repair or report it.
func (m *session) askForRequest() {
	m.loaded = false
	pause := time.Until(m.lastWake.Add(wakePause))
	if pause > 0 {
		select {
		case <-time.After(pause):
		case <-m.ctx.Done():
			return
		}
	}
	m.lastWake = time.Now()
	m.listener.Wake()
}

// leave takes away what would otherwise last as long as the connection.
func (m *session) leave() {
	if m.conn == nil || m.conn.ctx.Err() != nil {
		return
	}
	if m.seat != "" {
		m.conn.multi(m.deleteSeat(m.seat)) // if this fails, the seat expires
	}
	// By then any lease is over, and an election in use has fired the watches.
	time.AfterFunc(m.self.TTL, m.cleanUp)
}

// cleanUp deletes a leader's znode that was not released. The client cannot remove
// a watch, so it also fires those that are left, by writes that change nothing.
func (m *session) cleanUp() {
	if m.conn.ctx.Err() != nil || !m.recordWatch.armed() && !m.lineWatch.armed() && !m.ownsZnode() {
		return
	}
	if m.load(false) != nil || !m.trusted() {
		return
	}
	ops := []op{
		&zk.CheckVersionRequest{Path: m.recordPath, Version: m.stat.Version},
		&zk.CreateRequest{Path: m.seatPath(probeName), Acl: m.store.acl()},
		m.deleteSeat(probeName),
	}
	// Writing a Held record would reset its age, and a dead holder would look alive.
	if m.record.State != leader.Held {
		ops = append(ops, &zk.SetDataRequest{Path: m.recordPath, Data: m.data, Version: anyVersion})
	}
	if m.ownsZnode() {
		ops = append(ops, m.deleteZnode())
	}
	m.conn.multi(ops...) // it fails only if another node is at work, which has the same effect
}
