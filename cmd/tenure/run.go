//go:build unix

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"os/exec"
	"time"

	"github.com/spf13/cobra"

	"github.com/tenure/tenure/leader"
)

// These are the exit codes of run itself. The first is EX_TEMPFAIL, and the others are
// those of timeout, env and the shell.
const (
	exitTermEnded     = 75
	exitOwnFailure    = 125
	exitCannotExecute = 126
	exitNotFound      = 127
	exitSignalled     = 128 // plus the signal's number
)

type runFlags struct {
	id         string
	ttl, drain time.Duration
	cron       string
	onSchedule bool // --cron is given, even if it is empty
	catchUp    int
	verbose    bool
}

func runCommands(g *globals) []*cobra.Command {
	var f runFlags
	cmd := &cobra.Command{
		Use:   "run NAME [flags] -- COMMAND [ARGUMENT...]",
		Short: "Wait for a term, and run a command in it",
		Long: `Wait for a term, run the command without a shell, release the term when the command
has ended, and exit with its code. The command gets the fencing token in TENURE_TOKEN.
Its whole process group is killed before the lease runs out.

With --cron, the leader runs the command at each tick, which it gets in TENURE_TICK.

Exit codes of its own: 75 if the term ended before the command did, 125 if tenure
failed, 126 if the command cannot be executed, and 127 if it was not found.`,
		Example: `  tenure run indexer -- ./indexer --all
  tenure run report --cron 'CRON_TZ=Europe/Paris 30 6 * * *' -- ./report.sh`,
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault),
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.ArgsLenAtDash() != 1 || len(args) < 2 {
				return ownFailure(cmd, fmt.Errorf("run takes a name, then --, then a command: use %s", cmd.UseLine()))
			}
			f.onSchedule = cmd.Flags().Changed("cron")
			if cmd.Flags().Changed("catch-up") && !f.onSchedule {
				return ownFailure(cmd, errors.New("--catch-up counts the missed ticks of a schedule: add --cron, or leave it out"))
			}
			return ownFailure(cmd, run(g, f, args[0], args[1:]))
		},
	}
	cmd.SetFlagErrorFunc(ownFailure)
	flags := cmd.Flags()
	flags.DurationVar(&f.ttl, "ttl", 5*time.Second, "the length of the lease, which is how long a crash goes unnoticed")
	flags.DurationVar(&f.drain, "drain", 5*time.Second, "how long the command may go on when the term is being handed over")
	flags.StringVar(&f.id, "id", "", "this node's ID (default the host's name)")
	flags.StringVar(&f.cron, "cron", "", "run the command at each tick of this `SPEC`, in UTC unless it begins with CRON_TZ=")
	flags.IntVar(&f.catchUp, "catch-up", 1, "with --cron, how many missed ticks run after a time without a leader")
	flags.BoolVarP(&f.verbose, "verbose", "v", false, "log each change of leader")
	return []*cobra.Command{cmd, keeperCommand()}
}

// ownFailure keeps an error of tenure from looking like an exit code of the command.
func ownFailure(_ *cobra.Command, err error) error {
	if err == nil || errors.As(err, new(exitError)) {
		return err
	}
	return exitError{exitOwnFailure, err}
}

func run(g *globals, f runFlags, name string, command []string) error {
	if _, err := exec.LookPath(command[0]); errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return exitError{exitNotFound, err}
	} else if err != nil {
		return exitError{exitCannotExecute, err}
	}
	if f.verbose {
		logAt(slog.LevelInfo)
	}
	// A cordon outlasts a restart only if the ID does, so the ID has no random suffix.
	host, err := os.Hostname()
	if err != nil && f.id == "" {
		return fmt.Errorf("%w: pass --id", err)
	}
	c, err := g.open()
	if err != nil {
		return err
	}
	defer c.store.Close()
	e, err := leader.New(c.store, name, leader.WithID(cmp.Or(f.id, host)), leader.WithTTL(f.ttl), leader.WithDrainTimeout(f.drain))
	if err != nil {
		return err
	}

	ctx, stop := context.WithCancelCause(context.Background())
	defer stop(nil)
	w := &wrapper{e: e, command: command, ttl: f.ttl, signals: relaySignals(stop), stop: stop}
	serve := w.runOnce
	if f.onSchedule {
		if serve, err = w.scheduled(f.cron, f.catchUp); err != nil {
			return err
		}
	}
	if err := e.Start(); err != nil {
		return err
	}
	// A store that has never answered is most likely named wrongly. Later outages are waited out.
	time.AfterFunc(c.timeout, func() {
		if stats := e.Stats(); stats.Errors == stats.Requests {
			stop(fmt.Errorf("the store has not worked within %v (see --timeout): %w", c.timeout, cmp.Or(e.Status().Err, context.DeadlineExceeded)))
		}
	})
	result := serve(ctx)
	if err := e.Stop(context.Background()); err != nil {
		slog.Warn("the next leader may have to wait for the lease to run out", "error", err)
	}
	return result
}
