package leader_test

// The simulation runs real Electors on fake time against kvstore on a model server, under
// faults that a seed chooses. Its parts:
//
//	sim_world_test.go    the settings that a seed chooses, and the event loop
//	sim_process_test.go  a process: its clocks, its Elector and its work
//	sim_store_test.go    the servers, as a register under the real kvstore
//	sim_network_test.go  requests, messages and votes
//	sim_faults_test.go   what goes wrong, and what users do meanwhile
//	sim_checks_test.go   the promise, and the assumptions that it rests on
//	sim_liveness_test.go how long there is no leader
//	sim_mutants_test.go  proof that it notices each rule being taken out
//	sim_found_test.go    faults that it found, each as a test of its own

import (
	"flag"
	"fmt"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

var seeds = flag.String("seeds", "1-250", "the simulation's seeds: a range such as 1-100000, or one seed, whose history -v prints")

func TestSimulation(t *testing.T) {
	from, to, isRange := strings.Cut(*seeds, "-")
	if !isRange {
		to = from
	}
	first, err1 := strconv.ParseUint(strings.TrimSpace(from), 10, 63)
	last, err2 := strconv.ParseUint(strings.TrimSpace(to), 10, 63)
	if err1 != nil || err2 != nil || last < first {
		t.Fatalf("-seeds=%s: want one seed or a range, such as 1-100000", *seeds)
	}
	if first == last {
		if s := simulate(t, first, true); s.failure != "" {
			t.Fatal(s.report())
		} else {
			t.Log(s.report())
		}
		return
	}
	defer debug.SetGCPercent(debug.SetGCPercent(800)) // the heap is tiny

	var (
		next    atomic.Uint64
		workers sync.WaitGroup
		mu      sync.Mutex
		failed  *sim // with the lowest seed
		total   tally
	)
	next.Store(first)
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for seed := next.Add(1) - 1; seed <= last; seed = next.Add(1) - 1 {
				s := simulate(t, seed, false)
				mu.Lock()
				total.add(s.tally)
				if s.failure != "" && (failed == nil || seed < failed.seed) {
					failed = s
					next.Store(last + 1)
				}
				mu.Unlock()
			}
		})
	}
	workers.Wait()
	if failed != nil {
		again := simulate(t, failed.seed, true)
		if again.failure != failed.failure {
			t.Fatalf("seed %d failed: %s\nThe replay took another course:\n%s", failed.seed, failed.failure, again.report())
		}
		t.Fatal(again.report())
	}
	t.Logf("%d seeds: %+v", last-first+1, total)
}

func TestSeedReplaysExactly(t *testing.T) {
	for seed := range uint64(15) {
		if a, b := simulate(t, seed, true).report(), simulate(t, seed, true).report(); a != b {
			t.Fatalf("seed %d took two courses:\n%s\n%s", seed, a, b)
		}
	}
}

// A tally shows that the seeds did something.
type tally struct{ events, faults, terms int }

func (t *tally) add(u tally) {
	*t = tally{t.events + u.events, t.faults + u.faults, t.terms + u.terms}
}

func simulate(t *testing.T, seed uint64, withHistory bool) (s *sim) {
	s = newSim(seed, withHistory)
	// Fake time stands still while a goroutine spins or waits for a mutex.
	watchdog := time.AfterFunc(time.Minute, func() {
		debug.SetTraceback("all")
		panic(fmt.Sprintf("seed %d failed: a goroutine spins or is deadlocked", seed))
	})
	defer watchdog.Stop()
	defer func() {
		if leak := recover(); leak != nil {
			s.failf("%v", leak)
		}
	}()
	synctest.Test(t, func(*testing.T) { s.run() })
	return s
}

func (s *sim) report() string {
	if s.failure == "" {
		return fmt.Sprintf("seed %d passed\n%s", s.seed, s.history)
	}
	return fmt.Sprintf("\n%s\nseed %d failed: %s\nreplay: go test ./leader -run TestSimulation -seeds %[2]d", s.history, s.seed, s.failure)
}
