//go:build unix

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/testenv"
)

// A journal is a file to which commands append lines, so it shows the order of their deeds.
type journal struct {
	testing.TB
	path string
}

func newJournal(tb testing.TB) journal { return journal{tb, filepath.Join(tb.TempDir(), "journal")} }

func (j journal) lines() []string {
	text, _ := os.ReadFile(j.path) // It is missing until the first line.
	return strings.Fields(string(text))
}

// await waits until the journal has this many different lines.
func (j journal) await(different int) {
	j.Helper()
	testenv.Eventually(j, fmt.Sprint(different, " different lines"), func() bool {
		return len(slices.Compact(slices.Sorted(slices.Values(j.lines())))) >= different
	})
}

// onVacantJob is onRedis with a vacant election for wrap.
func onVacantJob(t *testing.T) (operator, *testenv.Redis) {
	o, server := onRedis(t)
	o.vacate("job")
	return o, server
}

// wrap runs a shell script under tenure run, with the journal's path in $0.
func (o operator) wrap(id string, j journal, script string, flags ...string) *testenv.Process {
	return o.start(slices.Concat([]string{"run", "job", "--id", id}, flags, []string{"--", "sh", "-c", script, j.path})...)
}

// noteKeeper begins a script, for journal.keeper.
const noteKeeper = `echo $PPID >>"$0.keepers"; `

// keeper returns the process ID of the first keeper.
func (j journal) keeper() int {
	j.Helper()
	pid, err := strconv.Atoi(journal{j, j.path + ".keepers"}.lines()[0])
	testenv.Must(j, err)
	return pid
}

// stubborn has a grandchild that ignores SIGTERM and writes its token for a minute or more.
const stubborn = noteKeeper + `trap '' TERM; (for i in $(seq 6000); do echo $TENURE_TOKEN >>"$0"; sleep 0.01; done) & wait`

func TestTwoCopiesNeverRun(t *testing.T) {
	t.Parallel()
	type victim struct {
		*testenv.Process
		keeper int
		link   *testenv.Link
	}
	for name, c := range map[string]struct {
		fault func(o operator, v victim)
		code  int
	}{
		"wrapper killed": {func(_ operator, v victim) { v.Signal(syscall.SIGKILL) }, -1},
		"wrapper paused": {func(_ operator, v victim) { v.Pause() }, exitTermEnded},
		"store cut off":  {func(_ operator, v victim) { v.link.Blackhole() }, exitTermEnded},
		"transferred":    {func(o operator, _ victim) { o.succeeds("transfer", "job") }, exitTermEnded},
		"keeper killed":  {func(o operator, v victim) { testenv.Must(o, syscall.Kill(v.keeper, syscall.SIGKILL)) }, exitOwnFailure},
		"keeper paused": {func(o operator, v victim) {
			testenv.Must(o, syscall.Kill(v.keeper, syscall.SIGSTOP))
			v.link.Blackhole()
		}, exitTermEnded},
	} {
		t.Run(name, func(t *testing.T) {
			o, server := onVacantJob(t)
			j, link := newJournal(t), testenv.NewLink(t, server.Addr)
			first := operator{t, "redis://" + link.Addr}.wrap("a", j, stubborn, "--ttl", ttl.String(), "--drain", "300ms")
			j.await(1)
			o.wrap("b", j, stubborn, "--ttl", ttl.String())
			o.awaitLine("job", 1)

			c.fault(o, victim{first, j.keeper(), link})
			j.await(2)
			written := len(j.lines())
			testenv.Eventually(t, "the second copy to go on", func() bool { return len(j.lines()) > written+20 })
			if lines := j.lines(); !slices.IsSorted(lines) {
				t.Fatalf("the copies took turns: %q", slices.Compact(lines))
			}
			first.Resume()
			if code := o.exitCode(first); code != c.code {
				t.Fatalf("the wrapper exited with %d, want %d", code, c.code)
			}
			if strings.Contains(first.Output(), "_leader)") {
				t.Fatalf("the wrapper does not name what ended its term:\n%s", first.Output())
			}
		})
	}
}

func TestCommandHasTheStreamsAndArgumentsAndLeavesNothingBehind(t *testing.T) {
	o, _ := onVacantJob(t)
	var stdout, stderr strings.Builder
	// The sleep keeps the output open, so the program cannot be seen to end unless it is killed.
	cmd := o.command("run", "job", "--", "sh", "-c", `sleep 600 & cat; echo "$0" "$1" >&2; ! { true >&4; } 2>/dev/null`, "$HOME; *", "--json")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader("input"), &stdout, &stderr
	code := o.exitCode(testenv.Start(t, cmd))
	if code != 0 || stdout.String() != "input" || stderr.String() != "$HOME; * --json\n" {
		t.Fatalf("exit code %d, output %q, errors %q", code, &stdout, &stderr)
	}
	if s := o.status("job"); s.State != "vacant" || len(decode[[]pastTerm](o, "history", "job")) != 1 {
		t.Fatalf("afterwards the election is %+v", s)
	}
}

