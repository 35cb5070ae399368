package demo

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
)

const idVariable, urlVariable = "DEMO_REPLICA", "DEMO_STORE"

// A Replica is this program, started again as a process. It prints its address first,
// and stops gracefully when its standard input is closed.
type Replica struct {
	ID, Addr string

	cmd    *exec.Cmd
	stdin  io.Closer
	output sync.WaitGroup
}

// AsReplica returns what was passed to [Start]. The ID is empty unless this process is a replica.
func AsReplica() (id, url string) { return os.Getenv(idVariable), os.Getenv(urlVariable) }

// Start starts a replica on the store at url, and waits for its address. Each further
// line that it prints is passed to heard.
func Start(id, url string, heard func(line string)) (*Replica, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	r := &Replica{ID: id, cmd: exec.Command(self, os.Args[1:]...)}
	r.cmd.Env, r.cmd.Stderr = append(os.Environ(), idVariable+"="+id, urlVariable+"="+url), os.Stderr
	stdin, stdinErr := r.cmd.StdinPipe()
	stdout, stdoutErr := r.cmd.StdoutPipe()
	if err := errors.Join(stdinErr, stdoutErr, r.cmd.Start()); err != nil {
		return nil, err
	}
	lines := bufio.NewScanner(stdout)
	if !lines.Scan() {
		return nil, fmt.Errorf("replica %s did not start: %w", id, r.wait())
	}
	r.stdin, r.Addr = stdin, lines.Text()
	r.output.Go(func() {
		for lines.Scan() {
			heard(lines.Text())
		}
	})
	return r, nil
}

// Stop stops the replica gracefully, and waits for it.
func (r *Replica) Stop() error {
	if err := errors.Join(r.stdin.Close(), r.wait()); err != nil {
		return fmt.Errorf("stopping replica %s: %w", r.ID, err)
	}
	return nil
}

// Kill kills the replica, and waits for it.
func (r *Replica) Kill() error {
	err := r.cmd.Process.Kill()
	_ = r.wait() // It reports the kill.
	return err
}

func (r *Replica) wait() error {
	r.output.Wait()
	return r.cmd.Wait()
}
