package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tenure/tenure/internal/shardname"
	"github.com/tenure/tenure/leader"
)

// A status is a summary with the nodes that could take over.
type status struct {
	summary
	Candidates []candidate `json:"candidates"` // the next one first; for a group, its nodes; nil if unknown
	Cordoned   []string    `json:"cordoned"`   // in all elections, since such a node is in no line

	lineErr error // why the candidates are unknown
}

type candidate struct {
	ID       string `json:"id"`
	Address  string `json:"address"`
	Priority int32  `json:"priority"`
}

func statusCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{Use: "status NAME", Short: "Show an election's leader and candidates, or a group's spread", Args: takes(1, 1)}
	asJSON := cmd.Flags().Bool("json", false, "print an object in JSON")
	cmd.RunE = g.action(func(ctx context.Context, c *client, args []string) error {
		s, found, err := c.status(ctx, args[0])
		if err != nil {
			return err
		}
		if !found {
			return errUnknownElection(args[0])
		}
		// The election is worth showing also where the cordons cannot be read.
		orders, err := c.orders(ctx)
		if err != nil {
			slog.Warn("not showing the cordons", "error", err)
		}
		s.Cordoned = append([]string{}, orders.Cordoned...)
		if *asJSON {
			return cmp.Or(printJSON(s), s.err())
		}
		return cmp.Or(s.print(), s.err())
	})
	return cmd
}

// status reads the election with this name, or else the group. One that the store does
// not have is vacant.
func (c *client) status(ctx context.Context, name string) (s status, found bool, err error) {
	e, err := c.inspect(ctx, name)
	if errors.Is(err, errors.ErrUnsupported) && exists(e) {
		// A narrow Role in Kubernetes shows the record, but refuses its line.
		return status{summary: summarize(e), lineErr: err}, true, nil
	} else if err != nil {
		return s, false, err
	}
	s = status{summary: summarize(e), Candidates: candidates(e.Line)}
	if exists(e) {
		return s, true, nil
	}
	roster, err := c.inspect(ctx, shardname.Roster(name))
	if err != nil || !isRoster(roster) {
		return s, false, err
	}
	for i := range roster.Line {
		roster.Line[i].Priority = 0 // A roster keeps the number of shards there.
	}
	elections, err := c.elections(ctx)
	for _, group := range summarizeAll(elections) {
		if group.Election == name {
			return status{summary: group, Candidates: candidates(roster.Line)}, true, nil
		}
	}
	return s, false, err
}

func candidates(line []leader.Candidate) []candidate {
	all := []candidate{}
	for _, c := range line {
		all = append(all, candidate{c.ID, c.Address, c.Priority})
	}
	return all
}

func (s status) print() error {
	facts := [][]string{{"Election:", s.Election}, {"State:", s.stateText()}}
	if h := s.Leader; h != nil {
		facts = append(facts, []string{"Leader:", h.ID}, []string{"Address:", h.Address}, []string{"Token:", strconv.FormatInt(h.Token, 10)})
	}
	if len(s.Cordoned) > 0 {
		facts = append(facts, []string{"Cordoned:", strings.Join(s.Cordoned, ", ")})
	}
	if err := cmp.Or(printTable(facts), say("")); err != nil {
		return err
	}
	if s.Shards != nil {
		return printTable(s.spreadRows())
	}
	if s.lineErr != nil {
		return say("The candidates are unknown: " + s.lineErr.Error())
	}
	if len(s.Candidates) == 0 {
		return say("No candidate is in line.")
	}
	rows := [][]string{{"PLACE", "CANDIDATE", "ADDRESS", "PRIORITY"}}
	for i, c := range s.Candidates {
		rows = append(rows, []string{strconv.Itoa(i + 1), c.ID, c.Address, fmt.Sprint(c.Priority)})
	}
	return printTable(rows)
}

// spreadRows lists the nodes of a group, and any owner that has already left its roster.
func (s status) spreadRows() [][]string {
	addresses := map[string]string{}
	for id := range s.Shards.Owners {
		addresses[id] = ""
	}
	for _, c := range s.Candidates {
		addresses[c.ID] = c.Address
	}
	rows := [][]string{{"NODE", "ADDRESS", "SHARDS"}}
	for _, id := range slices.Sorted(maps.Keys(addresses)) {
		rows = append(rows, []string{id, addresses[id], strconv.Itoa(s.Shards.Owners[id])})
	}
	return rows
}