func TestSignalsPassThrough(t *testing.T) {
	o, _ := onVacantJob(t)
	j := newJournal(t)
	running := o.wrap("a", j, `for s in HUP USR1; do trap "echo $s >>'$0'" $s; done; trap 'sleep 1; exit 3' TERM
		echo ready >>"$0"; for i in $(seq 6000); do sleep 0.01; done`, "--drain", "100ms")
	j.await(1)
	waiting := o.wrap("b", j, `echo second >>"$0"; exec sleep 600`)
	interrupted := o.wrap("c", j, `echo third >>"$0"`)
	o.awaitLine("job", 2)

	waiting.Signal(syscall.SIGUSR1)
	interrupted.Signal(syscall.SIGTERM)
	if code := o.exitCode(interrupted); code != 143 || len(o.status("job").Candidates) != 1 {
		t.Fatalf("a waiting wrapper exited with %d, and left %+v", code, o.status("job"))
	}
	running.Signal(syscall.SIGHUP)
	j.await(2)
	running.Signal(syscall.SIGUSR1)
	j.await(3)
	running.Signal(syscall.SIGTERM)
	if code := o.exitCode(running); code != 3 {
		t.Fatalf("the command's exit code has become %d", code)
	}
	j.await(4)
	waiting.Signal(syscall.SIGTERM)
	if code, lines := o.exitCode(waiting), j.lines(); code != 143 || !slices.Equal(lines, []string{"ready", "HUP", "USR1", "second"}) {
		t.Fatalf("exit code %d, journal %q", code, lines)
	}
}

func TestRunRefusesBadInputAtOnce(t *testing.T) {
	t.Parallel()
	o := operator{t, "redis://" + testenv.FreeAddr(t)}
	for _, c := range []struct {
		code  int
		cause string
		args  []string
	}{
		{exitNotFound, "not found", []string{"job", "--", "no-such-program"}},
		{exitCannotExecute, "permission denied", []string{"job", "--", "./main.go"}},
		{exitOwnFailure, "then --, then a command", []string{"job", "true"}},
		{exitOwnFailure, "missing unit", []string{"job", "--ttl", "5", "--", "true"}},
		{exitOwnFailure, "out of range", []string{"job", "--ttl", "1ms", "--", "true"}},
		{exitOwnFailure, "add --cron", []string{"job", "--catch-up", "3", "--", "true"}},
		{exitOwnFailure, "spec", []string{"job", "--cron", "", "--", "true"}},
		{exitOwnFailure, "Mars/Olympus", []string{"job", "--cron", "CRON_TZ=Mars/Olympus * * * * *", "--", "true"}},
	} {
		if r := o.fails(c.cause, append([]string{"run"}, c.args...)...); r.code != c.code {
			t.Errorf("run %q: %+v, want code %d", c.args, r, c.code)
		}
	}
}

func TestCronRunsEachTickOnOneHost(t *testing.T) {
	o, _ := onVacantJob(t)
	j := newJournal(t)
	// The command shields itself from the signal, as one must that is not to be cut off.
	start := func(id string) *testenv.Process {
		return o.wrap(id, j, `trap '' TERM; sleep 0.3; echo $TENURE_TICK >>"$0"`, "--cron", "@every 1s")
	}
	hosts := map[string]*testenv.Process{"a": start("a"), "b": start("b"), "c": start("c")}
	for round := 1; round <= 4; round++ {
		j.await(round)
		id := o.awaitLine("job", 2)
		hosts[id].Terminate()
		hosts[id] = start(id)
	}
	j.await(len(j.lines()) + 2)
	var previous time.Time
	for i, line := range j.lines() {
		tick, err := time.Parse(time.RFC3339, line)
		if err != nil || i > 0 && tick.Sub(previous) != time.Second {
			t.Fatalf("the ticks are %q", j.lines())
		}
		previous = tick
	}
}

func TestCronLeavesACutOffTickToTheNextHostAndGoesOnAfterAFailure(t *testing.T) {
	o, _ := onVacantJob(t)
	j := newJournal(t)
	first := o.wrap("a", j, `echo $TENURE_TICK >>"$0"; exec sleep 600`, "--cron", "@every 1s")
	j.await(1)
	second := o.wrap("b", j, `echo $TENURE_TICK >>"$0"; exit 9`, "--cron", "@every 1s")
	o.awaitLine("job", 1)
	first.Terminate()
	j.await(3)
	if lines := j.lines(); lines[0] != lines[1] || lines[1] == lines[2] {
		t.Fatalf("the ticks are %q", lines)
	}
	o.prints(second, "exited with code 9")
}

func TestCronLeavesTheTickToTheNextHostWhenTheKeeperDies(t *testing.T) {
	o, _ := onVacantJob(t)
	j := newJournal(t)
	first := o.wrap("a", j, noteKeeper+`echo $TENURE_TICK >>"$0"; exec sleep 600`, "--cron", "@every 1s")
	j.await(1)
	o.wrap("b", j, `echo $TENURE_TICK >>"$0"`, "--cron", "@every 1s")
	o.awaitLine("job", 1)
	testenv.Must(t, syscall.Kill(j.keeper(), syscall.SIGKILL))
	j.await(2)
	if lines := j.lines(); lines[0] != lines[1] {
		t.Fatalf("the ticks are %q", lines)
	}
	if code := o.exitCode(first); code != exitOwnFailure {
		t.Fatalf("the wrapper exited with %d", code)
	}
}

func TestCronGoesOnAfterAnUpgradeRemovesTheProgram(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux can start a program whose file is gone")
	}
	o, _ := onVacantJob(t)
	j := newJournal(t)
	cmd := o.command("run", "job", "--cron", "@every 1s", "--", "sh", "-c", `echo $TENURE_TICK >>"$0"`, j.path)
	cmd.Path = filepath.Join(t.TempDir(), "tenure")
	testenv.Must(t, os.Link(program, cmd.Path))
	testenv.Start(t, cmd)
	testenv.Must(t, os.Remove(cmd.Path))
	j.await(2)
}
