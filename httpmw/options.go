package httpmw

import (
	"crypto/tls"
	"log/slog"
	"net/http"
	"time"
)

const (
	defaultMaxWaiting = 1024
	defaultDrain      = 5 * time.Second // of package leader
)

// An Option configures a [Guard].
type Option func(*Guard)

// WithExempt lets the requests for which exempt returns true through on every
// node, without a token. Given more than once, any of the functions can exempt.
func WithExempt(exempt func(*http.Request) bool) Option {
	return func(g *Guard) {
		if exempt != nil {
			g.exempt = append(g.exempt, exempt)
		}
	}
}

// WithUnavailable replaces the guard's 503 reply, headers included. It is used only
// if no handler has run, and [ReasonOf] tells it why. Nil means the default.
func WithUnavailable(reply http.Handler) Option {
	return func(g *Guard) { g.unavailable = reply }
}

// WithMaxWait sets how long Redirect and Proxy hold a request for a leader. The
// default outlasts a crash or a drain: it is two TTLs plus the elector's drain
// timeout, or plus 5 s if that is longer. Zero or less holds none.
func WithMaxWait(d time.Duration) Option {
	return func(g *Guard) { g.maxWait = max(d, 0) }
}

// WithMaxWaiting sets how many requests are held at a time; any more get 503 at
// once. The default is 1024, and each keeps up to 64 KiB of its body in memory.
// Zero or less holds none.
func WithMaxWaiting(n int) Option {
	return func(g *Guard) { g.held.limit, g.catchingUp.limit = int64(n), int64(n) }
}

// WithTLS sets how Proxy connects to a leader whose address is https, as for a
// private certificate authority or client certificates. [New] copies config, and
// leaves out its NextProtos. The default, also for nil, trusts the system's roots.
// It has no effect beside [WithTransport].
func WithTLS(config *tls.Config) Option {
	return func(g *Guard) { g.tls = config }
}

// WithTransport sends all that Proxy forwards through t, as for HTTP/2 or tracing.
// Give an [http.Transport] an ExpectContinueTimeout of a minute, DisableCompression,
// and a MaxIdleConnsPerHost that fits the load. The default, also for nil, has
// those and ignores HTTP_PROXY.
func WithTransport(t http.RoundTripper) Option {
	return func(g *Guard) { g.transport = t }
}

// WithLogger sets the logger, which gets one line for each term whose leader
// cannot be used, and one every 10 s while [WithMaxWaiting] refuses requests. The
// default, also for nil, is [slog.Default].
func WithLogger(l *slog.Logger) Option {
	return func(g *Guard) { g.logger = l }
}
