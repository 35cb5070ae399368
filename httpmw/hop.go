package httpmw

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
)

// The headers between nodes, which docs/internals/http.md describes. Neither grants
// anything, so a client that forges one can only get its own request refused.
const (
	forwardHeader = "Tenure-Forward"
	refusedHeader = "Tenure-Refused"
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
	return fmt.Sprintf("1 %d %s %s %s", h.token, h.nonce, h.confirm, h.election)
}

func newNonce() string { return strconv.FormatUint(rand.Uint64(), 16) }

// refuse tells the sender that no handler has run for this hop.
func (h hop) refuse(w http.ResponseWriter, r *http.Request, why string) {
	w.Header().Set(refusedHeader, h.nonce+" "+why)
	if r.ProtoMajor == 1 {
		w.Header().Set("Connection", "close") // Otherwise the server reads the body before it replies.
	}
	notLeader.write(w)
}

// refusal reports whether header refuses this hop, and why.
func (h hop) refusal(header http.Header) (why string, refused bool) {
	return strings.CutPrefix(header.Get(refusedHeader), h.nonce+" ")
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
