package zkstore_test

import (
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
)

// TestZnodes has what needs no faults, on one server.
func TestZnodes(t *testing.T) {
	t.Parallel()
	server := testenv.StartZooKeeper(t, noSync)
	for name, test := range map[string]func(*testing.T, *zk.Conn, string){
		"the leader's znode shows who leads":      znodeShowsTheLeader,
		"a classic leader is respected":           classicLeaderIsRespected,
		"a classic znode is never deleted":        classicZnodeIsNeverDeleted,
		"an elector follows a classic leader":     electorFollowsAClassicLeader,
		"a znode that is not held is given up":    unheldZnodeIsGivenUp,
		"names do not collide":                    namesDoNotCollide,
		"a record that came back is another":      recreatedRecordIsAnother,
		"a record behind the caller is lost":      recordBehindTheCallerIsLost,
		"a release sees a change in the line":     releaseSeesTheLatestLine,
		"znodes of others give errors that help":  strangeZnodesGiveErrors,
		"the stored format is the documented one": storedFormatIsRead,
		"a cleanup does not make a record young":  cleanUpKeepsTheAge,
		"a session that never stands hears all":   bystanderHearsEveryChange,
		"values have the documented format":       valueFormatIsRead,
		"a value that came back is another":       recreatedValueIsAnother,
		"expired values are swept, and no others": expiredValuesAreSwept,
		"a reader creates nothing":                readerCreatesNothing,
		"a reader needs no right to write":        readerNeedsNoRightToWrite,
	} {
		t.Run(name, func(t *testing.T) { test(t, server.Client(), server.URL()) })
	}
}

func create(t *testing.T, conn *zk.Conn, path, data string, flags int32) {
	t.Helper()
	_, err := conn.Create(path, []byte(data), flags, zk.WorldACL(zk.PermAll))
	testenv.Must(t, err)
}

func znodeShowsTheLeader(t *testing.T, admin *zk.Conn, url string) {
	store := open(t, url+"/with/parents")
	for address, want := range map[string]string{
		"http://10.0.0.7:8080": "10.0.0.7:8080", "https://[::1]": "[::1]:443", "http://node-1": "node-1:80", "": "the ID",
	} {
		h := joinAs(t, store, "shown", leader.Candidate{ID: "the ID", Address: address, TTL: idleTTL})
		h.Standing = false
		h.take(5)
		if data, owner := get(t, admin, "/tenure/with/parents/shown"); data != want || owner == 0 {
			t.Errorf("the znode holds %q and belongs to session %d, want %q in an ephemeral one", data, owner, want)
		}
		h.release(5)
		create(t, admin, "/tenure/with/parents/shown", "", zk.FlagEphemeral) // as a classic node can now
		testenv.Must(t, admin.Delete("/tenure/with/parents/shown", -1))
	}
}

func classicLeaderIsRespected(t *testing.T, admin *zk.Conn, url string) {
	h := join(t, open(t, url), "respect")
	h.take(5)
	h.release(5)
	create(t, admin, "/tenure/respect", "10.0.0.9:80\n\xff", zk.FlagEphemeral)
	s := h.read()
	if s.State != leader.Foreign || s.ID != "10.0.0.9:80" || s.Address != s.ID || s.Nonce != "" {
		t.Fatalf("a classic leader is reported as %+v", s.Record)
	}
	wantState(t, h.swap(s.Version, 6), leader.Foreign)
	testenv.Must(t, admin.Delete("/tenure/respect", -1))
	if s = h.swap(s.Version, 6); s.State != leader.Lost || s.Token != 5 {
		t.Fatalf("a classic leader that has gone left %+v", s.Record)
	}
}

func classicZnodeIsNeverDeleted(t *testing.T, admin *zk.Conn, url string) {
	holder, challenger := join(t, open(t, url), "replaced"), join(t, open(t, url), "replaced")
	for name, request := range map[string]func(version string) leader.Snapshot{
		"renewal":  func(version string) leader.Snapshot { return holder.swap(version, 5) },
		"release":  func(string) leader.Snapshot { return holder.release(5) },
		"takeover": func(version string) leader.Snapshot { return challenger.swap(version, 6) },
	} {
		version := holder.take(5).Version
		challenger.read()
		testenv.Must(t, admin.Delete("/tenure/replaced", -1))
		create(t, admin, "/tenure/replaced", "hand", zk.FlagEphemeral) // even with the same data
		wantState(t, request(version), leader.Foreign)
		if _, owner := get(t, admin, "/tenure/replaced"); owner != admin.SessionID() {
			t.Fatalf("a %s took a classic node's znode", name)
		}
		testenv.Must(t, admin.Delete("/tenure/replaced", -1))
	}
}

