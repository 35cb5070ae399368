// Package httpmw sends HTTP requests to the leader. Its middleware has the shape
// func(http.Handler) http.Handler, which also fits chi and Echo.
//
// On the leader a request runs as one unit of work: its context carries the
// [leader.Token], a graceful handover waits for it, and a lost lease cancels it.
// On any other node [Guard.Only] refuses it, [Guard.Redirect] points to the
// leader and [Guard.Proxy] forwards it. [ByKey] does the same for each shard of a group.
//
// A request runs at most once, provided that every node guards the same routes.
// A 503 from the guard means that no handler ran. After a 502 or a broken
// response, the request may have taken effect.
package httpmw

import (
	"cmp"
	"crypto/tls"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/tenure/tenure/internal/basics"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/shard"
)

// A Guard makes middleware. It is safe for concurrent use. Like [http.Handle],
// its middleware panics at once if it is given a nil handler.
type Guard struct {
	electorFor func(*http.Request) *leader.Elector // returns nil for a request without a key
	electors   []*leader.Elector
	group      *shard.Group // nil unless it routes by key

	exempt      []func(*http.Request) bool
	unavailable http.Handler
	maxWait     time.Duration // negative for the default
	tls         *tls.Config
	transport   http.RoundTripper
	closeIdle   func() // nil with the user's transport
	logger      *slog.Logger

	// A client that takes longer to begin its body may be waiting for the response to begin.
	firstByteWait time.Duration

	// Anybody can claim to come from a later term, so such requests are counted
	// apart, and cannot crowd out those that wait for a leader.
	held, catchingUp waitLimit

	watchedAddresses sync.Map // the keys are the addresses that closeIdleAfter watches
	warnedTerms      sync.Map // from an elector to the leader.Info of its last warning
	warnedOfBody     sync.Once
}

// New returns a Guard for the election of e, which the caller starts and stops.
// If e is nil, the Guard logs that and answers every guarded request with 503.
func New(e *leader.Elector, opts ...Option) *Guard {
	g := newGuard(opts)
	if e == nil {
		g.logger.Error("httpmw: the elector or group is nil, so no request is served: pass one from leader.New or shard.New")
		e, _ = leader.New(struct{ leader.Store }{}, "none") // It is valid, and never started.
		g.maxWait = 0
	}
	g.electors = []*leader.Elector{e}
	g.electorFor = func(*http.Request) *leader.Elector { return e }
	return g
}

// ByKey returns a Guard that sends each request to the owner of its key in group,
// which the caller starts and stops. For that request the owner is the leader, and
// the token is its shard's. A request with an empty key gets 400.
//
// Every node calls key on the requests that reach it, forwarded ones included, and
// must find the same. The limit of [WithMaxWaiting] is for all shards together. A
// nil group is treated as [New] treats a nil elector, and a nil key panics.
func ByKey(group *shard.Group, key func(*http.Request) string, opts ...Option) *Guard {
	if key == nil {
		panic("httpmw: the key function is nil")
	}
	if group == nil {
		return New(nil, opts...)
	}
	g := newGuard(opts)
	g.group = group
	for i := range group.Len() {
		g.electors = append(g.electors, group.Shard(i))
	}
	g.electorFor = func(r *http.Request) *leader.Elector {
		if k := key(r); k != "" {
			return group.For(k)
		}
		return nil
	}
	return g
}

func newGuard(opts []Option) *Guard {
	g := &Guard{maxWait: -1, firstByteWait: time.Second}
	WithMaxWaiting(defaultMaxWaiting)(g)
	for _, opt := range opts {
		if opt != nil {
			opt(g)
		}
	}
	g.logger = cmp.Or(g.logger, slog.Default())
	if g.transport == nil {
		t := newTransport(g.tls)
		g.transport, g.closeIdle = t, t.CloseIdleConnections
	}
	return g
}

// Only runs next on the leader. Any other node answers at once with 503,
// Retry-After and a JSON body that names no address.
func (g *Guard) Only(next http.Handler) http.Handler { return g.guard(next, nil) }

// Redirect runs next on the leader. Any other node answers 307 with the leader's
// address, and the path and query as the client sent them. While no leader is
// known, or this node drains, it holds the request: see [WithMaxWait].
func (g *Guard) Redirect(next http.Handler) http.Handler { return g.guard(next, (*request).redirect) }

// Proxy runs next on the leader. Any other node forwards the request, and relays
// the response. While no leader takes the request it is held: see [WithMaxWait].
// It is sent again only if it cannot have reached a handler.
func (g *Guard) Proxy(next http.Handler) http.Handler { return g.guard(next, (*request).forward) }

// guard runs next on the leader. Elsewhere it uses send, or refuses if that is nil.
func (g *Guard) guard(next http.Handler, send sender) http.Handler {
	if f, isFunc := next.(http.HandlerFunc); isFunc && f == nil || basics.IsNil(next) {
		panic("httpmw: the handler is nil")
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h, forwarded := takeHop(r.Header)
		exempt := slices.ContainsFunc(g.exempt, func(f func(*http.Request) bool) bool { return f(r) })
		if exempt && !forwarded {
			next.ServeHTTP(w, r)
			return
		}
		switch e := g.electorFor(r); {
		case exempt && (e == nil || h.election != url.QueryEscape(e.Name())):
			r.Header.Set(forwardHeader, h.String()) // It is for a guard further in.
			next.ServeHTTP(w, r)
		case e == nil:
			noKey.write(w)
		case forwarded: // Even if it is exempt here, a guard further in has sent it to the leader.
			g.newRequest(w, r, e, &g.catchingUp).receive(next, h)
		case lead(e, w, r, next):
		case send == nil || r.Context().Value(forwardedKey{}) != nil:
			g.refuse(w, r, notLeader)
		default:
			g.newRequest(w, r, e, &g.held).route(next, send)
		}
	})
}
