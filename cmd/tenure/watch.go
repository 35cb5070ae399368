package main

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tenure/tenure/internal/basics"
)

// timeLayout shows the milliseconds, since a handover takes about one.
const timeLayout = "2006-01-02T15:04:05.000Z07:00"

// A change is one line of watch.
type change struct {
	Time time.Time `json:"time"`
	summary
}

func watchCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{Use: "watch NAME", Short: "Print a line whenever an election's leader or a group's spread changes", Args: takes(1, 1)}
	asJSON := cmd.Flags().Bool("json", false, "print each line as an object in JSON")
	interval := cmd.Flags().Duration("interval", 250*time.Millisecond, "the pause between two looks at the store")
	cmd.RunE = g.action(func(ctx context.Context, c *client, args []string) error {
		if *interval < time.Millisecond {
			return fmt.Errorf("--interval %v is too short: use at least 1ms", *interval)
		}
		if *asJSON {
			return c.watch(ctx, args[0], *interval, printJSON)
		}
		return c.watch(ctx, args[0], *interval, change.print)
	})
	return cmd
}

// watch reports each change until ctx ends. It polls, because to hear announcements it
// would have to join the election, which writes. It bears with a store that fails for
// less than the timeout, as in a failover.
func (c *client) watch(ctx context.Context, name string, interval time.Duration, report func(change) error) error {
	last, found, err := c.status(ctx, name)
	if err != nil {
		return err
	}
	if !found {
		return errUnknownElection(name)
	}
	answered := time.Now()
	if err := report(change{answered, last.summary}); err != nil {
		return err
	}
	for basics.Sleep(ctx, interval) {
		s, _, err := c.status(ctx, name)
		if err != nil && ctx.Err() == nil && time.Since(answered) > interval+c.timeout {
			return err
		} else if err != nil {
			continue
		}
		answered = time.Now()
		if s.sameAs(last.summary) {
			continue
		}
		last = s
		if err := report(change{answered, s.summary}); err != nil {
			return err
		}
	}
	return nil
}

func (s summary) sameAs(other summary) bool {
	switch {
	case s.State != other.State:
		return false
	case s.State == stateLed:
		return *s.Leader == *other.Leader
	case s.State == stateGroup:
		return s.Shards.Count == other.Shards.Count && maps.Equal(s.Shards.Owners, other.Shards.Owners)
	}
	return true
}

func (c change) print() error {
	text := c.stateText()
	if h := c.Leader; h != nil {
		text = fmt.Sprintf("%s leads with token %d", h.ID, h.Token)
	}
	return say(strings.TrimSpace(fmt.Sprintf("%s  %s %s", c.Time.Format(timeLayout), text, c.Error)))
}