func electorFollowsAClassicLeader(t *testing.T, admin *zk.Conn, url string) {
	store := open(t, url)
	free(t, store, "shared")
	create(t, admin, "/tenure/shared", "10.0.0.9:8080", zk.FlagEphemeral)
	observer := elect(t, store, "shared", idleTTL, leader.WithObserveOnly())
	info, err := observer.WaitForLeader(within(t, testenv.Patience))
	if want := (leader.Info{ID: "10.0.0.9:8080", Address: "http://10.0.0.9:8080"}); info != want {
		t.Fatalf("the leader is %+v (%v), want %+v", info, err, want)
	}
	testenv.Must(t, admin.Delete("/tenure/shared", -1))
	testenv.Eventually(t, "a watch to tell the observer", func() bool {
		record, _ := get(t, admin, "/tenure/shared{state}")
		return strings.Contains(record, `"lost"`)
	})
	testenv.Eventually(t, "a term", elect(t, store, "shared", 500*time.Millisecond).IsLeader)
}

func unheldZnodeIsGivenUp(t *testing.T, admin *zk.Conn, url string) {
	shown := func() bool { _, owner := get(t, admin, "/tenure/unheld"); return owner != 0 }
	h := joinAs(t, open(t, url), "unheld", leader.Candidate{ID: "hand", TTL: 200 * time.Millisecond})
	h.take(5)
	testenv.Must(t, testenv.DeleteZnodes(admin, "/tenure/unheld{state}"))
	h.Leading = true
	if h.read(); !shown() {
		t.Fatal("a node with a lease gave up its znode")
	}
	h.Leading = false
	if h.read(); shown() {
		t.Fatal("a node with neither lease nor record keeps classic nodes out")
	}
	h.take(6)
	h.Close()
	testenv.Eventually(t, "the znode of a closed session to go", func() bool { return !shown() })
}

func namesDoNotCollide(t *testing.T, _ *zk.Conn, url string) {
	for _, url := range []string{url + "/names", strings.TrimSuffix(url, "/tenure")} {
		store := open(t, url)
		for _, name := range []string{
			"a", "a/", "/a", "a/b", "a%2Fb", "a{state}", "{probe}", "/", ".", "..", "...", "%2E", "zookeeper", "🗳", "\ue000", "\ufffd",
		} {
			h := join(t, store, name)
			if s := h.read(); s.Token != 0 {
				t.Fatalf("election %q shares a record with another", name)
			}
			h.take(5)
		}
	}
}

func recreatedRecordIsAnother(t *testing.T, admin *zk.Conn, url string) {
	old, other := join(t, open(t, url), "again"), join(t, open(t, url), "again")
	version := old.take(5).Version
	testenv.Must(t, lose(admin, "again"))
	current := other.take(9) // every znode now has the version that old knows
	if s := old.swap(version, 5); s.Record != current.Record {
		t.Fatalf("a renewal from the record's earlier life left %+v", s.Record)
	}
}

func recordBehindTheCallerIsLost(t *testing.T, _ *zk.Conn, url string) {
	store := open(t, url)
	free(t, store, "behind")
	h := join(t, store, "behind")
	h.Token = 9
	if s := h.read(); s.State != leader.Lost || s.Token != 9 {
		t.Fatalf("a caller that has seen a later term left %+v", s.Record)
	}
}

