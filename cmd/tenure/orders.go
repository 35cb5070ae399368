package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/tenure/tenure/internal/basics"
	"github.com/tenure/tenure/internal/control"
	"github.com/tenure/tenure/leader"
)

// requestLifetime is how long a transfer request stays if its command was killed.
const requestLifetime = time.Hour

// errNoEffect is the cause with which a wait runs out.
var errNoEffect = errors.New("the wait has run out")

func waitFlag(cmd *cobra.Command) *time.Duration {
	return cmd.Flags().Duration("wait", 15*time.Second, "how long to wait for the effect, which includes a leader's drain")
}

func (c *client) orders(ctx context.Context) (control.Orders, error) {
	value, err := c.value(ctx, control.Key)
	if err != nil {
		return control.Orders{}, err
	}
	return control.Decode(value.Data)
}

// changeOrders applies change atomically. It replaces corrupt orders, which no node obeys.
func (c *client) changeOrders(ctx context.Context, change func(*control.Orders) error) error {
	update := func(old []byte) ([]byte, error) {
		orders, err := control.Decode(old)
		if errors.Is(err, control.ErrLaterFormat) {
			return nil, err
		} else if err != nil {
			slog.Warn("replacing the cordons and transfer requests in the store", "error", err)
		}
		orders.Transfers = slices.DeleteFunc(orders.Transfers, func(t control.Transfer) bool {
			return time.Since(t.Asked) > requestLifetime
		})
		if err := change(&orders); err != nil {
			return nil, err
		}
		return orders.Encode()
	}
	_, err := ask(ctx, c, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, leader.UpdateValue(ctx, c.store, control.Key, 0, update)
	})
	return err
}

// await polls until done reports true. If the wait runs out, it returns the error of the
// last poll, or else errNoEffect. A poll may read thousands of elections, so the store
// gets to rest for three times as long as it took.
func await(ctx context.Context, wait time.Duration, done func() (bool, error)) error {
	deadline := time.Now().Add(wait)
	for {
		began := time.Now()
		ok, err := done()
		left, rest := time.Until(deadline), max(100*time.Millisecond, 3*time.Since(began))
		switch {
		case err == nil && ok:
			return nil
		case left <= 0 && err != nil, errors.Is(err, errors.ErrUnsupported):
			return fmt.Errorf("the effect could not be checked: %w", err)
		case left <= 0:
			return errNoEffect
		case !basics.Sleep(ctx, min(rest, left)):
			return context.Cause(ctx)
		}
	}
}
