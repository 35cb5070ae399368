// Package fleet runs the candidates of one election as real processes, and fails
// the test if two of them ever lead at once or a token fails to rise.
package fleet

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/internal/witness"
)

// Election is the name of the election in which the nodes stand.
const Election = "fleet"

// A Fleet is a set of nodes with one witness. Use it from the test's goroutine.
type Fleet struct {
	witness.Witness
	Nodes []*Node
	// ExpectOverlap is for tests that take a safeguard out, and call Check themselves.
	ExpectOverlap bool
	// Interval is that of the nodes that start from now on. The default spares the processor.
	Interval time.Duration

	tb testing.TB
}

// A Node is one process.
type Node struct {
	*testenv.Process
	Config

	fleet   *Fleet
	partial []byte
	sees    atomic.Int64
}

// New returns a fleet without nodes.
func New(tb testing.TB) *Fleet {
	f := &Fleet{Interval: 5 * time.Millisecond, tb: tb}
	tb.Cleanup(func() {
		if err := f.Check(); err != nil && !f.ExpectOverlap {
			tb.Error(err)
			for _, n := range f.Nodes {
				tb.Logf("log of %s:\n%s", n.ID, n.Output())
			}
		}
	})
	return f
}

// Start starts the test binary as a node on the store at url.
func (f *Fleet) Start(url string, ttl time.Duration) *Node {
	f.tb.Helper()
	return f.StartProgram(os.Args[0], url, ttl)
}

// StartProgram is Start for any binary that calls [Main], also one of the last release.
func (f *Fleet) StartProgram(binary, url string, ttl time.Duration) *Node {
	f.tb.Helper()
	n := &Node{fleet: f, Config: Config{ID: fmt.Sprint("node-", len(f.Nodes)), URL: url, TTL: ttl, Interval: f.Interval}}
	config, err := json.Marshal(n.Config)
	testenv.Must(f.tb, err)
	cmd := testenv.Self(configVariable + "=" + string(config))
	cmd.Path, cmd.Args[0] = binary, binary
	cmd.Stdout = (*reports)(n)
	n.Process = testenv.Start(f.tb, cmd)
	f.Nodes = append(f.Nodes, n)
	return n
}

// Leader waits for a node to lead from now on, and returns it with its term.
func (f *Fleet) Leader() (*Node, witness.Term) {
	f.tb.Helper()
	return f.LeaderAfter(0)
}

// LeaderAfter is Leader for a term whose token is above the given one.
func (f *Fleet) LeaderAfter(token int64) (node *Node, term witness.Term) {
	f.tb.Helper()
	now := time.Now()
	testenv.Eventually(f.tb, fmt.Sprint("a leader with a token above ", token), func() bool {
		for _, term = range f.Terms() {
			if term.Token > token && term.Last.After(now) {
				return true
			}
		}
		return false
	})
	for _, n := range f.Nodes {
		if n.ID == term.Node {
			node = n
		}
	}
	return node, term
}

// Follows waits until the node knows of the term with this token, or a later one.
// It is then in line, unless it leads.
func (n *Node) Follows(token int64) {
	n.fleet.tb.Helper()
	testenv.Eventually(n.fleet.tb, n.ID+" to learn of the leader", func() bool { return n.sees.Load() >= token })
}

// Resign tells the node to resign, and does not wait.
func (n *Node) Resign() { n.Signal(syscall.SIGUSR1) }

// reports is a node's standard output.
type reports Node

func (n *reports) Write(p []byte) (int, error) {
	n.partial = append(n.partial, p...)
	end := bytes.LastIndexByte(n.partial, '\n') + 1
	for line := range strings.Lines(string(n.partial[:end])) {
		var token, before, after int64
		if _, err := fmt.Sscanf(line, "leads %d %d %d", &token, &before, &after); err == nil {
			n.fleet.Saw(n.ID, token, time.Unix(0, before), time.Unix(0, after))
		} else if _, err := fmt.Sscanf(line, "sees %d", &token); err == nil {
			n.sees.Store(token)
		} else {
			n.fleet.tb.Errorf("%s printed %q", n.ID, line)
		}
	}
	n.partial = n.partial[end:]
	return len(p), nil
}
