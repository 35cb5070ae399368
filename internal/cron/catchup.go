package cron

import (
	"context"
	"fmt"
	"time"

	"github.com/tenure/tenure/internal/basics"
)

const (
	// DefaultCatchUp is how many missed ticks are made up for by default.
	DefaultCatchUp = 1
	// MaxCatchUp is the most that a user can ask for.
	MaxCatchUp = 1000

	// MaxLate is how long a tick may be held up before it counts as missed.
	MaxLate = time.Minute
	// MinGap is how long before a term a tick may fall and not count as missed. It
	// covers the moment between a release and the next claim.
	MinGap = time.Second

	// cursorLife is how long a cursor outlasts the tick that should have moved it.
	cursorLife = 90 * 24 * time.Hour
)

// CheckCatchUp refuses a number of missed ticks that is out of range.
func CheckCatchUp(n int) error {
	if n < 0 || n > MaxCatchUp {
		return fmt.Errorf("CatchUp(%d) is not between 0 and %d", n, MaxCatchUp)
	}
	return nil
}

// A Backlog is what has become of the ticks between a cursor and the present.
type Backlog struct {
	Due         []time.Time // the ticks to run, oldest first
	Skipped     int         // how many earlier ones are not to run
	LastSkipped time.Time   // the last of those, or else the cursor
}

// Backlog looks at the ticks after cursor and up to now. Those before missedBefore
// were missed, and are due only if they are among the latest catchUp ticks.
func (s Spec) Backlog(cursor, missedBefore, now time.Time, catchUp int) Backlog {
	b := Backlog{LastSkipped: cursor}
	if s.period > 0 {
		// A month of "@every 1s" is too many ticks to visit one by one.
		missed := min(missedBefore.Sub(cursor), now.Sub(cursor)) / s.period
		b.Skipped = max(0, max(0, int(missed))-catchUp-1)
		b.LastSkipped = cursor.Add(time.Duration(b.Skipped) * s.period)
	}
	for tick := s.Next(b.LastSkipped); !tick.After(now); tick = s.Next(tick) {
		b.Due = append(b.Due, tick)
		if len(b.Due) > catchUp && b.Due[0].Before(missedBefore) {
			b.LastSkipped, b.Due = b.Due[0], b.Due[1:]
			b.Skipped++
		}
	}
	return b
}

// Wait reports whether the first tick after cursor came before ctx ended.
func (s Spec) Wait(ctx context.Context, cursor time.Time) bool {
	// Waking each minute keeps a long sleep true to a wall clock that was set.
	for tick := s.Next(cursor); time.Now().Before(tick) && ctx.Err() == nil; {
		basics.Sleep(ctx, min(time.Until(tick), time.Minute))
	}
	return ctx.Err() == nil
}

// Keep returns how long to keep a cursor that is written now. After that the store
// forgets a schedule that nobody runs any more.
func (s Spec) Keep() time.Duration {
	return time.Until(s.Next(time.Now()).Add(cursorLife))
}
