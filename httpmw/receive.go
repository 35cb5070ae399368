package httpmw

import (
	"context"
	"io"
	"net/http"
	"time"

	"github.com/tenure/tenure/leader"
)

// confirmTimeout keeps a follower that has vanished from holding up a drain.
const confirmTimeout = 2 * time.Second

// An arrival is a request that another node has forwarded. It is its context, and
// the handler that waits for the confirmation.
type arrival struct {
	context.Context
	guard *Guard
	next  http.Handler
	hop   hop
	body  readAhead
	first [1]byte
}

// forwardedKey marks the context of a forwarded request, so that the guard of a
// second election does not send it round in circles.
type forwardedKey struct{}

func (a *arrival) Value(key any) any {
	if key == (forwardedKey{}) {
		return true
	}
	return a.Context.Value(key)
}

// receive runs or refuses a request that another node has forwarded. It never
// passes it on: the sender has the body, and is the one to try again.
func (g *Guard) receive(w http.ResponseWriter, r *http.Request, next http.Handler, h hop) {
	a := &arrival{Context: r.Context(), guard: g, next: next, hop: h}
	if g.lead(a, w, r, a) {
		return
	}
	wait := g.newHold(r, &g.early)
	defer wait.leave()
	for {
		s := g.elector.Status()
		switch {
		case s.Role == leader.RoleDraining || s.Role == leader.RoleStopped:
		case s.Role == leader.RoleLeader:
			if wait.leave(); g.lead(a, w, r, a) {
				return
			}
		case s.Leader.Token == h.token && s.Leader != (leader.Info{}):
			a.refuse(w, r, refusedWrongPlace)
			return
		// The sender may have heard of this node's term first. One poll will tell.
		case s.Leader.Token < h.token && time.Since(wait.began) < s.TTL && wait.pause():
			continue
		}
		a.refuse(w, r, refusedForNow)
		return
	}
}

func (a *arrival) refuse(w http.ResponseWriter, r *http.Request, why string) {
	w.Header().Set(refusedHeader, a.hop.nonce+" "+why)
	closeAfterReply(w, r)
	writeJSON(w, http.StatusServiceUnavailable, notLeader)
}

func (a *arrival) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if a.confirmed(w, r) && r.Context().Err() == nil {
		a.next.ServeHTTP(w, r)
	} else {
		a.refuse(w, r, refusedForNow)
	}
}

// confirmed waits for the confirmation, and makes r the request that the client sent.
func (a *arrival) confirmed(w http.ResponseWriter, r *http.Request) bool {
	delete(r.Header, "Expect")
	if a.hop.confirm == byNone || r.Body == nil {
		return true
	}
	body, buf := &a.body, a.first[:]
	if 0 < r.ContentLength && r.ContentLength < chunk {
		buf = make([]byte, r.ContentLength+1) // a body that is left unread would cost the connection
	}
	body.ReadCloser = r.Body
	limit := a.guard.limitRead(w)
	body.fill(buf, len(buf)) // the server sends "100 Continue" at the first read
	if !limit.lift() {
		return false
	}
	if r.Body = body; a.hop.confirm == byEmpty && len(body.head) == 0 {
		r.Body, r.ContentLength, r.TransferEncoding = http.NoBody, 0, nil
	}
	return body.err == nil || body.err == io.EOF //nolint:errorlint // a Reader returns it bare
}

// A readLimit breaks off a read after confirmTimeout. A deadline would replace the
// server's own.
type readLimit struct {
	guard *Guard
	w     http.ResponseWriter
	timer *time.Timer
	fired chan struct{}
}

func (g *Guard) limitRead(w http.ResponseWriter) *readLimit {
	if l, ok := g.limits.Get().(*readLimit); ok {
		l.w = w
		l.timer.Reset(confirmTimeout)
		return l
	}
	l := &readLimit{guard: g, w: w, fired: make(chan struct{})}
	l.timer = time.AfterFunc(confirmTimeout, func() {
		defer close(l.fired)
		_ = http.NewResponseController(l.w).SetReadDeadline(longAgo)
	})
	return l
}

// lift reports whether the read was in time.
func (l *readLimit) lift() bool {
	if !l.timer.Stop() {
		<-l.fired
		return false
	}
	l.w = nil
	l.guard.limits.Put(l)
	return true
}

// closeAfterReply is for a reply to a request whose body is not read to its end.
// An HTTP/1 server would otherwise read on before it sends the reply.
func closeAfterReply(w http.ResponseWriter, r *http.Request) {
	if r.ProtoMajor == 1 {
		w.Header().Set("Connection", "close")
	}
}
