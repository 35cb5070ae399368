package httpmw

import (
	"net/http"
	"strings"
	"time"

	"github.com/tenure/tenure/leader"
)

// A sender tries once to get a request to the leader that status names.
type sender func(q *request, status leader.Status) outcome

// An outcome is how one such try ended.
type outcome int

const (
	answered   outcome = iota // the client has its reply
	notTaken                  // no handler ran
	wrongPlace                // no handler ran, and the leader's address is another node's
	giveUp                    // no handler ran, and another try is of no use
)

// route tries until the client has a reply, and holds the request in between.
func (q *request) route(next http.Handler, send sender) {
	defer q.stopWaiting()
	var alive livenessCheck
	for {
		result := q.try(next, send, &alive)
		if result == answered {
			return
		}
		if result != giveUp && q.r.ContentLength <= smallBody && q.r.Header["Expect"] == nil {
			q.body.readAhead(q.r, q.guard.firstByteWait) // An HTTP/1 server notices a hang-up only after the body.
		}
		if result == giveUp || !q.pause() {
			q.beforeReply()
			q.guard.refuse(q.w, q.r, noLeader)
			return
		}
	}
}

func (q *request) try(next http.Handler, send sender, alive *livenessCheck) outcome {
	s := q.elector.Status()
	// A server outlives its elector by a moment, and its last requests need a leader too.
	if s.Role == leader.RoleStopped && time.Since(s.Renewed) < s.TTL {
		s.Leader = s.Last
	}
	switch to := s.Leader; {
	case s.Role == leader.RoleLeader:
		q.stopWaiting()
		if lead(q.elector, q.w, q.r, next) {
			return answered
		}
		return notTaken
	case to == leader.Info{} && s.Role == leader.RoleStopped:
		return giveUp
	case to == leader.Info{}:
		return notTaken
	case to.Address == "":
		q.warn(to, "the leader has no address: give every node one with leader.WithAddress")
		return giveUp
	}
	result := send(q, s)
	switch {
	case result == wrongPlace && alive.confirmed(q.elector.Status()):
		q.warn(s.Leader, "the leader's address leads to another node: check its leader.WithAddress", "address", s.Leader.Address)
		return giveUp
	case result == notTaken && q.failure != nil && alive.confirmed(q.elector.Status()):
		q.warn(s.Leader, "the leader is alive but cannot be reached", "address", s.Leader.Address, "error", q.failure)
	}
	return result
}

// warn logs once for each term.
func (q *request) warn(term leader.Info, msg string, attrs ...any) {
	if last, _ := q.guard.warnedTerms.Swap(q.elector, term); last != term {
		q.guard.logger.With("election", q.elector.Name(), "leader", term.ID).Warn(msg, attrs...)
	}
}

// beforeReply keeps the server from waiting for a body that the guard has begun to read.
func (q *request) beforeReply() {
	if q.body.started() && !q.body.ended.Load() {
		closeAfterReply(q.w)
	}
}

// A livenessCheck tells a live leader from one that has crashed, by its renewals.
type livenessCheck struct {
	leader   leader.Info
	renewed  time.Time
	renewals int
}

// confirmed asks for two renewals, since the first may be old news.
func (c *livenessCheck) confirmed(s leader.Status) bool {
	if s.Leader != c.leader {
		*c = livenessCheck{leader: s.Leader, renewed: s.Renewed}
	} else if s.Renewed.After(c.renewed) {
		c.renewed = s.Renewed
		c.renewals++
	}
	return c.renewals >= 2
}

func (q *request) redirect(s leader.Status) outcome {
	if _, host, _ := strings.Cut(s.Leader.Address, "://"); strings.EqualFold(host, q.r.Host) {
		return wrongPlace // The client would come straight back.
	}
	q.beforeReply()
	q.w.Header().Set("Location", s.Leader.Address+target(q.r))
	q.w.Header().Set("Cache-Control", "no-store")
	q.w.WriteHeader(http.StatusTemporaryRedirect)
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
