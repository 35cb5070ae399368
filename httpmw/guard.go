// Package httpmw sends HTTP requests to the leader. Its middleware has the shape
// func(http.Handler) http.Handler, which also fits chi and Echo.
//
// On the leader a request runs as one unit of work: its context carries the
// [leader.Token], a graceful handover waits for it, and a lost lease cancels it.
// On any other node [Guard.Only] refuses it, [Guard.Redirect] points to the
// leader and [Guard.Proxy] forwards it.
//
// Proxy never runs a request twice, provided that every node guards the same
// routes. When the leader fails while it has a request, the client gets 502 or a
// broken response, and the request may have taken effect.
package httpmw

import (
	"cmp"
	"crypto/tls"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tenure/tenure/leader"
)

// A Guard makes middleware for one election. It is safe for concurrent use.
type Guard struct {
	elector   *leader.Elector
	election  string // its name, as a hop gives it
	exempt    []func(*http.Request) bool
	reply     http.Handler
	maxWait   time.Duration // negative for the default
	tls       *tls.Config
	transport http.RoundTripper
	wires     *pool // nil with the user's transport
	logger    *slog.Logger
	limits    sync.Pool // of *readLimit

	// Anybody can claim to come from a later term, so such requests are counted
	// apart, and cannot crowd out those that wait for a leader.
	held, early room

	warned       atomic.Pointer[leader.Info]
	warnedOfBody sync.Once
}

// New returns a Guard for the election of e, which the caller starts and stops.
// If e is nil, the Guard logs that and answers every guarded request with 503.
func New(e *leader.Elector, opts ...Option) *Guard {
	g := &Guard{elector: e, maxWait: -1}
	WithMaxWaiting(defaultMaxWaiting)(g)
	for _, opt := range opts {
		if opt != nil {
			opt(g)
		}
	}
	g.logger = cmp.Or(g.logger, slog.Default())
	if g.transport == nil {
		g.transport, g.wires = newTransport(e, g.tls)
	}
	if e == nil {
		g.logger.Error("httpmw: the elector is nil, so no request is served: pass one from leader.New")
		g.elector, _ = leader.New(struct{ leader.Store }{}, "none") // valid, and never started
		g.maxWait = 0
	}
	g.election = url.QueryEscape(g.elector.Name())
	return g
}

// Only runs next on the leader. Any other node answers at once with 503,
// Retry-After and a JSON body that names no address.
func (g *Guard) Only(next http.Handler) http.Handler {
	return g.guard(next, func(w http.ResponseWriter, r *http.Request) {
		if !g.lead(r.Context(), w, r, next) {
			g.unavailable(w, r, notLeader)
		}
	})
}

// guard deals with the requests that Only, Redirect and Proxy treat alike, and
// gives the rest to serve.
func (g *Guard) guard(next http.Handler, serve http.HandlerFunc) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		exempt := slices.ContainsFunc(g.exempt, func(f func(*http.Request) bool) bool { return f(r) })
		switch h, forwarded := takeHop(r.Header); {
		case forwarded && exempt && h.election != g.election:
			r.Header.Set(forwardHeader, h.String()) // it is for a guard further in
			next.ServeHTTP(w, r)
		case forwarded: // even if exempt here: a guard further in has sent it to the leader
			g.receive(w, r, next, h)
		case exempt:
			next.ServeHTTP(w, r)
		default:
			serve(w, r)
		}
	})
}

// The bodies of the guard's own replies.
const (
	notLeader      = `{"error":"not_leader","message":"this node is not the leader"}`
	noLeader       = `{"error":"no_leader","message":"no leader can be reached"}`
	leadershipLost = `{"error":"leadership_lost","message":"the request was cancelled, and may have taken effect"}`
	leaderFailed   = `{"error":"leader_failed","message":"the leader did not answer, and the request may have taken effect"}`
	badBody        = `{"error":"bad_body","message":"the request body could not be read"}`
	bodyConsumed   = `{"error":"body_consumed","message":"the server used up the request body before it could be forwarded"}`
)

func (g *Guard) unavailable(w http.ResponseWriter, r *http.Request, body string) {
	if g.reply != nil {
		g.reply.ServeHTTP(w, r)
		return
	}
	writeJSON(w, http.StatusServiceUnavailable, body)
}

func writeJSON(w http.ResponseWriter, code int, body string) {
	h := w.Header()
	h.Set("Content-Type", "application/json")
	h.Set("Cache-Control", "no-store")
	if code == http.StatusServiceUnavailable {
		h.Set("Retry-After", "1")
	}
	w.WriteHeader(code)
	_, _ = io.WriteString(w, body+"\n") // the client has gone
}

// warn logs once for each term.
func (g *Guard) warn(to leader.Info, msg string, attrs ...any) {
	if was := g.warned.Swap(&to); was == nil || *was != to {
		g.logger.With("election", g.elector.Name(), "leader", to.ID).Warn(msg, attrs...)
	}
}
