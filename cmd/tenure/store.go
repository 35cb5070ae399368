package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/tenure/tenure/internal/openstore"
	"github.com/tenure/tenure/leader"
)

// fullStore is what all stores that a URL can name have in common.
type fullStore interface {
	leader.Inspector
	leader.ValueStore
}

// A client is a store whose requests have a time limit.
type client struct {
	store   fullStore
	timeout time.Duration
}

func (g *globals) open() (*client, error) {
	url := cmp.Or(strings.TrimSpace(g.url), strings.TrimSpace(os.Getenv("TENURE_STORE")))
	if url == "" {
		return nil, errors.New("no store is named: pass --store URL, or set TENURE_STORE")
	}
	if g.timeout <= 0 {
		return nil, fmt.Errorf("--timeout %v leaves the store no time: use one such as 5s", g.timeout)
	}
	store, err := openstore.Open(url, g.prefix)
	if err != nil {
		return nil, err
	}
	return &client{store: store.(fullStore), timeout: g.timeout}, nil
}

// action makes a subcommand of fn. Its context ends when the user interrupts the program,
// and its arguments are trimmed, as package leader trims names and IDs.
func (g *globals) action(fn func(ctx context.Context, c *client, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		for i := range args {
			args[i] = strings.TrimSpace(args[i])
			if args[i] == "" {
				return fmt.Errorf("argument %d is empty: use %s", i+1, cmd.UseLine())
			}
		}
		c, err := g.open()
		if err != nil {
			return err
		}
		defer c.store.Close()
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		return fn(ctx, c, args)
	}
}

// takes checks the number of a subcommand's arguments.
func takes(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return fmt.Errorf("wrong number of arguments: use %s", cmd.UseLine())
		}
		return nil
	}
}

// ask runs request within the client's time limit.
func ask[T any](ctx context.Context, c *client, request func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	reply, err := request(ctx)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		err = fmt.Errorf("the store did not answer within %v (see --timeout): %w", c.timeout, err)
	}
	return reply, err
}

func (c *client) elections(ctx context.Context) ([]leader.Inspection, error) {
	return ask(ctx, c, c.store.Elections)
}

func (c *client) inspect(ctx context.Context, name string) (leader.Inspection, error) {
	return ask(ctx, c, func(ctx context.Context) (leader.Inspection, error) { return c.store.Inspect(ctx, name) })
}

func (c *client) value(ctx context.Context, key string) (leader.Value, error) {
	return ask(ctx, c, func(ctx context.Context) (leader.Value, error) { return c.store.Value(ctx, key) })
}

// exists reports whether the store has the election that was inspected.
func exists(e leader.Inspection) bool { return e.State != "" || e.Err != nil }

// led reports whether e has a holder that has renewed its lease within the TTL. The
// record of one that crashed stays until another node takes it.
func led(e leader.Inspection) bool {
	return e.Err == nil && (e.State == leader.Held && e.Age < e.TTL || e.State == leader.Foreign)
}

func errUnknownElection(name string) error {
	return fmt.Errorf("the store has no election %q: see tenure list, and check --store and --prefix", name)
}
