package storetest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tenure/tenure/leader"
)

// The cases in this file are skipped for a store that lacks what they check.

func ageCountsFromTheLastChange(e *election) {
	const (
		old      = 300 * time.Millisecond
		rounding = 50 * time.Millisecond
	)
	a, b := e.join("a"), e.join("b")
	written := time.Now()
	held := a.take(firstToken)
	if b.read().Age == leader.AgeUnknown {
		e.Skip("the store cannot tell a record's age")
	}
	age := func() time.Duration {
		age := b.read().Age
		if limit := time.Since(written); age < 0 || age > limit+rounding {
			e.Fatalf("the record's age is %v, and it was written within the last %v", age, limit)
		}
		return age
	}
	e.eventually("the record to age", func() bool {
		time.Sleep(old / 6)
		return age() >= old
	})
	written = time.Now()
	a.swap(held.Version, firstToken)
	age()
}

// values is a [leader.ValueStore] that fails the case on any error but a conflict.
type values struct {
	e     *election
	store leader.ValueStore
}

func (e *election) openValues() values {
	e.Helper()
	store, ok := e.open().(leader.ValueStore)
	if !ok {
		e.Skip("the store is no leader.ValueStore")
	}
	return values{e, store}
}

func (v values) swap(key, version, data string, keep time.Duration) (leader.Value, error) {
	return v.store.SwapValue(v.e.patient(), key, version, []byte(data), keep)
}

func (v values) put(key, version, data string, keep time.Duration) leader.Value {
	v.e.Helper()
	written, err := v.swap(key, version, data, keep)
	v.e.must(err)
	if written.Version == "" || written.Version == version || string(written.Data) != data {
		v.e.Fatalf("writing %.64q over version %q gave %.64q with version %q", data, version, written.Data, written.Version)
	}
	return written
}

func (v values) want(key string, want leader.Value) {
	v.e.Helper()
	got, err := v.store.Value(v.e.patient(), key)
	v.e.must(err)
	if got.Version != want.Version || string(got.Data) != string(want.Data) {
		v.e.Fatalf("%q holds %.64q with version %q, want %.64q with version %q", key, got.Data, got.Version, want.Data, want.Version)
	}
}

func (v values) wantConflict(key, version string) {
	v.e.Helper()
	if _, err := v.swap(key, version, "stale", 0); !errors.Is(err, leader.ErrConflict) {
		v.e.Fatalf("a swap on the stale version %q returned %v, want leader.ErrConflict", version, err)
	}
}

func valueNeedsTheCurrentVersion(e *election) {
	a, b := e.openValues(), e.openValues()
	a.want(e.name, leader.Value{})
	other := a.put(e.name+"/other", "", "other", 0)
	a.wantConflict(e.name, other.Version)
	first := a.put(e.name, "", "same", 0)
	b.want(e.name, first)
	second := b.put(e.name, first.Version, "same", time.Hour)
	a.wantConflict(e.name, first.Version)
	a.wantConflict(e.name, "")
	a.want(e.name, second)
	empty := a.put(e.name, second.Version, "", 0)
	b.wantConflict(e.name, "")
	b.want(e.name, empty)
}

func oneOfManyValueSwapsWins(e *election) {
	writers := []values{e.openValues(), e.openValues(), e.openValues(), e.openValues()}
	var last leader.Value
	for round := range 10 {
		results := make([]leader.Value, len(writers))
		var race sync.WaitGroup
		for i, w := range writers {
			race.Go(func() {
				written, err := w.swap(e.name, last.Version, fmt.Sprint(round, i), time.Hour)
				if err == nil {
					results[i] = written
				} else if !errors.Is(err, leader.ErrConflict) {
					e.Error(err)
				}
			})
		}
		race.Wait()
		won := slices.DeleteFunc(results, func(v leader.Value) bool { return v.Version == "" })
		if len(won) != 1 {
			e.Fatalf("%d swaps won, want exactly one", len(won))
		}
		last = won[0]
		writers[0].want(e.name, last)
	}
}

