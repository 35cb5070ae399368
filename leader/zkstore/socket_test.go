package zkstore

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"testing"

	"github.com/tenure/tenure/internal/testenv"
)

// A failed write that reached the client could keep Store.Close from ever returning.
func TestFailedWriteEndsTheConnectionAndIsKeptFromTheClient(t *testing.T) {
	near, far := net.Pipe()
	ctx, drop := context.WithCancelCause(t.Context())
	s := &socket{Conn: near, drop: drop}
	if err := far.Close(); err != nil {
		t.Fatal(err)
	}
	if n, err := s.Write([]byte("call")); n != 4 || err != nil || !errors.Is(context.Cause(ctx), errHungUp) {
		t.Fatalf("Write gave %d and %v, and the connection ended with %v", n, err, context.Cause(ctx))
	}
}

// packet returns these 32-bit words behind their length.
func packet(words ...int32) []byte {
	p := binary.BigEndian.AppendUint32(nil, uint32(4*len(words)))
	for _, w := range words {
		p = binary.BigEndian.AppendUint32(p, uint32(w))
	}
	return p
}

func TestOnlyTheZxidOfAReplyIsKeptFromTheClient(t *testing.T) {
	near, far := net.Pipe()
	testenv.CloseLater(t, near)
	handshake := packet(0, 4000, 7, 8)
	go func() {
		for _, b := range slices.Concat(handshake, packet(1, 5, 6, 0, 9), packet(2, 5, 7, 0)) {
			_, _ = far.Write([]byte{b}) // a failure shows in the reads
		}
	}()
	s := &socket{Conn: near}
	for _, want := range [][]byte{handshake, packet(1, 0, 0, 0, 9), packet(2, 0, 0, 0)} {
		got := make([]byte, len(want))
		for _, part := range [][]byte{got[:4], got[4:]} {
			_, err := io.ReadFull(s, part)
			testenv.Must(t, err)
		}
		if !slices.Equal(got, want) {
			t.Fatalf("the client read %x, want %x", got, want)
		}
	}
}

// A packet that was taken for a call would let the next call overtake the one that is leaving.
func TestTheClientsOwnPacketsAreNotCalls(t *testing.T) {
	const opGetData, opPing = 4, 11
	for name, p := range map[string][]byte{"handshake": packet(0, 0, 0, 4000), "ping": packet(-2, opPing), "watches": packet(3, opSetWatches)} {
		if isCall(p) {
			t.Errorf("the %s counts as a call", name)
		}
	}
	if !isCall(packet(3, opGetData)) {
		t.Error("a read does not count as a call")
	}
}
