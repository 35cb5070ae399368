package zkstore

import (
	"context"
	"errors"
	"net"
	"testing"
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
