package zkstore

import (
	"errors"
	"fmt"
	"slices"

	"github.com/go-zookeeper/zk"

	"github.com/tenure/tenure/internal/rules"
	"github.com/tenure/tenure/leader"
)

// A view is what a session has learned over one connection. It may be out of date,
// so every write carries the conditions under which it was decided.
type view struct {
	conn   *conn
	broken <-chan struct{}
	loaded bool

	record record   // zero if missing; without an epoch if its line is missing
	data   []byte   // of the record's znode
	stat   *zk.Stat // likewise; nil if missing

	znode   znode
	created int64 // the zxid with which this session last created the leader's znode

	line       []seat // in order, as last listed
	lineStat   zk.Stat
	seat       string   // the name of this session's seat, if it has one
	staleSeats []string // this candidate's seats from earlier connections

	recordWatch, lineWatch, foreignWatch watch
}

// A znode describes the leader's ephemeral znode. It is zero if there is none.
type znode struct {
	czxid     int64
	version   int32
	foreignID string // set if the znode is a classic node's
}

// resetView forgets all but the name of the line, which spares the next load a round trip.
func (m *session) resetView(c *conn) {
	m.view = view{conn: c, record: record{epoch: m.record.epoch}}
	if c != nil {
		m.broken = c.ctx.Done()
	}
}

func (m *session) holds() bool     { return m.record.Nonce == m.self.Nonce }
func (m *session) ownsZnode() bool { return m.znode.czxid != 0 && m.znode.czxid == m.created }

// trusted reports whether the record exists and cannot have been rolled back: it was
// written since the servers last started, or since this connection began.
func (m *session) trusted() bool {
	return m.record.epoch != "" && (m.record.server == m.conn.server || m.stat.Mzxid > m.conn.firstZxid)
}

func (m *session) recordSnapshot() leader.Snapshot {
	return leader.Snapshot{Record: m.record.Record, Age: m.conn.age(m.stat)}
}

// load reads the whole election.
func (m *session) load(watch bool) error { return m.takeAll(m.readAll(m.record.epoch, watch, true)) }

// reads are the calls that refresh a view, in one round trip.
type reads struct {
	record, znode *call
	line          *call // nil if epoch is empty
	epoch         string
	listed        bool // line lists the seats, and does not only give their parent's stat
}

// readAll asks for the record first. A write on the condition of its version then
// knows that the rest was seen while that version stood. Unless list is set, the line
// is listed only if it has changed, so that a poll costs the same however many
// candidates there are.
func (m *session) readAll(epoch string, watch, list bool) reads {
	r := reads{epoch: epoch, listed: list}
	r.record = m.conn.get(m.recordPath, watch)
	r.znode = m.conn.getACL(m.leaderPath)
	switch {
	case epoch == "":
	case list:
		r.line = m.conn.list(m.recordPath+"/"+epoch, false)
	default:
		r.line = m.conn.stat(m.recordPath + "/" + epoch)
	}
	return r
}

// takeAll waits for the replies to r, and puts them into the view.
func (m *session) takeAll(r reads) error {
	m.loaded = false
	if err := m.takeRecord(r.record); err != nil {
		return err
	}
	if err := m.takeZnode(r.znode); err != nil {
		return err
	}
	var err error
	switch {
	case m.record.epoch == "":
	case m.record.epoch == r.epoch && r.listed:
		err = m.takeLine(r.line)
	case m.record.epoch != r.epoch || r.line.wait().err != nil || *r.line.wait().stat != m.lineStat:
		err = m.takeLine(m.conn.list(m.linePath(), false))
	}
	if errors.Is(err, zk.ErrNoNode) {
		m.setRecord(record{Record: m.record.Record})
		err = nil
	}
	m.loaded = err == nil
	return err
}

func (m *session) takeRecord(get *call) error {
	r := get.wait()
	if r.watch != nil {
		m.recordWatch = r.watch
	}
	rec, err := parseReply(m.recordPath, r, parseRecord)
	if err != nil {
		return err
	}
	m.data, m.stat = r.data, r.stat
	if rec.State == "" {
		m.stat = nil
	}
	m.setRecord(rec)
	return nil
}

func (m *session) setRecord(rec record) {
	if rec.epoch != m.record.epoch {
		m.line, m.lineStat, m.lineWatch, m.seat, m.staleSeats = nil, zk.Stat{}, nil, "", nil
	}
	// A release deletes the leader's znode and the successor's seat. If either is still
	// there, a write that counts on its absence fails, and the view is loaded again.
	if rec.Nonce != m.record.Nonce {
		m.znode = znode{}
	}
	m.record = rec
	if m.holds() {
		m.seat = ""
	}
}

func (m *session) takeZnode(getACL *call) error {
	r := getACL.wait()
	now := znode{}
	if r.err == nil {
		if r.stat.EphemeralOwner == 0 {
			return fmt.Errorf("znode %s is not ephemeral, so nobody can ever lead: delete it, or choose another name or root", m.leaderPath)
		}
		now = znode{czxid: r.stat.Czxid, version: r.stat.Version}
		if !slices.Contains(r.acl, leaderMark) {
			// If the znode is replaced just now, the next load corrects the ID.
			r = m.conn.get(m.leaderPath, false).wait()
			now.foreignID = foreignID(r.data)
		}
	}
	if r.failed() {
		return r.err
	}
	if r.err != nil {
		now = znode{}
	}
	m.znode = now
	return nil
}

// repair returns the record that must replace the one in view before r can be
// served, or nil.
//
// A record's token never falls. So a caller that has seen a higher one has proof of a
// rollback, even if the servers show no sign of it.
func (m *session) repair(r leader.Request) *change {
	old := m.record.Record
	to := rules.Placeholder(old, r)
	switch {
	case m.znode.foreignID != "":
		to.State, to.ID, to.Address = leader.Foreign, m.znode.foreignID, m.znode.foreignID
	case m.trusted() && r.Token <= old.Token && (old.State == leader.Held || old.State == leader.Free):
		return nil
	}
	if to == old && m.trusted() {
		return nil
	}
	return &change{to: to}
}
