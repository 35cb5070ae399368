package httpmw_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"syscall"
	"time"
)

// A pipeNetwork makes connections in memory, which can wait on fake time.
type pipeNetwork struct {
	mu        sync.Mutex
	listeners map[string]*pipeListener
}

func (n *pipeNetwork) listen() net.Listener {
	n.mu.Lock()
	defer n.mu.Unlock()
	l := &pipeListener{addr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: len(n.listeners) + 1}, backlog: make(chan net.Conn, 100)}
	l.open, l.close = context.WithCancel(context.Background())
	n.listeners[l.addr.String()] = l
	return l
}

func (n *pipeNetwork) dial(_ context.Context, _, address string) (net.Conn, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	l := n.listeners[address]
	if l == nil || l.open.Err() != nil {
		return nil, fmt.Errorf("dial %s: %w", address, syscall.ECONNREFUSED)
	}
	near, far := net.Pipe()
	l.backlog <- far
	return pipeConn{near}, nil
}

// A pipeConn reports that it is closed as a socket does.
type pipeConn struct{ net.Conn }

func (c pipeConn) SetReadDeadline(t time.Time) error {
	if c.Conn.SetReadDeadline(t) != nil {
		return net.ErrClosed
	}
	return nil
}

type pipeListener struct {
	addr    net.Addr
	backlog chan net.Conn
	open    context.Context
	close   context.CancelFunc
}

func (l *pipeListener) Addr() net.Addr { return l.addr }

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.backlog:
		return conn, nil
	case <-l.open.Done():
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error {
	l.close()
	return nil
}

// A patientConn reads the reply even if the rest of its upload was refused. Go's client
// loses the reply if it stalls for the half second that a server lingers.
type patientConn struct{ net.Conn }

func dialPatiently(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	return patientConn{conn}, err
}

func (c patientConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	if errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET) {
		return len(p), nil
	}
	return n, err
}
