package schedule

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/tenure/tenure/internal/cron"
	"github.com/tenure/tenure/leader"
)

// A job is a function with its schedule. It does not change once it is added.
type job struct {
	name    string
	spec    cron.Spec
	fn      func(context.Context, time.Time) error
	catchUp int
	added   time.Time
	log     *slog.Logger
}

// A term runs the jobs for one term of the election, each in a goroutine of its own.
type term struct {
	s    *Scheduler
	open context.Context // ends when no further tick may begin
	work context.Context // ends when running jobs must stop
	jobs sync.WaitGroup

	outageLog rate.Sometimes // an outage holds up every job, and one line says so

	ttl       time.Duration
	hadLeader time.Time     // when the term before ended, as far as this node knows
	gapEnd    time.Time     // earlier ticks were missed; zero after a handover or failover
	maxLate   time.Duration // a tick that is held up for longer is missed too
}

// minMarked is how long a late tick runs before the cursor says so. It spares a quick
// job that is catching up a second write for each tick.
const minMarked = time.Second

// errCutOff means that a tick is left for the next leader.
var errCutOff = errors.New("the term ended before the tick had run")

func (t *term) launch(j *job) {
	t.jobs.Go(func() { _ = t.serve(j) }) // it fails only because the term ends
}

// serve runs the ticks of a job until the term closes.
func (t *term) serve(j *job) error {
	c := newCursor(t, j)
	// No earlier leader has run a tick that falls after its term.
	if err := c.load(cron.Later(j.added, t.hadLeader)); err != nil {
		return err
	}
	// A tick that was cut off is not missed, however long ago it began.
	if c.cutOff && t.gapEnd.IsZero() {
		if err := t.runAndRecord(j, c, j.spec.Next(c.at)); err != nil {
			return err
		}
	}
	for j.spec.Wait(t.open, c.at) {
		now := time.Now()
		backlog := j.spec.Backlog(c.at, cron.Later(t.gapEnd, now.Add(-t.maxLate)), now, j.catchUp)
		if backlog.Skipped > 0 {
			j.log.Warn("skipped ticks that were missed", slog.Int("ticks", backlog.Skipped))
			if err := c.advance(backlog.LastSkipped); err != nil {
				return err
			}
		}
		for _, tick := range backlog.Due {
			if err := t.runAndRecord(j, c, tick); err != nil {
				return err
			}
		}
	}
	return nil
}

// runAndRecord runs a tick and moves the cursor to it, unless the cursor is there already.
func (t *term) runAndRecord(j *job, c *cursor, tick time.Time) error {
	if !tick.After(c.at) {
		return nil
	}
	// Once the tick is this old, the next leader could take it for one that was missed.
	marked := make(chan struct{})
	timer := time.AfterFunc(max(time.Until(tick.Add(cron.MaxLate)), minMarked), func() {
		defer close(marked)
		c.markRunning()
	})
	err := t.run(j, tick)
	if !timer.Stop() {
		<-marked
	}
	if err != nil {
		return err
	}
	return c.advance(tick)
}

// run returns nil if the tick is dealt with, which it also is if the job failed.
func (t *term) run(j *job, tick time.Time) error {
	// Do would admit the job during a drain, as a part of the term's running work.
	if t.open.Err() != nil || !t.s.e.IsLeader() {
		return errCutOff
	}
	return t.s.e.Do(t.work, func(ctx context.Context) error {
		err := j.call(ctx, tick)
		if err == nil {
			return nil
		}
		token, _ := leader.Token(ctx)
		log := j.log.With(slog.Time("tick", tick), slog.Int64("token", token), slog.Any("error", err))
		if ctx.Err() != nil {
			log.Warn("job was cut off; its tick is left for the next leader")
			return errCutOff
		}
		log.Error("job failed")
		return nil
	})
}

// call turns a panic into an error. If the process died of it, the tick would be
// repeated on each replica in turn, and take them all down.
func (j *job) call(ctx context.Context, tick time.Time) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("panic: %v\n%s", value, debug.Stack())
		}
	}()
	return j.fn(ctx, tick)
}
