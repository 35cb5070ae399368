package httpmw

import (
	"context"
	"io"
	"net/http"
)

// A Reason says why the guard refused a request. No handler has run for it.
type Reason string

// The reasons, which are also the "error" in the guard's own 503 reply.
const (
	ReasonNotLeader Reason = "not_leader" // this node does not lead, and does not pass the request on
	ReasonNoLeader  Reason = "no_leader"  // the request could not be held until a leader took it
)

type reasonKey struct{}

// ReasonOf tells the handler of [WithUnavailable] why it was called. For any other
// request it returns "".
func ReasonOf(r *http.Request) Reason {
	reason, _ := r.Context().Value(reasonKey{}).(Reason)
	return reason
}

// A reply is one of the guard's own answers.
type reply struct {
	status        int
	code, message string
}

var (
	notLeader      = reply{http.StatusServiceUnavailable, string(ReasonNotLeader), "this node is not the leader"}
	noLeader       = reply{http.StatusServiceUnavailable, string(ReasonNoLeader), "no leader can be reached"}
	leadershipLost = reply{http.StatusBadGateway, "leadership_lost", "the request was cancelled, and may have taken effect"}
	leaderFailed   = reply{http.StatusBadGateway, "leader_failed", "the leader did not answer, and the request may have taken effect"}
	noKey          = reply{http.StatusBadRequest, "no_key", "the request has no key to be routed by"}
	badBody        = reply{http.StatusBadRequest, "bad_body", "the request body could not be read"}
	bodyTooLarge   = reply{http.StatusRequestEntityTooLarge, "bad_body", "the request body is too large"}
	bodyConsumed   = reply{http.StatusInternalServerError, "body_consumed", "the server used up the request body before it could be forwarded"}
)

func (p reply) write(w http.ResponseWriter) {
	writeJSON(w, p.status, `{"error":"`+p.code+`","message":"`+p.message+`"}`)
}

// refuse gives one of the 503 replies, or the user's in its place.
func (g *Guard) refuse(w http.ResponseWriter, r *http.Request, p reply) {
	if g.unavailable == nil {
		p.write(w)
		return
	}
	g.unavailable.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), reasonKey{}, Reason(p.code))))
}

func writeJSON(w http.ResponseWriter, status int, body string) {
	h := w.Header()
	h.Set("Content-Type", "application/json")
	h.Set("Cache-Control", "no-store")
	if status == http.StatusServiceUnavailable {
		h.Set("Retry-After", "1")
	}
	w.WriteHeader(status)
	_, _ = io.WriteString(w, body+"\n") // An error means that the client has gone.
}
