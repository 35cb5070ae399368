package zkstore

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"sync/atomic"
	"time"
)

const (
	// headerSize covers the length, number and operation of a request, or the number and
	// zxid that follow the length of a reply.
	headerSize = 12
	// opSetWatches is sent by the client of its own accord, for the watches that exist when
	// it gets round to that after connecting. It only makes them fire once more.
	opSetWatches = 101
)

// A socket gives the client one connection, once, and reports what passes over it.
type socket struct {
	net.Conn
	drop   context.CancelCauseFunc
	reads  atomic.Int64
	sent   chan struct{} // gets a value as each call leaves
	dialed bool
}

// Read serves the client, which asks in turn for a packet's length and for all the rest.
func (s *socket) Read(p []byte) (int, error) {
	n, err := io.ReadFull(s.Conn, p)
	if err != nil {
		return n, err
	}
	switch read := s.reads.Add(1); {
	case read == 1 && p[0] != 0:
		// This is another protocol, and the client would allocate as much as these bytes say.
		s.drop(errNotZooKeeper)
		return 0, errNotZooKeeper
	case read > 2 && read%2 == 0 && n >= headerSize:
		// The client needs a reply's zxid only to reconnect. It would save it without a lock,
		// in a data race with the goroutine that sends opSetWatches.
		clear(p[4:headerSize])
	}
	return n, nil
}

// Write gets one whole packet at a time.
func (s *socket) Write(p []byte) (int, error) {
	if isCall(p) {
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

// isCall tells a call of ours from what the client sends by itself. Its handshake and pings
// have no positive number.
func isCall(packet []byte) bool {
	return len(packet) >= headerSize &&
		int32(binary.BigEndian.Uint32(packet[4:])) > 0 && binary.BigEndian.Uint32(packet[8:]) != opSetWatches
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
