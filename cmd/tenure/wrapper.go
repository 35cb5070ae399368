//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/schedule"
)

var (
	// After one of the stopSignals, no further command begins.
	stopSignals    = []os.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT}
	relayedSignals = append([]os.Signal{syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGWINCH, syscall.SIGALRM}, stopSignals...)
)

// A wrapper is the process that stands in the election. It has a keeper run the command.
type wrapper struct {
	e       *leader.Elector
	command []string
	ttl     time.Duration
	signals <-chan syscall.Signal // for the command
	stop    context.CancelCauseFunc
}

// catchSignals leaves a signal ignored if it is, as under nohup, so that the command inherits that.
func catchSignals() <-chan os.Signal {
	caught := make(chan os.Signal, len(relayedSignals))
	for _, sig := range relayedSignals {
		if !signal.Ignored(sig) {
			signal.Notify(caught, sig)
		}
	}
	return caught
}

// relaySignals returns the signals for the command. It calls stop before it passes on a
// signal to stop, so a command either does not begin or gets that signal.
func relaySignals(stop context.CancelCauseFunc) <-chan syscall.Signal {
	caught := catchSignals()
	relayed := make(chan syscall.Signal, cap(caught))
	go func() {
		for sig := range caught {
			number := sig.(syscall.Signal)
			if slices.Contains(stopSignals, sig) {
				stop(exitError{code: exitSignalled + int(number)})
			}
			select {
			case relayed <- number:
			default: // The queue fills only while no command is running.
			}
		}
	}()
	return relayed
}

// runOnce waits for a term, and runs the command in it.
func (w *wrapper) runOnce(ctx context.Context) error {
	for range w.e.Watch(ctx) {
		var result error
		err := w.e.Do(context.Background(), func(work context.Context) error {
			result = w.runInTerm(ctx, work)
			return nil
		})
		if !errors.Is(err, leader.ErrNotLeader) {
			return result
		}
	}
	return context.Cause(ctx)
}

// runInTerm runs the command, and asks it to end if an operator moves the term.
func (w *wrapper) runInTerm(ctx, work context.Context) error {
	// Within its own work, Stop only begins. The term is released as the work returns, and no other follows.
	defer func() { _ = w.e.Stop(work) }()
	end, err := w.runCommand(ctx, work, leader.Draining(work))
	switch {
	case err != nil:
		return err
	case work.Err() != nil: // The status may already tell of the next leader.
		return exitError{exitTermEnded, fmt.Errorf("the term ended before the command did: %w", context.Cause(work))}
	case !w.e.IsLeader():
		return exitError{exitTermEnded, fmt.Errorf("the term ended before the command did (%s)", w.e.Status().Reason)}
	case end.Killed:
		return exitError{exitTermEnded, errors.New("the command was killed, because the lease was about to run out")}
	}
	return exitError{code: end.Code}
}

// scheduled returns a function that runs the command at each tick, until it is stopped.
func (w *wrapper) scheduled(spec string, catchUp int) (func(context.Context) error, error) {
	s := schedule.New(w.e)
	var stopped context.Context
	err := s.Add("command", spec, func(work context.Context, tick time.Time) error {
		return w.runTick(stopped, work, tick)
	}, schedule.CatchUp(catchUp))

	return func(ctx context.Context) error {
		stopped = ctx
		_ = s.Run(ctx) // It returns when ctx ends.
		if cause := context.Cause(ctx); !errors.As(cause, new(exitError)) {
			return cause
		}
		return nil
	}, err
}

// runTick runs the command for one tick. A handover waits for it, up to the drain timeout.
func (w *wrapper) runTick(ctx, work context.Context, tick time.Time) error {
	var (
		end ending
		err error
	)
	// If the lease is renewed at the last moment, the term goes on without its command.
	for again := true; again; again = end.Killed && work.Err() == nil {
		end, err = w.runCommand(ctx, work, nil, "TENURE_TICK="+tick.Format(time.RFC3339))
	}
	if err == nil && end.Code == 0 {
		return nil
	}
	if err != nil {
		w.stop(err) // A host that cannot keep a command must not use up the ticks.
	}
	if ctx.Err() != nil {
		// The command was cut off. Stop with a context that has ended cancels the work, which
		// leaves the tick for the next leader.
		_ = w.e.Stop(ctx)
	}
	if err == nil {
		err = fmt.Errorf("the command exited with code %d", end.Code)
	}
	return err
}