func valuesStayText(e *election) {
	v := e.openValues()
	a := e.join("a")
	held := a.take(firstToken)
	written := map[string]leader.Value{}
	for _, suffix := range []string{"", "/a", "/A", "/a/b", "/../b", "%2Fa", ":state", " '\"]]--*?[{ü}日本", strings.Repeat("ü", (600-len(e.name))/2)} {
		key := e.name + suffix
		written[key] = v.put(key, "", "\n1\r\n\t\"\\%s"+suffix+" \n", time.Hour)
	}
	written[e.name] = v.put(e.name, written[e.name].Version, strings.Repeat("\"\n", leader.MaxValueSize/2), time.Hour)
	if _, err := v.swap(e.name, written[e.name].Version, strings.Repeat("x", leader.MaxValueSize+1), 0); err == nil {
		e.Fatal("a value above leader.MaxValueSize was accepted")
	}
	for key, value := range written {
		v.want(key, value)
	}
	e.wantUnchanged("a value under the election's name", a.read(), held)
}

func valueRequestsEndWithTheirContext(e *election) {
	v := e.openValues()
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	_, readErr := v.store.Value(ctx, e.name)
	_, swapErr := v.store.SwapValue(ctx, e.name, "", []byte("late"), time.Hour)
	if readErr == nil || swapErr == nil {
		e.Fatalf("with an ended context, Value returned %v and SwapValue %v", readErr, swapErr)
	}
}

func (e *election) openInspector() leader.Inspector {
	e.Helper()
	store, ok := e.open().(leader.Inspector)
	if !ok {
		e.Skip("the store is no leader.Inspector")
	}
	return store
}

func inspectOnlyReads(e *election) {
	store := e.openInspector()
	want := func(rec leader.Record, line ...leader.Candidate) {
		e.Helper()
		// The inspector's server may lag behind that of the members.
		var got leader.Inspection
		defer func() {
			if e.Failed() {
				e.Logf("Inspect found\n%+v, want\n%+v and the line\n%+v", got, rec, line)
			}
		}()
		e.eventually("Inspect to show the election", func() bool {
			var err error
			got, err = store.Inspect(e.patient(), e.name)
			e.must(errors.Join(err, got.Err))
			return got.Record == rec && slices.Equal(got.Line, line) && (got.Name == e.name || rec.State == "")
		})
	}
	want(leader.Record{})
	want(leader.Record{}) // the first look made no placeholder

	a, b, c := e.join("a"), e.join("b"), e.join("c", func(c *leader.Candidate) { c.Priority = 1 })
	held := a.take(firstToken)
	b.read()
	c.read()
	want(held.Record, c.Candidate, b.Candidate)
	e.wantUnchanged("Inspect", a.read(), held)

	e.must(e.backend.Lose(e.name))
	want(leader.Record{})
}

func electionsAreListed(e *election) {
	store, base := e.openInspector(), e.name
	if _, err := store.Elections(e.patient()); errors.Is(err, errors.ErrUnsupported) {
		e.Skip("the store cannot list its elections")
	}
	if v, ok := store.(leader.ValueStore); ok {
		values{e, v}.put(base+"-value", "", "no election", time.Hour)
	}
	want := map[string]leader.Record{}
	for i, suffix := range []string{"", "/a", ":state", " %2F*ü"} {
		e.name = base + suffix
		a := e.join("a")
		a.request.Standing = false
		want[e.name] = a.take(firstToken).Record
		if i%2 == 1 {
			want[e.name] = a.release(firstToken, "").Record
		}
	}
	e.eventually(fmt.Sprintf("Elections to list exactly %+v", want), func() bool {
		all, err := store.Elections(e.patient())
		e.must(err)
		ours := slices.DeleteFunc(all, func(found leader.Inspection) bool { return !strings.HasPrefix(found.Name, base) })
		return len(ours) == len(want) && !slices.ContainsFunc(ours, func(found leader.Inspection) bool {
			return found.Err != nil || found.Record != want[found.Name]
		})
	})
}
