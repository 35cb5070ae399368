package zkstore

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path"

	"github.com/go-zookeeper/zk"

	"github.com/tenure/tenure/internal/basics"
	"github.com/tenure/tenure/leader"
)

const (
	// A request takes one round, one more for a repair, and one more for each race that
	// it loses. After promptRounds it pauses between them, and after maxRounds it fails.
	promptRounds = 5
	maxRounds    = 12
)

// A change is a new record.
type change struct {
	to            leader.Record
	release       bool
	successorSeat string
	refused       bool // it was not written, because a condition did not hold
}

// apply serves a request. Each round decides on the view, and then sends a write and
// the reads that refresh the view together. So a poll, a renewal and a release each
// take one round trip, unless the view was out of date.
//
// Every request writes, if only a check, before it reads. A server that is cut off
// from its quorum goes on answering reads with old data, but cannot answer a write.
func (m *session) apply(ctx context.Context, r leader.Request, decide decision) (leader.Snapshot, error) {
	var fresh, wrote bool
	for round := range maxRounds {
		// Announcements refresh the record alone, and a repair must not rest on parts of different ages.
		if !m.loaded || !fresh && m.repair(r) != nil {
			if err := m.load(!m.recordWatch.armed()); err != nil {
				return leader.Snapshot{}, err
			}
		}
		fresh = true
		var err error
		c := m.repair(r)
		if c == nil {
			c, err = decide()
		}
		if err != nil {
			return leader.Snapshot{}, err
		}
		if c == nil && wrote && m.seatIsRight(r) {
			return m.snapshot()
		}
		if round >= promptRounds {
			basics.Sleep(ctx, backoff(round-promptRounds))
		}
		if err := ctx.Err(); err != nil {
			return leader.Snapshot{}, err
		}
		err = m.write(r, c)
		if err != nil && !isConflict(err) {
			return leader.Snapshot{}, err
		}
		if c != nil {
			c.refused = err != nil
		}
		wrote = wrote || err == nil
	}
	return leader.Snapshot{}, fmt.Errorf("znode %s keeps changing, or has children that are not ours", m.recordPath)
}

// seatIsRight reports whether the caller is in line exactly if it should be.
func (m *session) seatIsRight(r leader.Request) bool {
	return len(m.staleSeats) == 0 && (m.seat != "") == (r.Standing && !m.holds())
}

// A transaction is one Multi, and what its success means for the view.
type transaction struct {
	ops       []op
	onSuccess []func(results []zk.MultiResponse)
	reshapes  bool // it creates or deletes znodes
}

func (t *transaction) add(ops ...op) {
	for _, o := range ops {
		switch o.(type) {
		case *zk.CreateRequest, *zk.DeleteRequest:
			t.reshapes = true
		}
	}
	t.ops = append(t.ops, ops...)
}

// then has f called with the result of the last op added.
func (t *transaction) then(f func(zk.MultiResponse)) {
	i := len(t.ops) - 1
	t.onSuccess = append(t.onSuccess, func(results []zk.MultiResponse) { f(results[i]) })
}

// write makes change c, which may be nil, and refreshes the view.
func (m *session) write(r leader.Request, c *change) error {
	epoch, creates := m.record.epoch, m.record.epoch == ""
	if creates {
		epoch = rand.Text()
	}
	t := m.plan(r, c, epoch)
	watch := c != nil || !m.recordWatch.armed() // a change fires the watch that is set
	multi := m.conn.multi(t.ops...)

	if c != nil && m.holds() && c.to.Nonce == m.self.Nonce && !t.reshapes {
		// This is a renewal, whose conditions cover all of the view but the record.
		err := errors.Join(m.takeRecord(m.conn.get(m.recordPath, watch)), multi.wait().err)
		m.loaded = err == nil && m.holds()
		return err
	}
	refresh := m.readAll(epoch, watch, t.reshapes)
	result := multi.wait()
	if result.err == nil {
		m.record.epoch = epoch
		for _, f := range t.onSuccess {
			f(result.results)
		}
	}
	if err := m.takeAll(refresh); err != nil {
		return err
	}
	if creates && result.err == nil {
		m.conn.startSweep()
	}
	if creates && errors.Is(result.err, zk.ErrNoNode) {
		if err := m.conn.makeRoot(); err != nil {
			return err
		}
	}
	return result.err
}

