package schedule

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/tenure/tenure/internal/basics"
	"github.com/tenure/tenure/internal/cron"
	"github.com/tenure/tenure/leader"
)

// A stored cursor outside these bounds is corrupt, or comes from a wrong clock.
const (
	maxCursorAge  = 10 * 365 * 24 * time.Hour
	maxCursorLead = 24 * time.Hour
)

// A storedCursor is format 1 of a cursor's value.
type storedCursor struct {
	Spec string `json:"spec"`
	At   int64  `json:"at"` // the Unix time up to which ticks are dealt with
	// Running says that the first tick after At had been running for long.
	Running bool `json:"running,omitempty"`
}

func decodeCursor(data []byte, now time.Time) (storedCursor, error) {
	var stored storedCursor
	if err := json.Unmarshal(data, &stored); err != nil {
		return storedCursor{}, err
	}
	if stored.At < now.Add(-maxCursorAge).Unix() || stored.At > now.Add(maxCursorLead).Unix() {
		return storedCursor{}, fmt.Errorf("its Unix time %d is too far from this node's clock", stored.At)
	}
	return stored, nil
}

// A cursor is one term's copy of a job's position. Its methods keep trying while the
// store fails, and return an error only when the term ends.
type cursor struct {
	term    *term
	job     *job
	key     string
	version string
	at      time.Time
	cutOff  bool // whether an earlier term left the first tick after at running
}

func newCursor(t *term, j *job) *cursor {
	// The length keeps any two pairs of election and job apart.
	election := t.s.e.Name()
	return &cursor{term: t, job: j, key: fmt.Sprintf("schedule.v1:%d:%s:%s", len(election), election, j.name)}
}

// load reads the cursor. If it is missing, corrupt or for another spec, the job
// counts from start.
func (c *cursor) load(start time.Time) error {
	return c.retry(c.term.open, func() error {
		return c.request(c.term.open, func(ctx context.Context) error {
			stored, err := c.read(ctx)
			if err != nil {
				return err
			}
			c.at = time.Unix(stored.At, 0)
			if stored.Spec == c.job.spec.String() {
				c.cutOff = stored.Running
				return nil
			}
			return c.write(ctx, cron.Later(c.at, start), false)
		})
	})
}

// advance moves the cursor forward. A handover waits for that. It tries once even if
// the term is over, since that may still spare the next leader a repeat.
func (c *cursor) advance(to time.Time) error {
	if !to.After(c.at) {
		return nil
	}
	return c.retry(c.term.work, func() error {
		return c.request(context.WithoutCancel(c.term.work), func(ctx context.Context) error {
			if err := c.write(ctx, to, false); !errors.Is(err, leader.ErrConflict) {
				return err
			}
			// A reply was lost, the store lost the value, or another leader wrote it.
			stored, err := c.read(ctx)
			if err != nil {
				return err
			}
			if stored.At >= to.Unix() {
				c.at = time.Unix(stored.At, 0)
				return nil
			}
			return c.write(ctx, to, false)
		})
	})
}

// markRunning records that the first tick after the cursor is under way. It tries only
// once, since without the mark CatchUp still applies to the tick.
func (c *cursor) markRunning() {
	_ = c.request(c.term.work, func(ctx context.Context) error { return c.write(ctx, c.at, true) })
}

// read returns the zero storedCursor if the value is missing or corrupt.
func (c *cursor) read(ctx context.Context) (storedCursor, error) {
	value, err := c.term.s.store.Value(ctx, c.key)
	if err != nil {
		return storedCursor{}, err
	}
	c.version = value.Version
	stored, err := decodeCursor(value.Data, time.Now())
	if err != nil && value.Version != "" {
		c.job.log.Warn("replacing a corrupt cursor", slog.Any("error", err))
	}
	return stored, nil
}

func (c *cursor) write(ctx context.Context, at time.Time, running bool) error {
	data, err := json.Marshal(storedCursor{Spec: c.job.spec.String(), At: at.Unix(), Running: running})
	if err != nil {
		return err
	}
	value, err := c.term.s.store.SwapValue(ctx, c.key, c.version, data, c.job.spec.Keep())
	if err != nil {
		return err
	}
	c.version, c.at = value.Version, at.Truncate(time.Second)
	return nil
}

func (c *cursor) retry(ctx context.Context, try func() error) error {
	report := func(err error) {
		c.term.outageLog.Do(func() { c.job.log.Warn("job waits for its cursor", slog.Any("error", err)) })
	}
	return basics.Retry(ctx, report, try)
}

// request waits for its turn at the store, and then calls send. Both together get
// one TTL.
func (c *cursor) request(ctx context.Context, send func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, c.term.ttl)
	defer cancel()
	select {
	case c.term.s.requests <- struct{}{}:
		defer func() { <-c.term.s.requests }()
		return send(ctx)
	case <-ctx.Done():
		return ctx.Err()
	}
}
