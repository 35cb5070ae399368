package httpmw

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/tenure/tenure/leader"
)

func newTransport(config *tls.Config) *http.Transport {
	config = cmp.Or(config.Clone(), new(tls.Config))
	config.NextProtos = nil // A configuration that a server shares offers HTTP/2.
	dialer := net.Dialer{Timeout: 5 * time.Second}
	return &http.Transport{
		TLSClientConfig:       config,
		TLSHandshakeTimeout:   5 * time.Second,
		ExpectContinueTimeout: time.Minute,
		MaxIdleConnsPerHost:   1024,
		IdleConnTimeout:       90 * time.Second,
		DisableCompression:    true,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dialer.DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return uploadConn{conn.(*net.TCPConn)}, nil
		},
	}
}

// An uploadConn leaves it to the reader to find that the connection is broken. A
// server that answers without reading an upload resets the connection, and the
// transport would report the failed write in the place of that answer.
type uploadConn struct{ *net.TCPConn }

func (c uploadConn) Write(p []byte) (int, error) {
	n, err := c.TCPConn.Write(p)
	if errors.Is(err, net.ErrClosed) {
		return n, err
	}
	return len(p), nil
}

// ReadFrom uses Write, and saves a new buffer for each body.
func (c uploadConn) ReadFrom(r io.Reader) (int64, error) {
	buf := buffers.Get()
	defer buffers.Put(buf)
	return io.CopyBuffer(struct{ io.Writer }{c}, r, buf)
}

const bufferSize = 32 << 10

type bufferPool struct{ pool sync.Pool }

var buffers = &bufferPool{sync.Pool{New: func() any { return new([bufferSize]byte) }}}

func (p *bufferPool) Get() []byte  { return p.pool.Get().(*[bufferSize]byte)[:] }
func (p *bufferPool) Put(b []byte) { p.pool.Put((*[bufferSize]byte)(b)) }

// closeIdleAfter closes the idle connections when term ends. One that was dialled
// and never used would keep the old leader's Shutdown waiting. Among the shards of
// a group, it watches one term for each address.
func (g *Guard) closeIdleAfter(e *leader.Elector, term leader.Info) {
	if g.closeIdle == nil {
		return
	}
	if _, watched := g.watchedAddresses.LoadOrStore(term.Address, true); watched {
		return
	}
	go func() {
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		for s := range e.Watch(ctx) {
			if s.Leader != term {
				break
			}
		}
		g.watchedAddresses.Delete(term.Address)
		g.closeIdle()
	}()
}
