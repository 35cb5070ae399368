package httpmw

import (
	"encoding/json"
	"errors"
	"net/http"

	"github.com/tenure/tenure/leader"
)

// Status returns a handler that shows this node's view of the election as JSON.
// That names the leader's address and the store's last error, so keep it private.
func (g *Guard) Status() http.Handler {
	type info struct {
		ID      string `json:"id"`
		Address string `json:"address,omitempty"`
		Token   int64  `json:"token"`
	}
	type status struct {
		Election string        `json:"election"`
		ID       string        `json:"id"`
		Role     leader.Role   `json:"role"`
		Leader   info          `json:"leader,omitzero"`
		Reason   leader.Reason `json:"reason,omitempty"`
		Error    string        `json:"error,omitempty"`
	}
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		s := g.electors[0].Status()
		out := status{Election: g.electors[0].Name(), ID: g.electors[0].ID(), Role: s.Role, Leader: info(s.Leader), Reason: s.Reason}
		if s.Err != nil {
			out.Error = s.Err.Error()
		}
		body, _ := json.Marshal(out) // strings and numbers cannot fail
		writeJSON(w, http.StatusOK, string(body))
	})
}

// LeaderProbe returns a handler that answers 200 on the leader and 503 on any
// other node, for a load balancer that should use the leader alone. As a
// readiness check it would stall a rolling update: use [Guard.Health] for that.
func (g *Guard) LeaderProbe() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if g.electors[0].IsLeader() {
			writeJSON(w, http.StatusOK, `{"leader":true}`)
		} else {
			writeJSON(w, http.StatusServiceUnavailable, `{"leader":false}`)
		}
	})
}

// Health returns a handler that answers 200, or 503 with the reason if the elector
// was never started, has stopped, or is stuck on work that ignores its cancelled
// context. A follower is healthy. So is a node whose store is down: all nodes would
// fail together, and no restart would help.
func (g *Guard) Health() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		for _, e := range g.electors {
			if reason := illness(e.Status()); reason != "" {
				writeJSON(w, http.StatusServiceUnavailable, `{"healthy":false,"reason":"`+reason+`"}`)
				return
			}
		}
		writeJSON(w, http.StatusOK, `{"healthy":true}`)
	})
}

func illness(s leader.Status) string {
	switch {
	case errors.Is(s.Err, leader.ErrNotStarted):
		return "the elector is not started: call Start or Run"
	case s.Role == leader.RoleStopped:
		return "the elector has stopped"
	case s.Stuck:
		return "cancelled work has not returned"
	}
	return ""
}
