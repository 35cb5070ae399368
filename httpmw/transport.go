package httpmw

import (
	"cmp"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tenure/tenure/leader"
)

// newTransport returns a transport and a pool whose idle connections end with the
// term. One that was dialled and never used would keep the old leader's Shutdown waiting.
func newTransport(e *leader.Elector, config *tls.Config) (*http.Transport, *pool) {
	config = cmp.Or(config.Clone(), new(tls.Config))
	config.NextProtos = nil // one that a server shares offers HTTP/2
	t := &http.Transport{
		TLSClientConfig:       config.Clone(),
		TLSHandshakeTimeout:   handshakeTimeout,
		ExpectContinueTimeout: time.Minute,
		MaxIdleConnsPerHost:   maxIdle,
		IdleConnTimeout:       maxIdleTime,
		DisableCompression:    true,
	}
	dialer := net.Dialer{Timeout: 5 * time.Second}
	var watching atomic.Bool
	wires := &pool{tls: config}
	wires.dial = func(ctx context.Context, hostPort string) (*net.TCPConn, error) {
		if term, ok := e.Leader(); ok && !watching.Swap(true) {
			go func() {
				awaitEnd(e, term)
				watching.Store(false)
				t.CloseIdleConnections()
				wires.closeAll()
			}()
		}
		conn, err := dialer.DialContext(ctx, "tcp", hostPort)
		tcp, _ := conn.(*net.TCPConn)
		return tcp, err
	}
	t.DialContext = func(ctx context.Context, _, hostPort string) (net.Conn, error) {
		conn, err := wires.dial(ctx, hostPort)
		if err != nil {
			return nil, err
		}
		return uploadConn{conn}, nil
	}
	return t, wires
}

const largeBuffer = 256 << 10

var largeBuffers = sync.Pool{New: func() any { return new([largeBuffer]byte) }}

// An uploadConn sends a body in fewer writes than a TCPConn does.
type uploadConn struct{ *net.TCPConn }

// ReadFrom takes a large buffer only for a client that has sent as much.
func (c uploadConn) ReadFrom(r io.Reader) (int64, error) {
	w, small := struct{ io.Writer }{c.TCPConn}, bodies.Get().(*[smallBody + 1]byte)
	n, err := io.CopyBuffer(w, io.LimitReader(r, largeBuffer), small[:])
	if bodies.Put(small); err != nil || n < largeBuffer {
		return n, err
	}
	large := largeBuffers.Get().(*[largeBuffer]byte)
	defer largeBuffers.Put(large)
	more, err := io.CopyBuffer(w, r, large[:])
	return n + more, err
}

func awaitEnd(e *leader.Elector, term leader.Info) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	for s := range e.Watch(ctx) {
		if s.Leader != term {
			return
		}
	}
}
