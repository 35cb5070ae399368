package main

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/internal/witness"
)

func TestMain(m *testing.M) { testenv.Main(m, main) }

func TestShowsThreeLeadersInTurn(t *testing.T) {
	for name, args := range map[string]func(*testing.T) []string{
		"embedded": func(*testing.T) []string { return nil },
		"Redis":    func(t *testing.T) []string { return []string{"-redis", testenv.StartRedis(t).URL()} },
		"ZooKeeper": func(t *testing.T) []string {
			return []string{"-store", testenv.StartZooKeeper(t, "forceSync=no").URL()}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := testenv.StartMain(t, args(t)...)
			testenv.Must(t, p.Wait())
			// The followers may lead in either order, since one that is slow to take up its term is passed over.
			story := regexp.MustCompile(`(?s)a leads with token \d+.*(b|c) leads with.*Killing (b|c).*(b|c) leads with.*Never two`)
			if ids := story.FindStringSubmatch(p.Output()); ids == nil || ids[2] != ids[1] || ids[3] == ids[1] {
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
