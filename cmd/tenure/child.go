//go:build unix

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"github.com/tenure/tenure/leader"
)

// An order goes from the wrapper to the keeper, and has one field set.
type order struct {
	LeaseLeft *time.Duration // the answer to the last question
	Signal    syscall.Signal
}

// A report goes from the keeper to the wrapper. An empty one asks how much is left of the lease.
type report struct {
	Started int // the command's process group
	Ended   *ending
}

// An ending says how the command ended.
type ending struct {
	Code   int
	Killed bool // by the keeper, or never started for want of a lease
}

// receive returns the messages in r, and closes the channel when the sender has gone.
func receive[M order | report](r io.Reader) <-chan M {
	messages := make(chan M)
	go func() {
		defer close(messages)
		for decoder := json.NewDecoder(r); ; {
			var m M
			if decoder.Decode(&m) != nil {
				return
			}
			messages <- m
		}
	}()
	return messages
}

// send ignores an error, which means that the receiver has gone. The sender learns that
// from its own end of file.
func send[M order | report](w io.Writer, m M) { _ = json.NewEncoder(w).Encode(m) }

// A child is the wrapper's end of one keeper.
type child struct {
	keeper  *exec.Cmd
	orders  *os.File
	reports *os.File
}

// runCommand runs the command under a keeper, unless ctx has ended. The command is sent
// SIGTERM when terminate is closed, and is killed when work ends.
func (w *wrapper) runCommand(ctx, work context.Context, terminate <-chan struct{}, env ...string) (ending, error) {
	for len(w.signals) > 0 {
		<-w.signals // It was meant for an earlier command, or for none.
	}
	if ctx.Err() != nil {
		return ending{}, context.Cause(ctx)
	}
	token, _ := leader.Token(work)
	c, err := startKeeper(w.ttl, w.command, append(env, "TENURE_TOKEN="+strconv.FormatInt(token, 10)))
	if err != nil {
		return ending{}, fmt.Errorf("starting the keeper process: %w", err)
	}
	defer c.close()
	defer context.AfterFunc(work, c.kill)()

	// Signals wait until there is a command to get them.
	var (
		group    int
		signals  <-chan syscall.Signal
		draining <-chan struct{}
	)
	for reports := receive[report](c.reports); ; {
		select {
		case sig := <-signals:
			send(c.orders, order{Signal: sig})
		case <-draining:
			send(c.orders, order{Signal: syscall.SIGTERM})
			draining = nil
		case r, ok := <-reports:
			switch {
			case !ok:
				killGroup(group)
				return ending{}, errors.New("the keeper process has died, so the command was killed")
			case r.Ended != nil:
				return *r.Ended, nil
			case r.Started != 0:
				group, signals, draining = r.Started, w.signals, terminate
			default:
				send(c.orders, order{LeaseLeft: new(w.leaseLeft(work))})
			}
		}
	}
}

// leaseLeft is of the term of work, since no other can begin until that has returned.
func (w *wrapper) leaseLeft(work context.Context) time.Duration {
	if work.Err() != nil {
		return 0
	}
	return w.e.Status().LeaseLeft
}

// startKeeper starts this program again in a session of its own, out of reach of a signal
// to the wrapper's process group.
func startKeeper(ttl time.Duration, command, env []string) (*child, error) {
	self, err := ownProgram()
	if err != nil {
		return nil, err
	}
	c := &child{keeper: exec.Command(self, append([]string{keeperName, ttl.String()}, command...)...)}
	keeperIn, orders, ordersErr := os.Pipe()
	reports, keeperOut, reportsErr := os.Pipe()
	defer keeperIn.Close()
	defer keeperOut.Close()
	c.orders, c.reports = orders, reports

	c.keeper.Args[0] = os.Args[0] // This is the name that ps shows.
	c.keeper.Env = append(os.Environ(), env...)
	c.keeper.Stdin, c.keeper.Stdout, c.keeper.Stderr = os.Stdin, os.Stdout, os.Stderr
	c.keeper.ExtraFiles = []*os.File{keeperIn, keeperOut}
	c.keeper.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	err = errors.Join(ordersErr, reportsErr)
	if err == nil {
		err = c.keeper.Start()
	}
	if err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

// kill has the keeper kill the command, and wakes a keeper that somebody has stopped.
func (c *child) kill() {
	c.orders.Close()
	_ = c.keeper.Process.Signal(syscall.SIGCONT) // It fails if the keeper has already exited.
}

func (c *child) close() {
	c.orders.Close()
	c.reports.Close()
	_ = c.keeper.Wait() // The reports have told how the command ended.
}

// killGroup kills what is left of a process group, if one was started.
func killGroup(group int) {
	if group > 0 {
		_ = syscall.Kill(-group, syscall.SIGKILL) // It fails if nothing is left.
	}
}
