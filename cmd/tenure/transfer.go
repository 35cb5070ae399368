package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/tenure/tenure/internal/control"
	"github.com/tenure/tenure/leader"
)

func transferCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "transfer NAME [ID]",
		Short: "Make the leader drain and hand over, to the next in line or to ID",
		Args:  takes(1, 2),
	}
	wait := waitFlag(cmd)
	cmd.RunE = g.action(func(ctx context.Context, c *client, args []string) error {
		request := control.Transfer{Election: args[0], Asked: time.Now()}
		if len(args) == 2 {
			request.To = args[1]
		}
		return c.transfer(ctx, request, *wait)
	})
	return cmd
}

func (c *client) transfer(ctx context.Context, request control.Transfer, wait time.Duration) error {
	before, err := c.inspect(ctx, request.Election)
	if err != nil {
		return err
	}
	if !exists(before) {
		if _, isGroup, _ := c.status(ctx, request.Election); isGroup {
			return fmt.Errorf("%q is a group, which spreads its shards by itself: cordon a node to move them", request.Election)
		}
		return errUnknownElection(request.Election)
	}
	if led(before) && before.ID == request.To {
		return say(fmt.Sprintf("%s already leads %s.", before.ID, before.Name))
	}
	if err := checkTransfer(before, request.To); err != nil {
		return err
	}

	request.Token = before.Token
	defer c.withdraw(ctx, request)
	err = c.changeOrders(ctx, func(o *control.Orders) error {
		o.Transfers = append(o.Transfers, request)
		return nil
	})
	if err != nil {
		return err
	}
	var after leader.Inspection
	err = await(ctx, wait, func() (_ bool, err error) {
		after, err = c.inspect(ctx, request.Election)
		// A successor without a Seq has been named, but has not taken up its term.
		return led(after) && after.Token > before.Token && after.Seq != 0, err
	})
	switch {
	case errors.Is(err, errNoEffect):
		return fmt.Errorf("%q has not handed over within %v: it may still be draining (see --wait), or run a release that ignores transfer requests", before.ID, wait)
	case err != nil:
		return err
	case after.Nonce == before.Nonce, request.To != "" && after.ID != request.To:
		return fmt.Errorf("the term has ended, but the successor had left the line, so %q leads", after.ID)
	}
	return say(fmt.Sprintf("%s now leads %s, with token %d.", after.ID, after.Name, after.Token))
}

// checkTransfer returns why e cannot be handed to this ID, or without one to the next in line.
func checkTransfer(e leader.Inspection, id string) error {
	matches := 0
	for _, c := range e.Line {
		if c.ID == id {
			matches++
		}
	}
	switch {
	case e.Err != nil:
		return summarize(e).err()
	case !led(e):
		return fmt.Errorf("%q has no leader to hand over: it is %s", e.Name, summarize(e).stateText())
	case e.State == leader.Foreign:
		return fmt.Errorf("%q leads with another library, which ignores transfer requests", e.ID)
	case id == "" && len(e.Line) == 0:
		return fmt.Errorf("no candidate is in line to take over from %q", e.ID)
	case id != "" && matches == 0:
		return fmt.Errorf("no candidate in line has the ID %q: see tenure status", id)
	case matches > 1:
		return fmt.Errorf("%d candidates have the ID %q: give each its own, or name none", matches, id)
	}
	return nil
}

// withdraw removes a request, also after an interrupt.
func (c *client) withdraw(ctx context.Context, request control.Transfer) {
	err := c.changeOrders(context.WithoutCancel(ctx), func(o *control.Orders) error {
		o.Transfers = slices.DeleteFunc(o.Transfers, func(t control.Transfer) bool {
			return t.Election == request.Election && t.Asked.Equal(request.Asked)
		})
		return nil
	})
	if err != nil {
		slog.Warn("the transfer request may still be in the store, where it can end only the term that it names", "error", err)
	}
}
