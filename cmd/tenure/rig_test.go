//go:build unix

package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/openstore"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
)

const (
	// ttl is for tests that wait for a lease to run out.
	ttl = 3 * time.Second
	// With longTTL, a busy machine costs no leader its term, and no successor its turn.
	longTTL = 20 * time.Second
)

// program is the path of the built command.
var program string

func TestMain(m *testing.M) {
	flag.Parse()
	if err := buildAndTest(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func buildAndTest(m *testing.M) error {
	dir, err := os.MkdirTemp("", "tenure")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	program = filepath.Join(dir, "tenure")
	if !testing.Short() {
		if out, err := exec.Command("go", "build", "-o", program, ".").CombinedOutput(); err != nil {
			return fmt.Errorf("%w\n%s", err, out)
		}
	}
	m.Run()
	return nil
}

// An operator has a shell in which TENURE_STORE is set.
type operator struct {
	testing.TB
	url string
}

// servers start a store of each kind, and return its URL.
var servers = map[string]func(testing.TB) string{
	"redis":      func(tb testing.TB) string { return testenv.StartRedis(tb).URL() },
	"zookeeper":  func(tb testing.TB) string { return testenv.StartZooKeeper(tb, "forceSync=no").URL() },
	"postgresql": func(tb testing.TB) string { return testenv.StartPostgres(tb).URL() },
	"kubernetes": func(tb testing.TB) string { return testenv.StartKubernetes(tb).Namespace(tb).URL() },
}

func onRedis(t *testing.T) (operator, *testenv.Redis) {
	t.Parallel()
	server := testenv.StartRedis(t)
	return operator{t, server.URL()}, server
}

func (o operator) command(args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Env = append(os.Environ(), "TENURE_STORE="+o.url)
	return cmd
}

// start starts the program, and does not wait for it.
func (o operator) start(args ...string) *testenv.Process { return testenv.Start(o, o.command(args...)) }

type result struct {
	code           int
	stdout, stderr string
}

func (o operator) try(args ...string) result {
	o.Helper()
	var stdout, stderr strings.Builder
	cmd := o.command(args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	code := o.exitCode(testenv.Start(o, cmd))
	return result{code, stdout.String(), stderr.String()}
}

func (o operator) exitCode(p *testenv.Process) int {
	o.Helper()
	err := p.Wait()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	}
	testenv.Must(o, err)
	return 0
}

// succeeds returns the output of a command that must succeed without complaint.
func (o operator) succeeds(args ...string) string {
	o.Helper()
	r := o.try(args...)
	if r.code != 0 || r.stderr != "" {
		o.Fatalf("tenure %q: %+v", args, r)
	}
	return r.stdout
}

// fails runs a command that must fail and name the cause.
func (o operator) fails(cause string, args ...string) result {
	o.Helper()
	r := o.try(args...)
	if r.code == 0 || !strings.Contains(r.stderr, cause) {
		o.Fatalf("tenure %q: %+v, want a failure with %q", args, r, cause)
	}
	return r
}

// shows checks that text has each of the phrases, whatever the width of its columns.
func (o operator) shows(text string, phrases ...string) {
	o.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), phrase) {
			o.Fatalf("want %q in:\n%s", phrase, text)
		}
	}
}

// prints waits until a running program has printed text.
func (o operator) prints(p *testenv.Process, text string) {
	o.Helper()
	testenv.Eventually(o, fmt.Sprintf("the output %q", text), func() bool { return strings.Contains(p.Output(), text) })
}

func decode[T any](o operator, args ...string) (value T) {
	o.Helper()
	testenv.Must(o, json.Unmarshal([]byte(o.succeeds(append(args, "--json")...)), &value))
	return value
}

// scriptStatus has the names that scripts rely on, written out apart from the program's own types.
type scriptStatus struct {
	Election string
	State    string
	Leader   *struct {
		ID, Address string
		Token       int64
	}
	Candidates []struct{ ID string }
	Cordoned   []string
	Shards     *struct {
		Count, Unowned int
		Owners         map[string]int
	}
}

func (o operator) status(name string) scriptStatus {
	o.Helper()
	return decode[scriptStatus](o, "status", name)
}

// awaitLine waits until the election has a leader and this many candidates, and returns the leader's ID.
func (o operator) awaitLine(name string, candidates int) string {
	o.Helper()
	var s scriptStatus
	testenv.Eventually(o, fmt.Sprintf("a leader and %d candidates", candidates), func() bool {
		time.Sleep(100 * time.Millisecond)
		s = scriptStatus{}
		err := json.Unmarshal([]byte(o.try("status", name, "--json").stdout), &s)
		return err == nil && s.Leader != nil && len(s.Candidates) == candidates
	})
	return s.Leader.ID
}

func (o operator) open() fullStore {
	o.Helper()
	store, err := openstore.Open(o.url, "")
	testenv.Must(o, err)
	testenv.CloseLater(o, store)
	return store.(fullStore)
}

type deaf struct{}

func (deaf) Announce(leader.Snapshot) {}
func (deaf) Wake()                    {}
func (deaf) Cut()                     {}

// hold makes a node with this ID the holder of a new election, without the wait. Its token is 1.
func hold(store leader.Store, election, id string, ttl time.Duration) (leader.Session, error) {
	session, err := store.Join(election, leader.Candidate{Nonce: "n", ID: id, TTL: ttl}, deaf{})
	if err != nil {
		return nil, err
	}
	placeholder, err := session.Read(context.Background(), leader.Request{Seq: 1, TTL: ttl})
	if err == nil {
		_, err = session.Swap(context.Background(), leader.Request{Seq: 2, TTL: ttl}, placeholder.Version, 1)
	}
	return session, err
}

// vacate makes a vacant election, whose first candidate need not wait for a TTL.
func (o operator) vacate(election string) {
	o.Helper()
	session, err := hold(o.open(), election, "founder", ttl)
	testenv.Must(o, err)
	defer session.Close()
	_, err = session.Release(o.Context(), leader.Request{Seq: 3, TTL: ttl}, leader.Handover{Token: 1, Next: 2})
	testenv.Must(o, err)
}

// node starts an elector with a connection of its own.
func (o operator) node(election, id string, opts ...leader.Option) *leader.Elector {
	o.Helper()
	defaults := []leader.Option{leader.WithID(id), leader.WithTTL(longTTL), leader.WithRenewInterval(time.Second)}
	return testenv.StartElector(o, o.open(), election, append(defaults, opts...)...)
}

// nodes starts one node for each ID in a new election. The first leads, and the others are in line.
func (o operator) nodes(election string, ids ...string) (nodes []*leader.Elector) {
	o.Helper()
	o.vacate(election)
	for i, id := range ids {
		nodes = append(nodes, o.node(election, id, leader.WithAddress(fmt.Sprint("127.0.0.1:", 81+i)), leader.WithPriority(-i)))
		testenv.Follows(o, nodes[i], nodes[0])
	}
	o.awaitLine(election, len(ids)-1)
	return nodes
}
