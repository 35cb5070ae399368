// Package ginmw sends Gin's requests to the leader:
//
//	guard := ginmw.New(e)
//	router.Use(guard.Only())
//
// It is package httpmw in Gin's shape, with the same promise and limits. Gin
// applies middleware only to the routes and groups that are made after it. The context
// that ends with the term is c.Request.Context(), and not c itself, though c will do for
// [leader.Token] and for the elector's Resign, Transfer, Stop and Do.
package ginmw

import (
	"crypto/tls"
	"log/slog"
	"net/http"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/tenure/tenure/httpmw"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/shard"
)

// A Guard makes middleware for one election, or one group of shards. It is safe for concurrent use.
type Guard struct {
	guard *httpmw.Guard
	byKey bool
}

// An Option configures a [Guard]. Those of package httpmw fit too.
type Option = httpmw.Option

// New returns a Guard for the election of e, which the caller starts and stops.
func New(e *leader.Elector, opts ...Option) *Guard { return &Guard{guard: httpmw.New(e, opts...)} }

// ByKey returns a Guard that sends each request to the owner of its key in group.
// See [httpmw.ByKey].
func ByKey(group *shard.Group, key func(*gin.Context) string, opts ...Option) *Guard {
	if key == nil {
		panic("ginmw: the key function is nil")
	}
	keyOf := func(r *http.Request) string { return key(r.Context().Value(ginContextKey{}).(*gin.Context)) }
	return &Guard{guard: httpmw.ByKey(group, keyOf, opts...), byKey: true}
}

// WithExempt is [httpmw.WithExempt].
func WithExempt(exempt func(*http.Request) bool) Option { return httpmw.WithExempt(exempt) }

// WithUnavailable replaces the guard's 503 reply. Given c.Request, [httpmw.ReasonOf]
// says why it was called. Nil means the default.
func WithUnavailable(reply gin.HandlerFunc) Option {
	if reply == nil {
		return httpmw.WithUnavailable(nil)
	}
	return httpmw.WithUnavailable(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c := exchangeOf(w).c
		c.Abort()
		c.Request = r
		reply(c)
	}))
}

// WithMaxWait is [httpmw.WithMaxWait].
func WithMaxWait(d time.Duration) Option { return httpmw.WithMaxWait(d) }

// WithMaxWaiting is [httpmw.WithMaxWaiting].
func WithMaxWaiting(n int) Option { return httpmw.WithMaxWaiting(n) }

// WithTLS is [httpmw.WithTLS].
func WithTLS(config *tls.Config) Option { return httpmw.WithTLS(config) }

// WithTransport is [httpmw.WithTransport].
func WithTransport(t http.RoundTripper) Option { return httpmw.WithTransport(t) }

// WithLogger is [httpmw.WithLogger].
func WithLogger(l *slog.Logger) Option { return httpmw.WithLogger(l) }

// Only runs the rest of the chain on the leader. Any other node answers 503.
// See [httpmw.Guard.Only].
func (g *Guard) Only() gin.HandlerFunc { return g.adapt(g.guard.Only) }

// Redirect runs the rest of the chain on the leader. Any other node answers 307.
// See [httpmw.Guard.Redirect].
func (g *Guard) Redirect() gin.HandlerFunc { return g.adapt(g.guard.Redirect) }

// Proxy runs the rest of the chain on the leader. Any other node forwards the request.
// See [httpmw.Guard.Proxy].
func (g *Guard) Proxy() gin.HandlerFunc { return g.adapt(g.guard.Proxy) }

// Status shows this node's view of the election. See [httpmw.Guard.Status].
func (g *Guard) Status() gin.HandlerFunc { return gin.WrapH(g.guard.Status()) }

// LeaderProbe answers 200 on the leader and 503 elsewhere. See [httpmw.Guard.LeaderProbe].
func (g *Guard) LeaderProbe() gin.HandlerFunc { return gin.WrapH(g.guard.LeaderProbe()) }

// Health answers 200 on a follower too. See [httpmw.Guard.Health].
func (g *Guard) Health() gin.HandlerFunc { return gin.WrapH(g.guard.Health()) }

// Token returns the fencing token of the term in which a guard admitted the request.
func Token(c *gin.Context) (int64, bool) {
	if c == nil || c.Request == nil {
		return 0, false
	}
	return leader.Token(c.Request.Context())
}
