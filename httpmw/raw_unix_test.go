//go:build unix

package httpmw

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/testenv"
)

func TestWireSendsMoreThanTheSocketTakesAtOnce(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Must(t, err)
	defer l.Close()
	conn, err := net.DialTCP("tcp", nil, l.Addr().(*net.TCPAddr))
	testenv.Must(t, err)
	defer conn.Close()
	testenv.Must(t, conn.SetWriteBuffer(smallBody))
	peer, err := l.Accept()
	testenv.Must(t, err)
	testenv.Must(t, peer.SetDeadline(time.Now().Add(testenv.Patience)))

	sent := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	go func() {
		defer peer.Close()
		got := make([]byte, len(sent))
		if _, err := io.ReadFull(peer, got); err == nil && bytes.Equal(got, sent) {
			_, _ = io.WriteString(peer, "whole")
		}
	}()
	w := newWire(conn, nil)
	w.user = new(attempt)
	w.send(sent)
	if reply, err := io.ReadAll(w); string(reply) != "whole" {
		t.Errorf("got %q, %v", reply, err)
	}
}
