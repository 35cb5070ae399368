//go:build soak

// Package soak runs random faults against real processes on every store and
// topology. Run it with make soak.
package soak

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/tenure/tenure/internal/fleet"
	"github.com/tenure/tenure/internal/testenv"
)

var (
	rounds = flag.Int("rounds", 10, "how often each fault is tried on each topology")
	seed   = flag.Uint64("seed", 1, "chooses the order and timing of the faults")
)

const ttl = time.Second

func TestMain(m *testing.M) {
	logging.Disable()
	fleet.Main(open)
	os.Exit(m.Run())
}

// A seat is the place of one replica, whose process comes and goes.
type seat struct {
	url    string
	links  []*testenv.Link // all that it reaches the store through
	island *testenv.Island
	node   *fleet.Node
	others []*seat
}

// A fault strikes while the given seat leads, and returns how to heal it, if
// there is anything to heal.
type fault func(leader *seat) (heal func())

type topology struct {
	newSeat func() *seat
	faults  map[string]fault
}

func everyLink(s *seat, do func(*testenv.Link)) {
	for _, link := range s.links {
		do(link)
	}
}

func tamper(do func(*testenv.Link)) fault {
	return func(s *seat) func() {
		everyLink(s, do)
		return func() { everyLink(s, (*testenv.Link).Heal) }
	}
}

func nodeFaults(f *fleet.Fleet) map[string]fault {
	signal := func(sig syscall.Signal) fault {
		return func(s *seat) func() {
			s.node.Signal(sig)
			return func() {
				_ = s.node.Wait() // it fails if it was killed, or could not release
				s.node = f.Start(s.url, ttl)
			}
		}
	}
	return map[string]fault{
		"Resign":             func(s *seat) func() { s.node.Resign(); return nil },
		"SIGTERM":            signal(syscall.SIGTERM),
		"kill -9":            signal(syscall.SIGKILL),
		"SIGSTOP":            func(s *seat) func() { s.node.Pause(); return s.node.Resume },
		"link black-holed":   tamper((*testenv.Link).Blackhole),
		"replies held back":  tamper((*testenv.Link).HoldReplies),
		"connections closed": tamper((*testenv.Link).Reset),
	}
}

func TestRandomFaults(t *testing.T) {
	for name, start := range topologies {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			soak(t, start(t))
		})
	}
}

func soak(t *testing.T, top topology) {
	f, random := fleet.New(t), rand.New(rand.NewPCG(*seed, 0))
	f.Interval = time.Millisecond
	wait := func(upTo time.Duration) { time.Sleep(time.Duration(random.Int64N(int64(upTo)))) }
	seats := []*seat{top.newSeat(), top.newSeat(), top.newSeat()}
	for i, s := range seats {
		s.node, s.others = f.Start(s.url, ttl), slices.Concat(seats[:i], seats[i+1:])
	}
	faults := nodeFaults(f)
	maps.Copy(faults, top.faults)
	names := slices.Sorted(maps.Keys(faults))
	order := slices.Repeat(names, *rounds)
	random.Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })

	changed := map[string]int{}
	for trial, name := range order {
		wait(ttl)
		node, before := f.Leader()
		leader := seats[slices.IndexFunc(seats, func(s *seat) bool { return s.node == node })]
		heal := faults[name](leader)
		wait(3 * ttl)
		if heal != nil {
			heal()
		}
		t.Logf("trial %d: %s, with %s leading", trial, name, node.ID)
		if _, after := f.Leader(); after.Token != before.Token {
			changed[name]++
		}
		testenv.Must(t, f.Check())
	}

	var table strings.Builder
	for _, name := range names {
		fmt.Fprintf(&table, "  %-45s %d trials, %d with a new term\n", name, *rounds, changed[name])
	}
	written, refused := f.Writes()
	fmt.Printf("%s: no overlap in %d terms; the fence took %d writes and refused %d\n%s", t.Name(), len(f.Terms()), written, refused, &table)
}
