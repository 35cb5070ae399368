//go:build unix

package main

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/shard"
)

func TestEveryCommandWorksOnEachStore(t *testing.T) {
	t.Parallel()
	for name, start := range servers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			checkEveryCommand(operator{t, start(t)})
		})
	}
}

func checkEveryCommand(o operator) {
	if empty := o.succeeds("list", "--json"); empty != "[]\n" {
		o.Fatalf("an empty store lists %q", empty)
	}
	for _, command := range []string{"status", "watch", "history", "transfer"} {
		o.fails(`no election "billing"`, command, "billing")
	}

	crashed, err := hold(o.open(), "crashed", "gone", time.Second)
	testenv.Must(o, err)
	crashed.Close()
	// This one waits out the TTL of a new election, while the others go ahead.
	job := o.start("run", "job", "--ttl", ttl.String(), "--", "sh", "-c", `echo "token $TENURE_TOKEN"; exit 7`)
	o.vacate("cron")
	cron := o.start("run", "cron", "--cron", "@every 1s", "--", "sh", "-c", `echo "tick $TENURE_TICK"`)
	testenv.Must(o, o.nodes("vacated", "v")[0].Stop(o.Context()))
	nodes := o.nodes("billing", "a", "b", "c")
	testenv.Eventually(o, "two ticks", func() bool { return strings.Count(cron.Output(), "tick 2") >= 2 })
	cron.Terminate()
	checkReading(o, nodes[0])
	checkSteering(o, nodes)

	if code := o.exitCode(job); code != 7 {
		o.Fatalf("run exited with %d: %s", code, job.Output())
	}
	o.shows(job.Output(), fmt.Sprint("token ", decode[[]pastTerm](o, "history", "job")[0].Token))

	testenv.Eventually(o, "the crashed leader's lease to run out", func() bool { return o.status("crashed").State == "expired" })

	var story []string
	for _, term := range decode[[]pastTerm](o, "history", "billing") {
		story = append(story, fmt.Sprint(term.PreviousEnded, ">", term.Leader, " ", term.GapSeconds != nil))
	}
	if want := []string{">a false", "transferred>c true", "transferred>a true", "cordoned>b true"}; !slices.Equal(story, want) {
		o.Fatalf("the history is %q, want %q", story, want)
	}
	o.shows(o.succeeds("history", "billing"), "TOKEN LEADER START PREVIOUS ENDED GAP", "cordoned")
}

func checkReading(o operator, head *leader.Elector) {
	token := testenv.Leads(o, head)
	o.shows(o.succeeds("list"), fmt.Sprintf("billing a http://127.0.0.1:81 %d led", token), "vacated - - - vacant")
	o.shows(o.succeeds("list", "--json"),
		fmt.Sprintf(`{"election":"billing","leader":{"id":"a","address":"http://127.0.0.1:81","token":%d}`, token),
		`{"election":"vacated","leader":null`)
	o.shows(o.succeeds("status", " billing "), "Leader: a", "1 b http://127.0.0.1:82 -1 2 c")
	o.shows(o.succeeds("status", "billing", "--json"), `"candidates":[{"id":"b"`)
}

func checkSteering(o operator, nodes []*leader.Elector) {
	a, b, c := nodes[0], nodes[1], nodes[2]
	watch := o.start("watch", "billing")
	o.prints(watch, "a leads with token")
	o.fails(`no candidate in line has the ID "nobody"`, "transfer", "billing", "nobody")
	o.fails("has no leader", "transfer", "vacated")
	o.shows(o.succeeds("transfer", "billing", "a"), "a already leads")
	o.shows(o.succeeds("transfer", "billing", "c"), "c now leads")
	o.prints(watch, fmt.Sprint("c leads with token ", testenv.Leads(o, c)))
	o.awaitLine("billing", 2)
	o.shows(o.succeeds("transfer", "billing"), "a now leads")
	o.awaitLine("billing", 2)

	o.fails(`has the ID "nobody"`, "cordon", "nobody")
	o.fails(`has the ID "nobody"`, "uncordon", "nobody")
	o.succeeds("cordon", "a")
	if a.IsLeader() || !a.Status().Paused {
		o.Fatalf("after cordon returned, a is %+v", a.Status())
	}
	o.prints(watch, fmt.Sprint("b leads with token ", testenv.Leads(o, b)))
	watch.Terminate()
	o.succeeds("cordon", "a")
	if s := o.status("billing"); len(s.Candidates) != 1 || !slices.Equal(s.Cordoned, []string{"a"}) {
		o.Fatalf("with a cordoned, the status is %+v", s)
	}
	o.succeeds("uncordon", "a")
	if s := o.status("billing"); len(s.Candidates) != 2 || len(s.Cordoned) != 0 {
		o.Fatalf("after uncordon returned, the status is %+v", s)
	}
}

