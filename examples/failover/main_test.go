package main

import (
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/internal/witness"
)

const mainVariable = "FAILOVER_TEST_MAIN"

func TestMain(m *testing.M) {
	if os.Getenv(mainVariable) != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

func example(t *testing.T, args ...string) *testenv.Process {
	cmd := testenv.Self(mainVariable + "=1")
	cmd.Args = append(cmd.Args, args...)
	return testenv.Start(t, cmd)
}

func TestShowsThreeLeadersInTurn(t *testing.T) {
	for name, args := range map[string]func(*testing.T) []string{
		"embedded": func(*testing.T) []string { return nil },
		"Redis":    func(t *testing.T) []string { return []string{"-redis", testenv.StartRedis(t).URL()} },
		"ZooKeeper": func(t *testing.T) []string {
			return []string{"-store", "zk://" + testenv.StartZooKeeper(t).Addr + "/demo"}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := example(t, args(t)...)
			testenv.Must(t, p.Wait())
			if !regexp.MustCompile(`(?s)a leads with token \d+.*b leads with.*Killing b.*c leads with.*Never two`).MatchString(p.Output()) {
				t.Fatal("unexpected output")
			}
		})
	}
}

func TestFailsOnTwoLeaders(t *testing.T) {
	var seen witness.Witness
	start := time.Now()
	for i, node := range []string{"a", "b", "a"} {
		at := start.Add(time.Duration(i) * time.Millisecond)
		seen.Saw(node, int64(node[0]), at, at)
	}
	if _, err := nextTerm(&seen, witness.Term{}); err == nil || !strings.Contains(err.Error(), "two leaders: a led") {
		t.Fatalf("the overlap gave %v", err)
	}
}
