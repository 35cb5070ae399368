package httpmw

import (
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/tenure/tenure/leader"
)

// Redirect runs next on the leader. Any other node answers 307 with the leader's
// address, and the path and query as the client sent them. While no leader is
// known, or this node drains, it holds the request: see [WithMaxWait].
func (g *Guard) Redirect(next http.Handler) http.Handler { return g.route(next, (*trip).redirect) }

// Proxy runs next on the leader. Any other node forwards the request, and relays
// the response. While no leader takes the request it is held: see [WithMaxWait].
// It is sent again only if it cannot have reached a handler.
func (g *Guard) Proxy(next http.Handler) http.Handler { return g.route(next, (*trip).forward) }

// A trip is one request on its way to the leader.
type trip struct {
	*Guard
	w       http.ResponseWriter
	r       *http.Request
	body    readAhead
	origin  origin
	trailer http.Header // the names that the client announced
	hold    hold
	failure error // why the last try did not reach the leader
	first   attempt
	private bool // it is over, and no other goroutine can reach it
}

var trips = sync.Pool{New: func() any { return new(trip) }}

// An outcome is how one try to send a request to the leader ended.
type outcome int

const (
	answered   outcome = iota // the client has its reply
	notTaken                  // no handler ran
	wrongPlace                // no handler ran, and the leader's address is another node's
)

func (g *Guard) route(next http.Handler, send func(*trip, leader.Info) outcome) http.Handler {
	return g.guard(next, func(w http.ResponseWriter, r *http.Request) {
		if g.lead(r.Context(), w, r, next) {
			return
		}
		if r.Context().Value(forwardedKey{}) != nil {
			g.unavailable(w, r, notLeader)
			return
		}
		t := trips.Get().(*trip)
		defer t.end()
		t.Guard, t.w, t.r, t.trailer, t.origin, t.hold = g, w, r, r.Trailer.Clone(), originOf(r), g.newHold(r, &g.held)
		t.body.begin(r)
		if t.body.ReadCloser != http.NoBody {
			t.r = r.WithContext(r.Context())
			t.r.Body = &t.body
		}
		if !t.travel(next, send) {
			t.beforeReply()
			g.unavailable(w, t.r, noLeader)
		}
	})
}

func (t *trip) end() {
	if t.hold.leave(); t.private {
		*t = trip{}
		trips.Put(t)
	}
}

// travel tries until the client has a reply, or reports that it has given up.
func (t *trip) travel(next http.Handler, send func(*trip, leader.Info) outcome) bool {
	var doubt suspicion
	for {
		s := t.elector.Status()
		// A server outlives its elector by a moment, and its last requests need a leader too.
		if s.Role == leader.RoleStopped && time.Since(s.Renewed) < s.TTL {
			s.Leader = s.Last
		}
		switch to := s.Leader; {
		case s.Role == leader.RoleLeader:
			if t.hold.leave(); t.lead(t.r.Context(), t.w, t.r, next) {
				return true
			}
		case to == leader.Info{}:
			if s.Role == leader.RoleStopped {
				return false
			}
		case to.Address == "":
			t.warn(to, "the leader has no address: give every node one with leader.WithAddress")
			return false
		default:
			switch send(t, to) {
			case answered:
				return true
			case wrongPlace:
				if doubt.confirmed(t.elector.Status()) {
					t.warn(to, "the leader's address leads to another node: check its leader.WithAddress", "address", to.Address)
					return false
				}
			case notTaken:
				if t.failure != nil && doubt.confirmed(t.elector.Status()) {
					t.warn(to, "the leader is alive but cannot be reached", "address", to.Address, "error", t.failure)
				}
			}
		}
		if !t.hold.pause() {
			return false
		}
	}
}

// A suspicion tells a wrong address from that of a leader that has crashed, where
// its replacement may already listen. Only a live leader renews.
type suspicion struct {
	of       leader.Info
	renewed  time.Time
	renewals int
}

// confirmed asks for two renewals, since the first may be old news.
func (d *suspicion) confirmed(s leader.Status) bool {
	if s.Leader != d.of {
		*d = suspicion{of: s.Leader, renewed: s.Renewed}
	} else if s.Renewed.After(d.renewed) {
		d.renewed = s.Renewed
		d.renewals++
	}
	return d.renewals >= 2
}

func (t *trip) beforeReply() {
	if !t.body.whole() {
		closeAfterReply(t.w, t.r)
	}
}

func (t *trip) redirect(to leader.Info) outcome {
	if _, host, _ := strings.Cut(to.Address, "://"); strings.EqualFold(host, t.r.Host) {
		return wrongPlace // the client would come straight back
	}
	t.beforeReply()
	t.w.Header().Set("Location", to.Address+target(t.r))
	t.w.Header().Set("Cache-Control", "no-store")
	t.w.WriteHeader(http.StatusTemporaryRedirect)
	return answered
}

// target returns the path and query as the client sent them, whatever a router
// has made of r.URL. It begins with a slash, so it cannot extend a host name.
func target(r *http.Request) string {
	uri := r.RequestURI
	if uri == "" {
		uri = r.URL.RequestURI()
	}
	if strings.HasPrefix(uri, "/") {
		return uri
	}
	_, rest, _ := strings.Cut(uri, "://")
	if i := strings.IndexAny(rest, "/?"); i >= 0 {
		return "/" + strings.TrimPrefix(rest[i:], "/")
	}
	return "/"
}
