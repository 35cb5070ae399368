package httpmw

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"net/url"
	"sync"
	"time"
)

const (
	maxIdle    = 1024 // connections to the leader
	sweepEvery = time.Minute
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
	age   int         // counts the calls of closeIdle; older wires are not taken back
	sweep *time.Timer // nil unless some may be idle
}

// take returns a wire to address, or nil.
func (p *pool) take(address string) *wire {
	for {
		w := p.pop()
		if w == nil || w.address == address && (time.Since(w.idleSince) < justUsed || isSilent(w.raw)) {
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
		p.sweep = time.AfterFunc(sweepEvery, p.closeIdle)
	}
}

func (p *pool) closeIdle() {
	p.mu.Lock()
	idle := p.idle
	p.age++
	if p.idle = nil; p.sweep != nil {
		p.sweep.Stop()
		p.sweep = nil
	}
	p.mu.Unlock()
	for _, w := range idle {
		w.close()
	}
}

func (p *pool) connect(ctx context.Context, address string) (*wire, error) {
	p.mu.Lock()
	age := p.age
	p.mu.Unlock()
	u, _ := url.Parse(address) // the elector has checked it
	var config *tls.Config
	port := "80"
	if u.Scheme == "https" {
		config, port = p.tls.Clone(), "443"
		config.ServerName = cmp.Or(config.ServerName, u.Hostname())
	}
	conn, err := p.dial(ctx, net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port)))
	if err != nil {
		return nil, err
	}
	w := newWire(conn, config)
	w.address, w.pool, w.age = address, p, age
	return w, nil
}
