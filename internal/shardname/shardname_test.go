package shardname

import (
	"testing"
	"time"
)

func TestTheStoredFormatStays(t *testing.T) {
	if got := Roster("eu/tenants"); got != "eu/tenants/shards" {
		t.Errorf("the roster is called %q", got)
	}
	if got, ok := ParseShard("eu/tenants/shard-7-of-64"); !ok || got != (Shard{"eu/tenants", 7, 64}) {
		t.Errorf("got %#v, %v", got, ok)
	}
	if got := ParseAgreement("64 shards, lease 5000 ms"); got != (Agreement{64, 5 * time.Second}) {
		t.Errorf("got %#v", got)
	}
}

func TestOrdinaryElectionsAreNoPartOfAGroup(t *testing.T) {
	for _, name := range []string{"billing", "shards", "/shards", "shard-1-of-2", "a/shard-2-of-2", "a/shard-01-of-2", "a/shard-0-of-0"} {
		_, roster := ParseRoster(name)
		if _, shard := ParseShard(name); shard || roster {
			t.Errorf("%q is taken for part of a group", name)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"a/shards", "a/shard-0-of-1", "a/shard-0-of-1/shards", "64 shards, lease 5000 ms", "-1 shards, lease 1 ms"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if group, ok := ParseRoster(text); ok && Roster(group) != text {
			t.Errorf("%q became %q", text, Roster(group))
		}
		if s, ok := ParseShard(text); ok && s.String() != text {
			t.Errorf("%q became %q", text, s)
		}
		if a := ParseAgreement(text); a != (Agreement{}) && (a.String() != text || a.Count < 0 || a.Lease < 0) {
			t.Errorf("%q became %q", text, a)
		}
	})
}
