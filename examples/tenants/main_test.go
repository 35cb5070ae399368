package main

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/tenure/tenure/examples/internal/demo"
	"github.com/tenure/tenure/internal/testenv"
)

func TestMain(m *testing.M) {
	if id, _ := demo.AsReplica(); id != "" {
		main()
		return
	}
	testenv.Main(m, main)
}

func TestScalingAndARollingRestartLoseNoRequest(t *testing.T) {
	for name, url := range map[string]func(*testing.T) string{
		"Redis":      func(t *testing.T) string { return testenv.StartRedis(t).URL() },
		"PostgreSQL": func(t *testing.T) string { return testenv.StartPostgres(t).URL() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			wantWholeRun(t, testenv.StartMain(t, "-store", url(t)))
		})
	}
}

func TestNeedsOnlyGo(t *testing.T) {
	testenv.Long(t)
	t.Parallel()
	// With the race detector, the embedded Redis would be too slow for its scripts.
	wantWholeRun(t, testenv.Start(t, exec.Command(testenv.Build(t, "."))))
}

func wantWholeRun(t *testing.T, p *testenv.Process) {
	steps := "(?s)"
	for _, step := range []string{
		"c  10 shards", "e   6 shards", "e  10 shards", "h  10 shards", `\d\d orders were taken, and none failed`,
		"h  15 shards", "None was taken twice",
	} {
		steps += ".*" + step
		testenv.Eventually(t, step, func() bool { return regexp.MustCompile(steps).MatchString(p.Output()) })
	}
	testenv.Must(t, p.Wait())
}

func TestFailsOnTwoOwners(t *testing.T) {
	t.Parallel()
	f := &fleet{url: testenv.StartRedis(t).URL(), patience: testenv.Patience, orders: newLedger()}
	defer f.stopAll()
	testenv.Must(t, f.start("a"))
	stopOrders := f.sendOrders()
	defer stopOrders()

	// On a server of its own, the second replica also owns every shard.
	f.url = testenv.StartRedis(t).URL()
	if err := f.change("+b"); err == nil || !strings.Contains(err.Error(), "two leaders") {
		t.Fatalf("the overlap gave %v", err)
	}
}

func TestNoticesAnOrderThatWasTakenTwice(t *testing.T) {
	l := newLedger()
	l.noteTaken("7")
	testenv.Must(t, l.check())
	l.noteTaken("7")
	if l.check() == nil {
		t.Fatal("it went unnoticed")
	}
}

func TestNamesWhatIsWrongWithTheURL(t *testing.T) {
	if p := testenv.StartMain(t, "-store", "127.0.0.1:1"); p.Wait() == nil || !strings.Contains(p.Output(), "scheme") {
		t.Fatal("it went unnoticed")
	}
}
