package schedule_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/openstore"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/schedule"
)

const (
	storeVariable = "SCHEDULE_TEST_STORE"
	idVariable    = "SCHEDULE_TEST_ID"
)

// stores start a server each, and return its URL.
var stores = map[string]func(testing.TB) string{
	"Redis":      func(tb testing.TB) string { return testenv.StartRedis(tb).URL() },
	"ZooKeeper":  func(tb testing.TB) string { return testenv.StartZooKeeper(tb, "forceSync=no").URL() },
	"PostgreSQL": func(tb testing.TB) string { return testenv.StartPostgres(tb).URL() },
	"Kubernetes": func(tb testing.TB) string { return testenv.StartKubernetes(tb).Namespace(tb).URL() },
}

func TestMain(m *testing.M) {
	if url := os.Getenv(storeVariable); url != "" {
		if err := replica(url, os.Getenv(idVariable)); err != nil {
			log.Fatal(err)
		}
		return
	}
	m.Run()
}

// replica runs a job every second until SIGTERM, and prints each step as an event.
// CatchUp(0) lets no missed tick pass for one that ran.
func replica(url, id string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	store, err := openstore.Open(url, "")
	if err != nil {
		return err
	}
	defer store.Close()
	e, err := leader.New(store, "jobs", leader.WithID(id), leader.WithTTL(6*time.Second), leader.WithDrainTimeout(testenv.Patience))
	if err != nil {
		return err
	}
	s := schedule.New(e)
	err = s.Add("job", "@every 1s", func(ctx context.Context, tick time.Time) error {
		token, _ := leader.Token(ctx)
		fmt.Println("began", id, tick.Unix(), token)
		time.Sleep(300 * time.Millisecond)
		fmt.Println("ended", id, tick.Unix(), token)
		return nil
	}, schedule.CatchUp(0))
	if err := errors.Join(err, e.Start()); err != nil {
		return err
	}
	go e.WhileLeader(context.Background(), func(ctx context.Context) error { //nolint:errcheck // it only makes each drain take 2 s
		<-ctx.Done()
		time.Sleep(2 * time.Second)
		return nil
	})
	go s.Run(context.Background()) //nolint:errcheck // it returns nil once the elector has stopped
	if _, err := e.WaitForLeader(ctx); err != nil {
		return err
	}
	fmt.Println("joined", id, 0, 0)
	<-ctx.Done()
	return e.Stop(context.Background())
}

type event struct {
	what        string
	replica     int
	tick, token int64
}

// A fleet is replicas that append their events to one file.
type fleet struct {
	t        *testing.T
	url      string
	output   *os.File
	replicas []*testenv.Process
}

func (f *fleet) start() {
	cmd := testenv.Self(storeVariable+"="+f.url, fmt.Sprint(idVariable, "=", len(f.replicas)))
	cmd.Stdout = f.output
	f.replicas = append(f.replicas, testenv.Start(f.t, cmd))
}

func (f *fleet) events(what ...string) (events []event) {
	text, err := os.ReadFile(f.output.Name())
	testenv.Must(f.t, err)
	for line := range strings.Lines(string(text)) {
		var e event
		if _, err := fmt.Sscanln(line, &e.what, &e.replica, &e.tick, &e.token); err == nil && strings.HasSuffix(line, "\n") && slices.Contains(what, e.what) {
			events = append(events, e)
		}
	}
	return events
}

// awaitRun waits until all replicas have joined, and the job is running under a token
// above the given one, on a recent tick.
func (f *fleet) awaitRun(above int64) (run event) {
	testenv.Eventually(f.t, "the replicas to join", func() bool { return len(f.events("joined")) == len(f.replicas) })
	testenv.Eventually(f.t, "the job to run in a new term", func() bool {
		if all := f.events("began", "ended"); len(all) > 0 {
			run = all[len(all)-1]
		}
		return run.what == "began" && run.token > above && time.Now().Unix()-run.tick <= 2
	})
	return run
}

// wantEveryTick checks that the ticks ran in order, one at a time, with none left out
// and with at most the given number of repeats.
func (f *fleet) wantEveryTick(maxRepeats int) {
	all := f.events("began", "ended")
	repeats := 0
	for i, e := range all[1:] {
		before := all[i]
		switch {
		case e.what == "ended" && before == event{"began", e.replica, e.tick, e.token}:
		case e.what == "began" && before.what == "ended" && e.tick == before.tick+1 && e.token >= before.token:
		case e.what == "began" && e.tick == before.tick && e.token > before.token && repeats < maxRepeats:
			repeats++
		default:
			f.t.Fatalf("%+v follows %+v", e, before)
		}
	}
	f.t.Logf("%d ticks on %d replicas in turn: none lost, %d repeated", all[len(all)-1].tick-all[0].tick+1, len(f.replicas), repeats)
}

// restartAndKill keeps three replicas running on each store, and ends the leader
// again and again: first with SIGTERM, and then with SIGKILL in the middle of a job.
func restartAndKill(t *testing.T, restarts, kills int) {
	for name, start := range stores {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			output, err := os.OpenFile(filepath.Join(t.TempDir(), "events"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
			testenv.Must(t, err)
			testenv.CloseLater(t, output)
			f := &fleet{t: t, url: start(t), output: output}
			for range 3 {
				f.start()
			}
			run := f.awaitRun(0)
			replace := func(times int, end func(*testenv.Process)) {
				for range times {
					end(f.replicas[run.replica])
					f.start()
					run = f.awaitRun(run.token)
				}
			}
			replace(restarts, (*testenv.Process).Terminate)
			f.wantEveryTick(0)
			replace(kills, (*testenv.Process).Kill)
			f.wantEveryTick(kills)
		})
	}
}

func TestProcessesRunEveryTickOnEachStore(t *testing.T) { restartAndKill(t, 2, 1) }
