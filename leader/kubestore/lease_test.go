package kubestore

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/kvstore"
)

func FuzzLeaseName(f *testing.F) {
	for _, name := range []string{"billing", "Billing", "a_b:c", "-", "a..b", strings.Repeat("n", 254), strings.Repeat("a", 62) + "_b"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		seen := map[string]bool{}
		for _, key := range []kvstore.Key{
			{Kind: kvstore.Record, Name: name}, {Kind: kvstore.Value, Name: name},
			{Kind: kvstore.Line, Name: name, Seat: "A"}, {Kind: kvstore.Line, Name: name, Seat: "B"},
			{Kind: kvstore.Record, Name: leaseName(kvstore.Key{Kind: kvstore.Value, Name: name})},
		} {
			got := leaseName(key)
			if seen[got] || len(got) > maxLeaseName || !leaseNamePattern.MatchString(got) {
				t.Errorf("%+v gets the Lease %q, which is taken or not valid", key, got)
			}
			seen[got] = true
		}
	})
}

// Whatever Lease the store can read, it can replace with one that reads as its own.
func FuzzDecode(f *testing.F) {
	f.Add(`{"metadata":{"uid":"u","resourceVersion":"7"},"spec":{"holderIdentity":"x","leaseTransitions":2147483647}}`)
	f.Add(`{"metadata":{"uid":"u","resourceVersion":"7","labels":null,"annotations":null}}`)
	f.Add(`{"metadata":{"uid":"u","resourceVersion":"7"},"spec":{"renewTime":"1970-01-01T00:00:01.000000Z"}}`)
	f.Fuzz(func(t *testing.T, raw string) {
		_, old, err := decode([]byte(raw), time.Time{})
		if err != nil {
			return
		}
		key := kvstore.Key{Kind: kvstore.Record, Name: "billing"}
		l, err := replacement(key, old, kvstore.Write{Data: []byte("data"), Record: leader.Record{State: leader.Held, ID: "a"}}, time.Unix(1, 0))
		if err != nil {
			t.Fatal(err)
		}
		var before lease
		if json.Unmarshal(old.Raw, &before) != nil || l.Spec.RenewTime == before.Spec.RenewTime || l.Spec.LeaseTransitions < 0 {
			t.Errorf("the spec went from %+v to %+v", before.Spec, l.Spec)
		}
		written, err := json.Marshal(l)
		if err != nil {
			t.Fatal(err)
		}
		if got, entry, err := decode(written, time.Time{}); err != nil || got.Name != key.Name || entry.Foreign != nil || string(entry.Data) != "data" {
			t.Errorf("%s reads as %+v, %+v, %v", written, got, entry, err)
		}
	})
}

func TestAgeIsNeverTooHigh(t *testing.T) {
	const raw = `{"metadata":{"uid":"u","resourceVersion":"7","managedFields":[{"time":"2030-01-01T00:00:10Z"},{"time":"2029-01-01T00:00:00Z"}]}}`
	at := func(second int) time.Time { return time.Date(2030, 1, 1, 0, 0, second, 0, time.UTC) }
	for now, want := range map[time.Time]time.Duration{at(5): 0, at(11): 0, at(15): 4 * time.Second, {}: leader.AgeUnknown} {
		if _, entry, err := decode([]byte(raw), now); err != nil || entry.Age != want {
			t.Errorf("at %v the age is %v (%v), want %v", now, entry.Age, err, want)
		}
	}
}
