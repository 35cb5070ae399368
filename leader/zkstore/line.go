package zkstore

import (
	"cmp"
	"slices"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/tenure/tenure/internal/rules"
	"github.com/tenure/tenure/leader"
)

// A seat is a candidate's ephemeral znode in the line. Each poll writes it.
type seat struct {
	leader.Candidate // only the nonce and priority, until the seat has been read
	name             string
	arrival          int64
	expiresAt        time.Time // unless its candidate has polled since it was read
}

func (s *seat) alive() bool { return time.Now().Before(s.expiresAt) }

// parseLine returns the seats with these names, the next in line first.
func parseLine(names []string) (line []seat) {
	for _, name := range names {
		if s, ok := parseSeat(name); ok {
			line = append(line, s)
		}
	}
	slices.SortFunc(line, func(a, b seat) int {
		return cmp.Or(rules.Compare(a.Candidate, b.Candidate), cmp.Compare(a.arrival, b.arrival))
	})
	return line
}

// readSeats fills in the seats from their znodes.
func (c *conn) readSeats(linePath string, seats []seat) error {
	paths := make([]string, len(seats))
	for i, s := range seats {
		paths[i] = linePath + "/" + s.name
	}
	for i, r := range c.getAll(paths) {
		if r.failed() {
			return r.err
		}
		s := &seats[i]
		s.expiresAt = time.Time{}
		if r.err == nil && s.fill(r.data) {
			s.expiresAt = time.Now().Add(s.TTL - c.age(r.stat))
		}
	}
	return nil
}

// candidates reads the seats, and returns those who could be handed the holder's term.
func (c *conn) candidates(linePath string, seats []seat, holder string) (line []leader.Candidate, err error) {
	if err := c.readSeats(linePath, seats); err != nil {
		return nil, err
	}
	seen := map[string]bool{holder: true} // a candidate has two seats for a moment after a lost reply
	for _, s := range seats {
		if s.alive() && !seen[s.Nonce] {
			seen[s.Nonce] = true
			line = append(line, s.Candidate)
		}
	}
	return line, nil
}

func (m *session) linePath() string            { return m.recordPath + "/" + m.record.epoch }
func (m *session) seatPath(name string) string { return m.linePath() + "/" + name }

func (m *session) deleteSeat(name string) op {
	return &zk.DeleteRequest{Path: m.seatPath(name), Version: anyVersion}
}

func (m *session) takeLine(list *call) error {
	r := list.wait()
	if r.err != nil {
		return r.err
	}
	if r.watch != nil {
		m.lineWatch = r.watch
	}
	m.line, m.lineStat, m.staleSeats = nil, *r.stat, nil
	if !slices.Contains(r.children, m.seat) {
		m.seat = ""
	}
	for _, s := range parseLine(r.children) {
		if s.Nonce == m.self.Nonce && s.name != m.seat {
			m.staleSeats = append(m.staleSeats, s.name)
		} else {
			m.line = append(m.line, s)
		}
	}
	return nil
}

// firstAlive returns the first seat that matches and whose candidate has polled within
// its TTL, or nil. It reads a seat only if what is known of it does not tell.
func (m *session) firstAlive(match func(*seat) bool) (*seat, error) {
	for i := range m.line {
		s := &m.line[i]
		if s.Nonce == m.record.Nonce || !match(s) {
			continue
		}
		if !s.alive() {
			if err := m.conn.readSeats(m.linePath(), m.line[i:i+1]); err != nil {
				return nil, err
			}
		}
		if s.alive() {
			return s, nil
		}
	}
	return nil, nil
}

// successor returns the candidate with this nonce, or else the next in line.
func (m *session) successor(nonce string) (*seat, error) {
	if s, err := m.firstAlive(func(s *seat) bool { return s.Nonce == nonce }); s != nil || err != nil {
		return s, err
	}
	return m.firstAlive(func(*seat) bool { return true })
}

// trackSuccessor watches the line, and reads its first few seats before what is known
// of them runs out.
func (m *session) trackSuccessor() error {
	if m.lineWatch == nil {
		if err := m.takeLine(m.conn.list(m.linePath(), true)); err != nil {
			return err
		}
	}
	first := m.line[:min(len(m.line), 3)]
	if len(first) == 0 || time.Until(first[0].expiresAt) > first[0].TTL/2 {
		return nil
	}
	return m.conn.readSeats(m.linePath(), first)
}

// liveLine lists everybody who is in line now.
func (m *session) liveLine() ([]leader.Candidate, error) {
	// The outcome does not matter: the reads must follow a write.
	m.conn.multi(&zk.CheckVersionRequest{Path: m.recordPath, Version: anyVersion})
	if err := m.load(!m.recordWatch.armed()); err != nil {
		return nil, err
	}
	return m.conn.candidates(m.linePath(), m.line, m.record.Nonce)
}

// snapshot returns the record with the caller's place in line. Ahead only spaces
// out the challengers, so it is not worth a read of each seat to see who is silent.
func (m *session) snapshot() (leader.Snapshot, error) {
	s := m.recordSnapshot()
	if m.seat == "" {
		return s, nil
	}
	for _, other := range m.line {
		if other.name == m.seat || other.Priority < m.self.Priority {
			break
		}
		if other.Nonce != s.Nonce {
			s.Ahead++
		}
	}
	better, err := m.firstAlive(func(other *seat) bool { return other.Priority > m.self.Priority })
	s.Outranked = better != nil
	return s, err
}
