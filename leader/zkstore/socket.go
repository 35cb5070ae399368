package zkstore

import (
	"context"
	"encoding/binary"
	"net"
	"sync/atomic"
	"time"
)

// A socket gives the client one connection, once, and reports what passes over it.
type socket struct {
	net.Conn
	drop   context.CancelCauseFunc
	reads  atomic.Int64
	sent   chan struct{} // gets a value as each call leaves
	dialed bool
}

func (s *socket) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	if n == 0 {
		return n, err
	}
	// The client allocates as much as the first four bytes say, which is far too
	// much if they are another protocol's.
	first := s.reads.Add(1) == 1
	if first && p[0] != 0 {
		s.drop(errNotZooKeeper)
		return 0, errNotZooKeeper
	}
	return n, err
}

// Write gets one whole packet at a time, which begins with its length and a number.
// The number is positive for a call, and not for the client's handshake and pings.
func (s *socket) Write(p []byte) (int, error) {
	if len(p) >= 8 && int32(binary.BigEndian.Uint32(p[4:])) > 0 {
		select {
		case s.sent <- struct{}{}:
		default:
		}
	}
	// The client must not see the error. While it is being closed it would answer the
	// call a third time, on a channel with room for two, and block for ever.
	if _, err := s.Conn.Write(p); err != nil {
		s.drop(errHungUp)
		_ = s.Close()
	}
	return len(p), nil
}

func (s *socket) dial(string, string, time.Duration) (net.Conn, error) {
	if s.dialed {
		return nil, errHungUp
	}
	s.dialed = true
	return s, nil
}

// As a [zk.HostProvider], a socket makes the client pause after its one dial.
func (s *socket) Next() (string, bool) { return "", s.dialed }
func (*socket) Init([]string) error    { return nil }
func (*socket) Len() int               { return 1 }
func (*socket) Connected()             {}
