package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/tenure/tenure/internal/control"
	"github.com/tenure/tenure/internal/shardname"
	"github.com/tenure/tenure/leader"
)

// maxInspections bounds the elections that are being read at once.
const maxInspections = 64

func cordonCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{Use: "cordon ID", Short: "Keep a node from leading any election, also after it restarts", Args: takes(1, 1)}
	wait := waitFlag(cmd)
	force := cmd.Flags().Bool("force", false, "cordon an election's last candidate, and leave it without a leader")
	cmd.RunE = g.action(func(ctx context.Context, c *client, args []string) error {
		return c.cordon(ctx, args[0], *force, *wait)
	})
	return cmd
}

func uncordonCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{Use: "uncordon ID", Short: "Let a cordoned node stand again", Args: takes(1, 1)}
	wait := waitFlag(cmd)
	cmd.RunE = g.action(func(ctx context.Context, c *client, args []string) error {
		return c.uncordon(ctx, args[0], *wait)
	})
	return cmd
}

func (c *client) cordon(ctx context.Context, id string, force bool, wait time.Duration) error {
	joined, err := c.electionsOf(ctx, id)
	if err != nil {
		return err
	}
	// The checks are part of the change, so that two operators cannot cordon one each of the last two.
	var added bool
	err = c.changeOrders(ctx, func(o *control.Orders) error {
		added = false
		if o.Cordons(id) {
			return nil
		}
		if len(joined) == 0 {
			return errUnknownID(id)
		}
		o.Cordoned = append(o.Cordoned, id)
		if err := checkSomebodyStands(joined, o); err != nil && !force {
			return err
		}
		added = true // The store may take the write even if its reply is lost.
		return nil
	})
	if err == nil {
		err = c.awaitDeparture(ctx, joined, id, wait)
	}
	switch {
	case err == nil:
		return say(id + " is cordoned: it leads nothing, and is in no line.")
	case !added:
		return err
	}
	// A cordon that stayed behind a failed command would take the node out later, unasked.
	if _, liftErr := c.lift(context.WithoutCancel(ctx), id); liftErr != nil {
		return fmt.Errorf("%w; the cordon stays, since lifting it failed: %w", err, liftErr)
	}
	return fmt.Errorf("%w; the cordon is lifted", err)
}

// awaitDeparture waits until the node has left all these elections.
func (c *client) awaitDeparture(ctx context.Context, joined []leader.Inspection, id string, wait time.Duration) error {
	err := await(ctx, wait, func() (bool, error) {
		remaining, err := c.reinspect(ctx, joined, id)
		if err == nil {
			joined = remaining
		}
		return len(joined) == 0, err
	})
	if errors.Is(err, errNoEffect) {
		return fmt.Errorf("%q has not left %q within %v: it may still be draining (see --wait), or run a release that ignores cordons", id, joined[0].Name, wait)
	}
	return err
}

// checkSomebodyStands returns an error if the cordons leave one of the elections without
// a candidate. Few nodes stand for any one shard, so a group is judged by its roster.
func checkSomebodyStands(elections []leader.Inspection, o *control.Orders) error {
	for _, e := range elections {
		_, isShard := shardname.ParseShard(e.Name)
		if isShard || slices.ContainsFunc(nodes(e), func(id string) bool { return !o.Cordons(id) }) {
			continue
		}
		name := e.Name
		if isRoster(e) {
			name, _ = shardname.ParseRoster(name)
		}
		return fmt.Errorf("that is the last candidate of %q, which would have no leader: use --force if you mean that", name)
	}
	return nil
}

func (c *client) uncordon(ctx context.Context, id string, wait time.Duration) error {
	lifted, err := c.lift(ctx, id)
	if err != nil {
		return err
	}
	if !lifted {
		wait = 0
	}
	err = await(ctx, wait, func() (bool, error) {
		joined, err := c.electionsOf(ctx, id)
		return len(joined) > 0, err
	})
	switch {
	case errors.Is(err, errNoEffect) && lifted:
		return fmt.Errorf("the cordon is lifted, but %q has not stood within %v: it is not running, or has paused itself", id, wait)
	case errors.Is(err, errNoEffect):
		return errUnknownID(id)
	case err != nil && lifted:
		return fmt.Errorf("the cordon is lifted, but %w", err)
	case err != nil:
		return err
	case !lifted:
		return say(id + " was not cordoned.")
	}
	return say(id + " stands again.")
}

// lift removes a cordon, and reports whether there was one.
func (c *client) lift(ctx context.Context, id string) (lifted bool, err error) {
	err = c.changeOrders(ctx, func(o *control.Orders) error {
		lifted = o.Cordons(id)
		o.Cordoned = slices.DeleteFunc(o.Cordoned, func(other string) bool { return other == id })
		return nil
	})
	return lifted, err
}

func errUnknownID(id string) error {
	return fmt.Errorf("no leader, candidate or cordon has the ID %q: see tenure status", id)
}

// nodes returns the IDs of the election's leader and candidates.
func nodes(e leader.Inspection) (ids []string) {
	if led(e) && !isRoster(e) {
		ids = append(ids, e.ID)
	}
	for _, c := range e.Line {
		ids = append(ids, c.ID)
	}
	return ids
}

// electionsOf returns the elections in which a node with this ID leads or is in line.
func (c *client) electionsOf(ctx context.Context, id string) ([]leader.Inspection, error) {
	all, err := c.elections(ctx)
	if err != nil {
		return nil, err
	}
	return c.reinspect(ctx, all, id)
}

// reinspect reads the elections again, with their lines, and returns those that have the node.
func (c *client) reinspect(ctx context.Context, elections []leader.Inspection, id string) ([]leader.Inspection, error) {
	fresh := make([]leader.Inspection, len(elections))
	readers, ctx := errgroup.WithContext(ctx)
	readers.SetLimit(maxInspections)
	for i, e := range elections {
		readers.Go(func() (err error) {
			fresh[i], err = c.inspect(ctx, e.Name)
			return err
		})
	}
	err := readers.Wait()
	return slices.DeleteFunc(fresh, func(e leader.Inspection) bool { return !slices.Contains(nodes(e), id) }), err
}
