package httpmw

import (
	"context"
	"net"
	"time"
)

// WithDial keeps the default transport, and replaces only its connections.
func WithDial(dial func(context.Context, string, string) (net.Conn, error)) Option {
	return func(g *Guard) {
		t := newTransport(nil)
		t.DialContext = dial
		g.transport, g.closeIdle = t, t.CloseIdleConnections
	}
}

// WithFirstByteWait sets how long a client has to begin its body.
func WithFirstByteWait(d time.Duration) Option { return func(g *Guard) { g.firstByteWait = d } }
