package httpmw

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"net/url"
	"slices"
	"sync"
	"time"
)

const (
	// These hold for the default transport too.
	maxIdle          = 1024 // connections to the leader
	maxIdleTime      = 90 * time.Second
	handshakeTimeout = 5 * time.Second

	// A wire that has been idle for less than justUsed is not checked for stray bytes.
	// A busy http.Transport is as slow to see them.
	justUsed = time.Millisecond
)

// A pool keeps idle wires, the one used last on top.
type pool struct {
	dial func(ctx context.Context, hostPort string) (*net.TCPConn, error)
	tls  *tls.Config

	mu    sync.Mutex
	idle  []*wire
	age   int         // counts the calls of closeAll; older wires are not taken back
	sweep *time.Timer // nil unless some may be idle
}

// take returns a wire to address, or nil.
func (p *pool) take(address string) *wire {
	for {
		w := p.pop()
		if w == nil || w.address == address && (time.Since(w.idleSince) < justUsed || w.isSilent(w.readArrived)) {
			return w
		}
		w.close() // the leader has changed, has hung up, or has sent what nobody asked for
	}
}

func (p *pool) pop() (w *wire) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.idle) - 1; last >= 0 {
		w, p.idle[last], p.idle = p.idle[last], nil, p.idle[:last]
	}
	return w
}

func (p *pool) put(w *wire) {
	w.idleSince = time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == maxIdle || w.age != p.age {
		w.close()
		return
	}
	if p.idle = append(p.idle, w); p.sweep == nil {
		p.sweep = time.AfterFunc(maxIdleTime, func() { p.closeIdleFor(maxIdleTime) })
	}
}

// closeAll closes the idle wires now, and the others when they come back.
func (p *pool) closeAll() {
	p.mu.Lock()
	p.age++
	p.mu.Unlock()
	p.closeIdleFor(0)
}

func (p *pool) closeIdleFor(d time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = slices.DeleteFunc(p.idle, func(w *wire) bool {
		old := time.Since(w.idleSince) >= d
		if old {
			w.close()
		}
		return old
	})
	if len(p.idle) > 0 {
		p.sweep.Reset(maxIdleTime - time.Since(p.idle[0].idleSince))
	} else if p.sweep != nil {
		p.sweep.Stop()
		p.sweep = nil
	}
}

func (p *pool) connect(ctx context.Context, address string) (*wire, error) {
	p.mu.Lock()
	age := p.age
	p.mu.Unlock()
	u, _ := url.Parse(address) // the elector has checked it
	port := "80"
	if u.Scheme == "https" {
		port = "443"
	}
	conn, err := p.dial(ctx, net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port)))
	if err != nil {
		return nil, err
	}
	w := newWire(conn)
	if w.address, w.pool, w.age = address, p, age; u.Scheme == "https" {
		return p.handshake(ctx, w, u.Hostname())
	}
	return w, nil
}

// handshake goes on when ctx ends, and then leaves w for a later request. Otherwise a
// leader that is slower than the clients' patience would never be reached.
func (p *pool) handshake(ctx context.Context, w *wire, host string) (*wire, error) {
	config, done := p.tls.Clone(), make(chan error)
	config.ServerName = cmp.Or(config.ServerName, host)
	go func() {
		err := w.secure(config)
		if err != nil {
			w.close()
		}
		select {
		case done <- err:
		case <-ctx.Done():
			if err == nil {
				p.put(w)
			}
		}
	}()
	select {
	case err := <-done:
		return w, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
