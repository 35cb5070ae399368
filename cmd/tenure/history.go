package main

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/tenure/tenure/internal/history"
)

// A pastTerm is one line of history. What no node has written is left out.
type pastTerm struct {
	Token         int64     `json:"token"`
	Leader        string    `json:"leader"`
	Start         time.Time `json:"start,omitzero"`
	End           time.Time `json:"end,omitzero"`
	Ended         string    `json:"ended,omitempty"`          // why this term ended
	PreviousEnded string    `json:"previous_ended,omitempty"` // why the one before it did
	GapSeconds    *float64  `json:"gap_seconds,omitempty"`    // from that end to this start
}

func historyCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "history NAME",
		Short: fmt.Sprintf("Show an election's last %d terms, and why each ended", history.MaxTerms),
		Args:  takes(1, 1),
	}
	asJSON := cmd.Flags().Bool("json", false, "print an array in JSON")
	cmd.RunE = g.action(func(ctx context.Context, c *client, args []string) error {
		terms, err := c.history(ctx, args[0])
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(terms)
		}
		rows := [][]string{{"TOKEN", "LEADER", "START", "PREVIOUS ENDED", "GAP"}}
		for _, t := range terms {
			rows = append(rows, t.row())
		}
		return printTable(rows)
	})
	return cmd
}

// history returns the terms, the oldest first.
func (c *client) history(ctx context.Context, name string) ([]pastTerm, error) {
	value, err := c.value(ctx, history.Key(name))
	if err != nil {
		return nil, err
	}
	stored, err := history.Decode(value.Data)
	if err != nil {
		return nil, err
	}
	if len(stored) == 0 {
		s, found, err := c.status(ctx, name)
		switch {
		case err != nil:
			return nil, err
		case !found:
			return nil, errUnknownElection(name)
		case s.State == stateGroup:
			return nil, fmt.Errorf("%q is a group of shards, which keeps no history: see its nodes' logs", name)
		}
	}
	terms := []pastTerm{}
	var previous history.Term
	for _, t := range stored {
		term := pastTerm{Token: t.Token, Leader: t.Leader, Start: t.Start, End: t.End, Ended: t.Reason, PreviousEnded: previous.Reason}
		if !t.Start.IsZero() && !previous.End.IsZero() {
			// The times are from two clocks, so their difference may be below zero.
			term.GapSeconds = new(max(0, t.Start.Sub(previous.End).Seconds()))
		}
		terms, previous = append(terms, term), t
	}
	return terms, nil
}

func (t pastTerm) row() []string {
	var start, gap string
	if !t.Start.IsZero() {
		start = t.Start.Local().Format(timeLayout)
	}
	if t.GapSeconds != nil {
		gap = time.Duration(*t.GapSeconds * float64(time.Second)).Round(100 * time.Microsecond).String()
	}
	return []string{strconv.FormatInt(t.Token, 10), t.Leader, start, t.PreviousEnded, gap}
}