func releaseSeesTheLatestLine(t *testing.T, _ *zk.Conn, url string) {
	holder, leaving := join(t, open(t, url), "latest"), open(t, url)
	holder.take(5)
	joinAs(t, leaving, "latest", leader.Candidate{ID: "leaves", TTL: idleTTL, Priority: 9}).read()
	join(t, open(t, url), "latest").read()
	late := joinAs(t, open(t, url), "latest", leader.Candidate{ID: "late", TTL: idleTTL, Priority: 1})
	late.Standing = false
	late.read()
	time.Sleep(50 * time.Millisecond) // lets the holder choose a successor in advance
	late.Standing = true
	late.read()
	testenv.Must(t, leaving.Close())
	if s := holder.release(5); s.ID != "late" {
		t.Fatalf("the term went to %q", s.ID)
	}
}

func strangeZnodesGiveErrors(t *testing.T, admin *zk.Conn, url string) {
	store := open(t, url)
	free(t, store, "root")
	for _, c := range []struct{ name, suffix, data, want string }{
		{"persistent", "", "", "not ephemeral"},
		{"corrupt", "{state}", "hello", "deleteall"},
		{"newer", "{state}", `{"format":2,"token":[]}`, "upgrade"},
	} {
		path := "/tenure/" + c.name + c.suffix
		create(t, admin, path, c.data, zk.FlagPersistent)
		h := join(t, store, c.name)
		_, err := h.Read(within(t, testenv.Patience), h.Request)
		wantError(t, err, c.want)
		if data, _ := get(t, admin, path); data != c.data {
			t.Errorf("%s was overwritten", path)
		}
		testenv.Must(t, admin.Delete(path, -1))
		wantState(t, h.read(), leader.Lost)
	}
}

func cleanUpKeepsTheAge(t *testing.T, admin *zk.Conn, url string) {
	const ttl = 300 * time.Millisecond
	h := joinAs(t, open(t, url), "age", leader.Candidate{ID: "hand", TTL: ttl})
	h.take(5)
	h.Close()
	testenv.Eventually(t, "the cleanup", func() bool { _, owner := get(t, admin, "/tenure/age"); return owner == 0 })
	time.Sleep(ttl / 3)
	if s := join(t, open(t, url), "age").read(); s.Age < ttl {
		t.Fatalf("a record that is older than %v has the age %v", ttl, s.Age)
	}
}

func bystanderHearsEveryChange(t *testing.T, admin *zk.Conn, url string) {
	store := open(t, url)
	a, b, bystander := join(t, store, "heard"), join(t, store, "heard"), join(t, store, "heard")
	bystander.Standing = false
	bystander.read()
	b.read()
	bystander.hears(a.take(5).Record)
	bystander.hears(a.take(5).Record)
	bystander.hears(a.release(5).Record)
	bystander.hears(b.take(6).Record)
	b.hears(a.take(7).Record) // so does a holder

	testenv.Must(t, lose(admin, "heard"))
	testenv.Eventually(t, "a wake-up", func() bool { return bystander.wakes.Load() > 0 })
	bystander.read()
	bystander.hears(a.take(8).Record)
}

func storedFormatIsRead(t *testing.T, admin *zk.Conn, url string) {
	h := join(t, open(t, url), "format")
	_, err := h.Line(within(t, testenv.Patience)) // connects
	testenv.Must(t, err)
	create(t, admin, "/tenure/format{state}", `{"format":1,"state":"held","version":"V","epoch":"E","server":"start-1","token":"1800000000000001",`+
		`"ttl_ms":5000,"nonce":"N","id":"a","address":"http://a:1","seq":7,"added":"later"}`, zk.FlagPersistent)
	create(t, admin, "/tenure/format{state}/E", "", zk.FlagPersistent)
	create(t, admin, "/tenure/format{state}/E/M_-3_", `{"format":1,"ttl_ms":60000,"id":"b","address":"http://b:1"}`, zk.FlagEphemeralSequential)

	h.Standing = false
	record := leader.Record{State: leader.Held, Version: "V", Token: 1800000000000001, TTL: 5 * time.Second, Nonce: "N", ID: "a", Address: "http://a:1", Seq: 7}
	if s := h.read(); s.Record != record {
		t.Errorf("the record is %+v, want %+v", s.Record, record)
	}
	line, err := h.Line(within(t, testenv.Patience))
	if want := (leader.Candidate{Nonce: "M", ID: "b", Address: "http://b:1", TTL: time.Minute, Priority: -3}); len(line) != 1 || line[0] != want {
		t.Errorf("the line is %+v (%v), want %+v", line, err, want)
	}
}