// plan returns the transaction that makes change c, and brings the leader's znode and
// the caller's seat into line with the result. If the record has no line, c is a
// placeholder, and both are created.
func (m *session) plan(r leader.Request, c *change, epoch string) *transaction {
	t, linePath, holds := new(transaction), m.recordPath+"/"+epoch, m.holds()
	var data []byte
	if c != nil {
		rec := record{Record: c.to, epoch: epoch, server: m.conn.server}
		rec.Version = rand.Text() // which no loss of data can bring back
		data, holds = rec.encode(), rec.Nonce == m.self.Nonce
	}

	// A znode's version starts again when it is created again. The line's name does not.
	lineExists := &zk.CheckVersionRequest{Path: linePath, Version: anyVersion}
	switch {
	case m.record.epoch == "":
		if m.stat != nil {
			t.add(&zk.DeleteRequest{Path: m.recordPath, Version: m.stat.Version}) // fails if it has a line
		}
		t.add(&zk.CreateRequest{Path: m.recordPath, Data: data, Acl: m.store.acl()},
			&zk.CreateRequest{Path: linePath, Acl: m.store.acl()})
	case c == nil:
		t.add(lineExists)
	default:
		if c.release {
			lineExists.Version = m.lineStat.Version // nobody has joined
		}
		t.add(lineExists, &zk.SetDataRequest{Path: m.recordPath, Data: data, Version: m.stat.Version})
		if c.successorSeat != "" {
			t.add(m.deleteSeat(c.successorSeat))
		}
	}

	switch {
	case c != nil && holds:
		m.planZnode(t)
	case c != nil && c.release && m.znode.czxid != 0, !holds && !r.Leading && m.ownsZnode():
		if c == nil {
			t.add(&zk.CheckVersionRequest{Path: m.recordPath, Version: m.stat.Version})
		}
		t.add(m.deleteZnode())
	}
	m.planSeat(t, linePath, r.Standing && !holds)
	return t
}

// planZnode makes the leader's znode this session's, unless it is a classic node's.
func (m *session) planZnode(t *transaction) {
	if m.ownsZnode() {
		t.add(&zk.CheckVersionRequest{Path: m.leaderPath, Version: m.znode.version})
		return
	}
	if m.znode.czxid != 0 {
		t.add(m.deleteZnode())
	}
	// Setting it makes its version 1. A classic node's has version 0, so one that has
	// taken its place unseen fails our conditions.
	t.add(&zk.CreateRequest{Path: m.leaderPath, Acl: m.store.leaderACL(), Flags: zk.FlagEphemeral},
		&zk.SetDataRequest{Path: m.leaderPath, Data: leaderData(m.self), Version: anyVersion})
	t.then(func(set zk.MultiResponse) { m.created = set.Stat.Czxid })
}

func (m *session) deleteZnode() op {
	return &zk.DeleteRequest{Path: m.leaderPath, Version: m.znode.version}
}

// planSeat joins the line, keeps the seat alive, or leaves the line.
func (m *session) planSeat(t *transaction, linePath string, inLine bool) {
	for _, name := range m.staleSeats {
		t.add(m.deleteSeat(name))
	}
	switch {
	case inLine && m.seat != "":
		t.add(&zk.SetDataRequest{Path: m.seatPath(m.seat), Data: seatData(m.self), Version: anyVersion})
	case inLine:
		t.add(&zk.SetDataRequest{Path: linePath, Version: anyVersion}, &zk.CreateRequest{
			Path: linePath + "/" + seatPrefix(m.self), Data: seatData(m.self), Acl: m.store.acl(), Flags: zk.FlagEphemeralSequential,
		})
		t.then(func(created zk.MultiResponse) { m.seat = path.Base(created.String) })
	case m.seat != "":
		t.add(m.deleteSeat(m.seat))
	}
}
