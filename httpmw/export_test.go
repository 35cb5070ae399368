package httpmw

import (
	"context"
	"net"
)

// WithDial keeps the default transport, and replaces only its connections.
func WithDial(dial func(context.Context, string, string) (net.Conn, error)) Option {
	return func(g *Guard) {
		t := newTransport(nil)
		t.DialContext = dial
		g.transport, g.closeIdle = t, t.CloseIdleConnections
	}
}
