package httpmw

import (
	"encoding/json"
	"errors"
	"net/http"
	"slices"

	"github.com/tenure/tenure/leader"
)

type leaderJSON struct {
	ID      string `json:"id"`
	Address string `json:"address,omitempty"`
	Token   int64  `json:"token"`
}

type electionJSON struct {
	Election string        `json:"election"`
	ID       string        `json:"id"`
	Role     leader.Role   `json:"role"`
	Leader   leaderJSON    `json:"leader,omitzero"`
	Reason   leader.Reason `json:"reason,omitempty"`
	Error    string        `json:"error,omitempty"`
}

type groupJSON struct {
	Group   string         `json:"group"`
	ID      string         `json:"id"`
	Owned   []int          `json:"owned"`
	Spread  map[string]int `json:"spread"`
	Unowned int            `json:"unowned"`
	Error   string         `json:"error,omitempty"`
}

// Status returns a handler that shows this node's view of the election, or of the
// group, as JSON. That names addresses and the store's last error, so keep it private.
func (g *Guard) Status() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		var body []byte // Marshal cannot fail on strings and numbers.
		if g.group != nil {
			s := g.group.Status()
			body, _ = json.Marshal(groupJSON{g.group.Name(), g.group.ID(), append([]int{}, s.Owned...), s.Spread, s.Unowned, errorText(s.Err)})
		} else {
			e := g.electors[0]
			s := e.Status()
			body, _ = json.Marshal(electionJSON{e.Name(), e.ID(), s.Role, leaderJSON(s.Leader), s.Reason, errorText(s.Err)})
		}
		writeJSON(w, http.StatusOK, string(body))
	})
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// LeaderProbe returns a handler that answers 200 on the leader, or on a node that
// owns a shard, and 503 on any other. It is for a load balancer that should use the
// leader alone. As a readiness check it would stall a rolling update: use
// [Guard.Health] for that.
func (g *Guard) LeaderProbe() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if slices.ContainsFunc(g.electors, (*leader.Elector).IsLeader) {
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