func TestGroupIsOneRowAndACordonMovesItsShards(t *testing.T) {
	o, _ := onRedis(t)
	for _, id := range []string{"a", "b"} {
		g, err := shard.New(o.open(), "tenants", 16, leader.WithID(id), leader.WithTTL(ttl), leader.WithLogger(slog.New(slog.DiscardHandler)))
		testenv.Must(t, err)
		testenv.Must(t, g.Start())
		t.Cleanup(func() { _ = g.Stop(context.Background()) })
	}
	awaitSpread := func(want map[string]int) {
		t.Helper()
		testenv.Eventually(t, fmt.Sprint("the spread ", want), func() bool {
			all := decode[[]scriptStatus](o, "list")
			return len(all) == 1 && all[0].Shards != nil && maps.Equal(all[0].Shards.Owners, want)
		})
	}
	awaitSpread(map[string]int{"a": 8, "b": 8})
	o.shows(o.succeeds("list"), "tenants - - - group (16 shards on 2 nodes, 0 without an owner)")
	o.shows(o.succeeds("status", "tenants"), "NODE ADDRESS SHARDS a - 8 b - 8")
	o.fails("is a group", "transfer", "tenants")
	o.fails("is a group", "history", "tenants")

	watch := o.start("watch", "tenants")
	o.prints(watch, "on 2 nodes")
	o.succeeds("cordon", "a")
	if owned := o.status("tenants").Shards.Owners["a"]; owned != 0 {
		t.Fatalf("after cordon returned, a owns %d shards", owned)
	}
	awaitSpread(map[string]int{"b": 16})
	o.prints(watch, "on 1 nodes, 0 without an owner")
	o.fails(`last candidate of "tenants"`, "cordon", "b")
	o.succeeds("uncordon", "a")
	awaitSpread(map[string]int{"a": 8, "b": 8})
}

func TestReleasedNodesAreUnharmed(t *testing.T) {
	t.Parallel()
	released := testenv.BuildReleased(t, "testdata/node")
	for name, url := range map[string]string{"redis": testenv.StartRedis(t).URL(), "zookeeper": testenv.StartZooKeeper(t, "forceSync=no").URL()} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o := operator{t, url}
			o.vacate("billing")
			old := testenv.Start(t, exec.Command(released, url, "old"))
			o.awaitLine("billing", 0)
			current := o.node("billing", "new")
			o.awaitLine("billing", 1)
			token := o.status("billing").Leader.Token

			o.prints(o.start("watch", "billing"), "old leads")
			o.shows(o.succeeds("list"), "billing old")
			o.succeeds("history", "billing")
			o.fails("ignores transfer requests", "transfer", "billing", "--wait", "3s")
			o.fails("ignores cordons; the cordon is lifted", "cordon", "old", "--wait", "3s")
			o.succeeds("cordon", "new")
			o.succeeds("uncordon", "new")
			if s := o.status("billing"); s.Leader.Token != token || len(s.Cordoned) != 0 {
				t.Fatalf("the released leader's term %d has become %+v", token, s)
			}

			second := testenv.Start(t, exec.Command(released, url, "second"))
			o.awaitLine("billing", 2)
			old.Terminate()
			testenv.Leads(t, current)
			o.shows(o.succeeds("transfer", "billing", "second"), "second now leads")
			o.prints(second, "role=leader")

			testenv.Must(t, current.Stop(t.Context()))
			run := o.start("run", "billing", "--", "true")
			o.awaitLine("billing", 1)
			second.Terminate()
			testenv.Must(t, run.Wait())
			if log := old.Output() + second.Output(); strings.Contains(log, "WARN") || strings.Contains(log, "ERROR") {
				t.Fatalf("the released nodes complained:\n%s", log)
			}
		})
	}
}

func TestStatusShowsTheLeaderUnderARoleForOneLease(t *testing.T) {
	t.Parallel()
	const verbs = "verbs: [get, list, watch, create, update, delete]"
	o := operator{t, testenv.StartKubernetes(t).Namespace(t, verbs, "resourceNames: [billing]\n    "+verbs).URL()}
	testenv.Leads(t, o.node("billing", "a", leader.WithTTL(ttl)))
	o.shows(o.try("status", "billing").stdout, "Leader: a", "The candidates are unknown")
	o.fails("list", "transfer", "billing")
}
