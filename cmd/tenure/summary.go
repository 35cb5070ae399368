package main

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/tenure/tenure/internal/shardname"
	"github.com/tenure/tenure/leader"
)

// A summary is one election, or one group of shards, as list prints it.
type summary struct {
	Election string  `json:"election"`
	Leader   *holder `json:"leader"` // nil if nobody leads, and for a group
	State    state   `json:"state"`
	Shards   *spread `json:"shards,omitempty"`
	Error    string  `json:"error,omitempty"` // why the record is unreadable

	note string // says for people what is unusual about the state
}

type holder struct {
	ID      string `json:"id"`
	Address string `json:"address"`
	Token   int64  `json:"token"`
}

type state string

const (
	stateLed        state = "led"
	stateVacant     state = "vacant"
	stateExpired    state = "expired"
	stateWaiting    state = "waiting"
	stateUnreadable state = "unreadable"
	stateGroup      state = "group"
)

// A spread says who owns the shards of a group.
type spread struct {
	Count   int            `json:"count"`
	Unowned int            `json:"unowned"`
	Owners  map[string]int `json:"owners"` // the number of shards for each ID
}

func summarize(e leader.Inspection) summary {
	s := summary{Election: e.Name}
	switch {
	case e.Err != nil:
		s.State, s.Error = stateUnreadable, e.Err.Error()
	case e.State == leader.Foreign:
		s.State, s.Leader = stateLed, &holder{ID: e.ID, Address: e.Address}
		s.note = "by another library"
	case led(e):
		s.State, s.Leader = stateLed, &holder{e.ID, e.Address, e.Token}
	case e.State == leader.Held:
		s.State = stateExpired
		s.note = fmt.Sprintf("%s last renewed %v ago", e.ID, e.Age.Round(time.Second))
	case e.State == leader.Lost:
		s.State, s.note = stateWaiting, "the record is new or was lost"
	default:
		s.State = stateVacant
	}
	return s
}

// summarizeAll gives one summary for each election, sorted by name, but only one for
// all the elections of a group.
func summarizeAll(elections []leader.Inspection) []summary {
	groups := map[string]*spread{}
	for _, e := range elections {
		if group, ok := shardname.ParseRoster(e.Name); ok && isRoster(e) {
			groups[group] = &spread{Count: shardname.ParseAgreement(e.ID).Count, Owners: map[string]int{}}
		}
	}
	summaries := []summary{}
	for _, e := range elections {
		shard, isShard := shardname.ParseShard(e.Name)
		group := groups[shard.Group]
		switch {
		case isRoster(e):
		case !isShard || group == nil || e.Err != nil:
			summaries = append(summaries, summarize(e))
		case shard.Count == group.Count && led(e):
			group.Owners[e.ID]++
		}
	}
	for name, group := range groups {
		group.Unowned = group.Count
		for _, owned := range group.Owners {
			group.Unowned -= owned
		}
		note := fmt.Sprintf("%d shards on %d nodes, %d without an owner", group.Count, len(group.Owners), group.Unowned)
		summaries = append(summaries, summary{Election: name, State: stateGroup, Shards: group, note: note})
	}
	slices.SortStableFunc(summaries, func(a, b summary) int { return cmp.Compare(a.Election, b.Election) })
	return summaries
}

// isRoster reports whether e lists the nodes of a group. An ordinary election that
// happens to have such a name gives itself away by having a leader.
func isRoster(e leader.Inspection) bool {
	_, named := shardname.ParseRoster(e.Name)
	return named && exists(e) && e.Err == nil && (e.State == leader.Lost || e.ID == shardname.ParseAgreement(e.ID).String())
}

var summaryHeader = []string{"ELECTION", "LEADER", "ADDRESS", "TOKEN", "STATE"}

func (s summary) row() []string {
	row := []string{s.Election, "", "", "", s.stateText()}
	if h := s.Leader; h != nil {
		row[1], row[2], row[3] = h.ID, h.Address, strconv.FormatInt(h.Token, 10)
	}
	return row
}

func (s summary) stateText() string {
	if s.note == "" {
		return string(s.State)
	}
	return fmt.Sprintf("%s (%s)", s.State, s.note)
}

// err returns an error if the election could not be read.
func (s summary) err() error {
	if s.State != stateUnreadable {
		return nil
	}
	return fmt.Errorf("election %q is unreadable: %s", s.Election, s.Error)
}
