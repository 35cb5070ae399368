//go:build unix

package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/spf13/cobra"
)

const (
	keeperName = "keeper"
	// The keeper's pipes follow the standard streams.
	ordersFD, reportsFD = 3, 4
)

// A keeper is the command's parent, and holds the lease's deadline. It does no other work
// and needs no network, so it ends the command in time when the wrapper is killed or paused.
//
// It counts a lease from when it asked the wrapper, and not from when the answer came,
// so an answer that is delayed cannot extend the lease.
type keeper struct {
	ttl     time.Duration
	orders  <-chan order
	reports io.Writer

	asked    time.Time // zero unless a question is open
	deadline time.Time
}

func keeperCommand() *cobra.Command {
	return &cobra.Command{
		Use:                keeperName + " TTL COMMAND...",
		Hidden:             true,
		DisableFlagParsing: true,
		Args:               cobra.MinimumNArgs(2),
		RunE: func(_ *cobra.Command, args []string) error {
			ttl, err := time.ParseDuration(args[0])
			if err != nil {
				return err
			}
			catchSignals() // A service manager may signal every process. The wrapper relays its copy.
			syscall.CloseOnExec(ordersFD)
			syscall.CloseOnExec(reportsFD)
			k := &keeper{ttl: ttl, orders: receive[order](os.NewFile(ordersFD, "orders")), reports: os.NewFile(reportsFD, "reports")}
			send(k.reports, report{Ended: new(k.run(args[1:]))})
			return nil
		},
	}
}

func (k *keeper) run(command []string) ending {
	if !k.awaitLease() {
		return ending{Code: exitTermEnded, Killed: true}
	}
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.SysProcAttr = commandAttributes()
	if err := cmd.Start(); err != nil {
		fmt.Fprintln(stderr, "tenure:", printable(err.Error()))
		return ending{Code: exitCannotExecute}
	}
	send(k.reports, report{Started: cmd.Process.Pid})
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait() // The process's state says how it ended.
		close(exited)
	}()

	expired := k.guard(cmd.Process, exited)
	killGroup(cmd.Process.Pid) // What the command left behind must not outlive the term either.
	_ = cmd.Process.Kill()     // This is for a command that has left its group.
	<-exited
	status := cmd.ProcessState.Sys().(syscall.WaitStatus)
	if status.Signaled() {
		return ending{Code: exitSignalled + int(status.Signal()), Killed: expired}
	}
	return ending{Code: status.ExitStatus()}
}

// awaitLease reports whether the lease became long enough to begin with. A term that was
// handed over may start with a short one, until its first renewal.
func (k *keeper) awaitLease() bool {
	for {
		k.ask()
		answer, ok := <-k.orders
		if !ok {
			return false
		}
		k.extend(*answer.LeaseLeft)
		if time.Until(k.deadline) > k.ttl/4 {
			return true
		}
		time.Sleep(min(k.ttl/100, 10*time.Millisecond))
	}
}

// guard waits until the command exits, or reports true as soon as it must be killed.
func (k *keeper) guard(command *os.Process, exited <-chan struct{}) bool {
	questions := time.Tick(min(k.ttl/20, 100*time.Millisecond))
	// The monotonic clock stops while the machine is suspended, so the wall clock counts too.
	for time.Now().Round(0).Before(k.deadline) {
		select {
		case <-exited:
			return false
		case <-time.After(time.Until(k.deadline)):
			return true
		case <-questions:
			k.ask()
		case o, ok := <-k.orders:
			switch {
			case !ok:
				return true
			case o.LeaseLeft != nil:
				k.extend(*o.LeaseLeft)
			default:
				deliver(command, o.Signal)
			}
		}
	}
	return true
}

func (k *keeper) ask() {
	if k.asked.IsZero() {
		k.asked = time.Now()
		send(k.reports, report{})
	}
}

// extend sets the deadline early enough for a kill to take effect within the lease.
func (k *keeper) extend(leaseLeft time.Duration) {
	k.deadline = k.asked.Add(leaseLeft - k.ttl/20)
	k.asked = time.Time{}
}

// deliver sends a terminal's signals to the whole group, as the terminal would, and any
// other to the command alone, as kill would. It fails only if the command has just exited.
func deliver(command *os.Process, sig syscall.Signal) {
	switch sig {
	case syscall.SIGINT, syscall.SIGQUIT, syscall.SIGWINCH:
		_ = syscall.Kill(-command.Pid, sig)
	default:
		_ = command.Signal(sig)
	}
}
