package storetest_test

import (
	"bytes"
	"context"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/leaks"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/memstore"
	"github.com/tenure/tenure/leader/storetest"
)

func TestMain(m *testing.M) { leaks.Main(m) }

// faults maps each way of breaking a store to a case that must notice it.
var faults = map[string]string{
	"swap ignores the version":      "SwapNeedsTheCurrentVersion",
	"versions count from one":       "VersionsNeverRepeat",
	"a lost record is free":         "LostRecordIsNotFree",
	"placeholders forget":           "PlaceholderIsRaised",
	"release ignores the token":     "ReleaseEndsOneExactTerm",
	"release ignores the successor": "ReleaseHonoursTheChosenSuccessor",
	"priority is ignored":           "ReleaseFollowsTheLine",
	"nobody leaves the line":        "DepartedCandidatesLeaveTheLine",
	"tokens are rounded":            "SwapNeedsTheCurrentVersion",
	"names are cut at the slash":    "TextStaysText",
	"rollbacks go unnoticed":        "RecordWithAnOldTokenIsLost",
	"the age is too high":           "AgeCountsFromTheLastChange",
	"values ignore the version":     "ValueNeedsTheCurrentVersion",
	"values are trimmed":            "ValuesStayText",
}

const faultVariable = "STORETEST_FAULT"

// TestStore runs the suite on a store that is sound unless faultVariable is set.
func TestStore(t *testing.T) {
	storetest.Run(t, func(*testing.T) storetest.Backend {
		store := memstore.New()
		return storetest.Backend{
			Open: func() (leader.Store, error) { return brokenStore{store, os.Getenv(faultVariable)}, nil },
			Lose: func(string) error { store.Flush(); return nil },
		}
	})
}

func TestSuiteFailsOnABrokenStore(t *testing.T) {
	for fault, witness := range faults {
		cmd := testenv.Self(faultVariable + "=" + fault)
		cmd.Args = append(cmd.Args, "-test.run=^TestStore$/"+witness)
		if out, err := cmd.CombinedOutput(); err == nil || !strings.Contains(string(out), "--- FAIL: TestStore/"+witness) {
			t.Errorf("%s passed although %s:\n%s", witness, fault, out)
		}
	}
}

type brokenStore struct {
	*memstore.Store
	fault string
}

func (brokenStore) Close() error { return nil }

func (b brokenStore) Join(name string, c leader.Candidate, l leader.Listener) (leader.Session, error) {
	switch b.fault {
	case "priority is ignored":
		c.Priority = 0
	case "names are cut at the slash":
		name, _, _ = strings.Cut(name, "/")
	}
	s, err := b.Store.Join(name, c, l)
	return brokenSession{s, b.fault}, err
}

func (b brokenStore) SwapValue(ctx context.Context, key, version string, data []byte, keep time.Duration) (leader.Value, error) {
	switch b.fault {
	case "values ignore the version":
		old, _ := b.Value(ctx, key)
		version = old.Version
	case "values are trimmed":
		data = bytes.TrimSpace(data)
	}
	return b.Store.SwapValue(ctx, key, version, data, keep)
}

type brokenSession struct {
	leader.Session
	fault string
}

func (b brokenSession) Read(ctx context.Context, r leader.Request) (leader.Snapshot, error) {
	switch b.fault {
	case "nobody leaves the line":
		r.Standing = true
	case "placeholders forget":
		r.TTL = time.Second
	}
	s, err := b.Session.Read(ctx, r)
	if b.fault == "a lost record is free" && s.State == leader.Lost {
		s.State = leader.Free
	}
	if b.fault == "the age is too high" {
		s.Age += time.Hour
	}
	if b.fault == "versions count from one" && s.State != leader.Held {
		s.Version = "first"
	}
	return s, err
}

func (b brokenSession) Swap(ctx context.Context, r leader.Request, version string, token int64) (leader.Snapshot, error) {
	if b.fault == "swap ignores the version" || version == "first" {
		s, _ := b.Session.Read(ctx, r)
		version = s.Version
	}
	switch b.fault {
	case "tokens are rounded":
		token -= token % 100
	case "rollbacks go unnoticed":
		r.Token = 0
	}
	return b.Session.Swap(ctx, r, version, token)
}

func (b brokenSession) Release(ctx context.Context, r leader.Request, h leader.Handover) (leader.Snapshot, error) {
	switch b.fault {
	case "release ignores the token":
		s, _ := b.Session.Read(ctx, r)
		h.Token = s.Token
	case "release ignores the successor":
		h.To = ""
	}
	return b.Session.Release(ctx, r, h)
}
