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
	data, err := c.value(ctx, control.Key)
	if err != nil {
		return control.Orders{}, err
	}
	return control.Decode(data)
}

// changeOrders applies change atomically. It replaces corrupt orders, which no node obeys.
func (c *client) changeOrders(ctx context.Context, change func(*control.Orders) error) error {
	return c.ask(ctx, func(ctx context.Context) error {
		return leader.UpdateValue(ctx, c.store, control.Key, 0, func(old []byte) ([]byte, error) {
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
		})
	})
}

// await polls until done reports true. If the wait runs out, it returns the error of the
// last poll, or else errNoEffect.
func await(ctx context.Context, wait time.Duration, done func() (bool, error)) error {
	deadline := time.Now().Add(wait)
	for {
		ok, err := done()
		switch {
		case err == nil && ok:
			return nil
		case time.Now().After(deadline) && err != nil, errors.Is(err, errors.ErrUnsupported):
			return fmt.Errorf("the effect could not be checked: %w", err)
		case time.Now().After(deadline):
			return errNoEffect
		case !basics.Sleep(ctx, 100*time.Millisecond):
			return context.Cause(ctx)
		}
	}
}
