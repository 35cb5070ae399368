package released

import (
	"context"
	"fmt"
	"log/slog"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/fx"

	leaderfx "github.com/tenure/tenure/fxmodule"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
)

// shareTheDefaultName runs three builds of one fx program that does not name its
// election. The test binary plays a different program that does not either.
func shareTheDefaultName(t *testing.T, b binaries) {
	server := testenv.StartRedis(t)
	start := func(binary, id string) *testenv.Process {
		return testenv.Start(t, exec.Command(binary, server.Addr, id))
	}
	sees := func(p *testenv.Process, id string) {
		t.Helper()
		testenv.Eventually(t, "a node to see "+id+" lead", func() bool { return strings.Contains(p.Output(), fmt.Sprintf("sees %q", id)) })
	}

	// A rolling update, a rollback, and an update to a new build.
	last := start(b.released, "0")
	sees(last, "0")
	for i, binary := range []string{b.current, b.released, b.fromFile, b.current} {
		next := start(binary, fmt.Sprint(i+1))
		sees(next, fmt.Sprint(i))
		last.Signal(syscall.SIGTERM)
		_ = last.Wait() // if its release timed out, its short lease runs out instead
		sees(next, fmt.Sprint(i+1))
		last = next
	}

	var e *leader.Elector
	var logged testenv.Buffer
	other := fx.New(fx.NopLogger, fx.Provide(leaderfx.Module), fx.Populate(&e),
		fx.Supply(server.Client(), leaderfx.Config{TTL: time.Second}, slog.New(slog.NewTextHandler(&logged, nil))))
	testenv.Must(t, other.Start(t.Context()))
	defer other.Stop(context.Background())
	testenv.Eventually(t, "the second program to ask for a name", func() bool { return strings.Contains(logged.String(), "Config.Name") })
	for end := time.Now().Add(4 * time.Second); time.Now().Before(end); time.Sleep(10 * time.Millisecond) {
		if s := e.Status(); s.Leader != (leader.Info{}) || s.Err == nil {
			t.Fatalf("the second program reports %+v", s)
		}
	}
	election, err := e.Store().(leader.Inspector).Inspect(t.Context(), "master")
	if err != nil || slices.ContainsFunc(election.Line, func(c leader.Candidate) bool { return c.ID == e.ID() }) {
		t.Fatalf("the second program stands: %+v, %v", election.Line, err)
	}
	last.Kill()
	testenv.Leads(t, e)
}
