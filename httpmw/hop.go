package httpmw

import (
	"context"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/tenure/tenure/leader"
)

// The headers between nodes, which docs/http.md describes. Neither grants
// anything, so a client that forges one can only get its own request refused.
const (
	forwardHeader = "Tenure-Forward"
	refusedHeader = "Tenure-Refused"

	// confirmTimeout keeps a follower that has vanished from holding up a drain.
	confirmTimeout = 2 * time.Second
)

// A hop is one attempt to forward a request.
type hop struct {
	token    int64  // of the term that the sender knows
	nonce    string // a refusal repeats it, which no handler can, as none sees it
	confirm  confirmation
	election string // its name, query-escaped
}

// A confirmation is what the leader waits for before it runs the handler. The
// sender holds it back until the leader has answered "100 Continue".
type confirmation string

const (
	byBody  confirmation = "body"  // the first byte of the body, or its end
	byEmpty confirmation = "empty" // the end of a body that the client did not send
	byNone  confirmation = "none"
)

// Why a node refuses a hop.
const (
	refusedForNow     = "wait"      // the term is ending, or has ended
	refusedWrongPlace = "elsewhere" // the term is another node's
)

func (h hop) String() string {
	return "1 " + strconv.FormatInt(h.token, 10) + " " + h.nonce + " " + string(h.confirm) + " " + h.election
}

// parseHop ignores further fields, which later releases may add.
func parseHop(s string) (hop, bool) {
	var f [5]string
	for i := range f {
		f[i], s, _ = strings.Cut(s, " ")
	}
	token, err := strconv.ParseUint(f[1], 10, 63)
	h := hop{token: int64(token), nonce: f[2], confirm: confirmation(f[3]), election: f[4]}
	if f[0] != "1" || err != nil || h.nonce == "" || len(h.nonce) > 32 || strings.Trim(h.nonce, "0123456789abcdef") != "" ||
		h.confirm != byBody && h.confirm != byEmpty && h.confirm != byNone {
		return hop{}, false
	}
	return h, true
}

// takeHop removes the forwarding header. One that no node wrote counts for nothing.
func takeHop(header http.Header) (hop, bool) {
	values := header[forwardHeader]
	if len(values) == 0 {
		return hop{}, false
	}
	delete(header, forwardHeader)
	return parseHop(values[0])
}

// forwardedKey marks the context of a forwarded request, so that the guard of a
// second election does not send it round in circles.
type forwardedKey struct{}

// receive runs or refuses a request that another node has forwarded. It never
// passes it on: the sender has the body, and is the one to try again.
func (g *Guard) receive(w http.ResponseWriter, r *http.Request, next http.Handler, h hop) {
	refuse := func(w http.ResponseWriter, why string) {
		w.Header().Set(refusedHeader, h.nonce+" "+why)
		closeAfterReply(w, r)
		writeJSON(w, http.StatusServiceUnavailable, notLeader)
	}
	ctx := context.WithValue(r.Context(), forwardedKey{}, true)
	confirmed := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if h.await(w, r) && r.Context().Err() == nil {
			next.ServeHTTP(w, r)
		} else {
			refuse(w, refusedForNow)
		}
	})
	if g.lead(ctx, w, r, confirmed) {
		return
	}
	wait := g.newHold(r, &g.early)
	defer wait.leave()
	for {
		s := g.elector.Status()
		switch {
		case s.Role == leader.RoleDraining || s.Role == leader.RoleStopped:
		case s.Role == leader.RoleLeader:
			if wait.leave(); g.lead(ctx, w, r, confirmed) {
				return
			}
		case s.Leader.Token == h.token && s.Leader != (leader.Info{}):
			refuse(w, refusedWrongPlace)
			return
		// The sender may have heard of this node's term first. One poll will tell.
		case s.Leader.Token < h.token && time.Since(wait.began) < s.TTL && wait.pause():
			continue
		}
		refuse(w, refusedForNow)
		return
	}
}

// await waits for the confirmation, and makes r the request that the client sent.
func (h hop) await(w http.ResponseWriter, r *http.Request) bool {
	delete(r.Header, "Expect")
	if h.confirm == byNone || r.Body == nil {
		return true
	}
	var expiring sync.WaitGroup
	expiring.Add(1)
	timer := time.AfterFunc(confirmTimeout, func() {
		defer expiring.Done()
		_ = http.NewResponseController(w).SetReadDeadline(longAgo)
	})
	body := &readAhead{ReadCloser: r.Body}
	size := 1
	if 0 < r.ContentLength && r.ContentLength < chunk {
		size += int(r.ContentLength) // a body that is left unread would cost the connection
	}
	body.fill(make([]byte, size), size) // the server sends "100 Continue" at the first read
	if !timer.Stop() {
		expiring.Wait()
		return false
	}
	if r.Body = body; h.confirm == byEmpty && len(body.head) == 0 {
		r.Body, r.ContentLength, r.TransferEncoding = http.NoBody, 0, nil
	}
	return body.err == nil || body.err == io.EOF //nolint:errorlint // a Reader returns it bare
}

// closeAfterReply is for a reply to a request whose body is not read to its end.
// An HTTP/1 server would otherwise read on before it sends the reply.
func closeAfterReply(w http.ResponseWriter, r *http.Request) {
	if r.ProtoMajor == 1 {
		w.Header().Set("Connection", "close")
	}
}
