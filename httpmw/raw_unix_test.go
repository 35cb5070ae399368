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

func wireAndPeer(t *testing.T) (*wire, net.Conn) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Must(t, err)
	defer l.Close()
	conn, err := net.DialTCP("tcp", nil, l.Addr().(*net.TCPAddr))
	testenv.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	testenv.Must(t, conn.SetWriteBuffer(smallBody))
	peer, err := l.Accept()
	testenv.Must(t, err)
	t.Cleanup(func() { _ = peer.Close() })
	testenv.Must(t, peer.SetDeadline(time.Now().Add(testenv.Patience)))
	w := newWire(conn)
	w.pool, w.user = new(pool), new(attempt)
	t.Cleanup(w.pool.closeAll)
	return w, peer
}

// TLS writes while it reads when the peer asks for new keys, which Go's server never does.
func TestWireWithAnUnsentRecordIsNotKept(t *testing.T) {
	for record, wantKept := range map[string]bool{"": true, "new keys": false} {
		w, _ := wireAndPeer(t)
		_, _ = w.Write([]byte(record))
		if w.release(true); (w.pool.pop() == w) != wantKept {
			t.Errorf("with %q unsent, kept is not %v", record, wantKept)
		}
	}
}

func TestIdleWireReportsARecordThatItCannotSend(t *testing.T) {
	w, _ := wireAndPeer(t)
	testenv.Must(t, w.SetDeadline(longAgo))
	w.release(true)
	if _, err := w.Write([]byte("new keys")); err == nil {
		t.Error("the write passed for sent")
	}
}

func TestWireSendsMoreThanTheSocketTakesAtOnce(t *testing.T) {
	w, peer := wireAndPeer(t)
	sent := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	go func() {
		defer peer.Close()
		got := make([]byte, len(sent))
		if _, err := io.ReadFull(peer, got); err == nil && bytes.Equal(got, sent) {
			_, _ = io.WriteString(peer, "whole")
		}
	}()
	w.send(sent)
	if reply, err := io.ReadAll(w); string(reply) != "whole" {
		t.Errorf("got %q, %v", reply, err)
	}
}
