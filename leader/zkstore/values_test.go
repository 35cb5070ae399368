package zkstore_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/zkstore"
)

func value(t *testing.T, store *zkstore.Store, key string) leader.Value {
	t.Helper()
	v, err := store.Value(within(t, testenv.Patience), key)
	testenv.Must(t, err)
	return v
}

func swapValue(t *testing.T, store *zkstore.Store, key, version, data string, keep time.Duration) leader.Value {
	t.Helper()
	v, err := store.SwapValue(within(t, testenv.Patience), key, version, []byte(data), keep)
	testenv.Must(t, err)
	return v
}

// createElections makes root, and n Free records in it.
func createElections(tb testing.TB, admin *zk.Conn, root string, n int) {
	acl := zk.WorldACL(zk.PermAll)
	ops := []any{&zk.CreateRequest{Path: root, Acl: acl}}
	for i := range n {
		record := fmt.Appendf(nil, `{"format":1,"state":"free","version":"V","epoch":"E","token":"%d","ttl_ms":5000}`, i+1)
		ops = append(ops, &zk.CreateRequest{Path: fmt.Sprintf("%s/tenant%%2F%d{state}", root, i+1), Data: record, Acl: acl})
	}
	for batch := range slices.Chunk(ops, 500) {
		_, err := admin.Multi(batch...)
		testenv.Must(tb, err)
	}
}

func valueFormatIsRead(t *testing.T, admin *zk.Conn, url string) {
	store := open(t, url+"/format-of-values")
	swapValue(t, store, "first", "", strings.Repeat("\x01", leader.MaxValueSize), 0)
	const values = "/tenure/format-of-values/{values}/"
	create(t, admin, values+"a%2Fb", `{"format":1,"version":"V","keep_ms":3600000,"added":"later"}`+"\ntwo\nlines", zk.FlagPersistent)
	if v := value(t, store, "a/b"); string(v.Data) != "two\nlines" || v.Version != "V" {
		t.Fatalf("the value is %+v", v)
	}
	_, err := store.SwapValue(t.Context(), "a/b", "V", nil, 0)
	wantError(t, err, "deleteall")
	create(t, admin, values+"a%2Fb/V", "", zk.FlagPersistent)
	swapValue(t, store, "a/b", "V", "next", 0)

	for data, want := range map[string]string{"hello": "deleteall", `{"format":2}`: "upgrade"} {
		create(t, admin, values+want, data, zk.FlagPersistent)
		_, err := store.Value(t.Context(), want)
		wantError(t, err, want)
		_, err = store.SwapValue(t.Context(), want, "", nil, 0)
		wantError(t, err, want)
	}
}

func recreatedValueIsAnother(t *testing.T, admin *zk.Conn, url string) {
	store := open(t, url+"/recreated")
	old := swapValue(t, store, "key", "", "old", 0)
	testenv.Must(t, testenv.DeleteZnodes(admin, "/tenure/recreated"))
	swapValue(t, store, "key", "", "new", 0)
	for _, version := range []string{old.Version, "", "../key"} {
		if _, err := store.SwapValue(t.Context(), "key", version, nil, 0); !errors.Is(err, leader.ErrConflict) {
			t.Errorf("a swap on version %q returned %v", version, err)
		}
	}
}

func expiredValuesAreSwept(t *testing.T, admin *zk.Conn, url string) {
	store := open(t, url+"/swept", zkstore.WithRetention(time.Millisecond))
	for key, keep := range map[string]time.Duration{"brief": 1, "reused": 1, "long": time.Hour, "a{state}": 0} {
		swapValue(t, store, key, "", "data", keep)
	}
	testenv.Eventually(t, "values to expire", func() bool {
		return value(t, store, "brief").Version == "" && value(t, store, "reused").Version == ""
	})
	swapValue(t, store, "reused", "", "again", 0)
	testenv.Must(t, store.Sweep(t.Context()))
	left, _, err := admin.Children("/tenure/swept/{values}")
	if slices.Sort(left); !slices.Equal(left, []string{"a%7Bstate%7D", "long", "reused"}) {
		t.Fatalf("the sweep left %q (%v)", left, err)
	}
}

func readerCreatesNothing(t *testing.T, admin *zk.Conn, url string) {
	reader := open(t, url+"/absent")
	all, err := reader.Elections(t.Context())
	testenv.Must(t, err)
	one, err := reader.Inspect(t.Context(), "name")
	if v := value(t, reader, "key"); err != nil || len(all) > 0 || one.State != "" || v.Version != "" {
		t.Fatalf("an absent root has %+v, %+v and %+v (%v)", all, one, v, err)
	}
	if exists, _, _ := admin.Exists("/tenure/absent"); exists {
		t.Fatal("reading created the root")
	}

	join(t, open(t, url+"/absent"), "name").take(5)
	if one, err = reader.Inspect(t.Context(), "name"); one.Token != 5 || one.Age == leader.AgeUnknown {
		t.Fatalf("once the root exists, the reader finds %+v, %v", one, err)
	}
	join(t, reader, "name").take(6)
}

func readerNeedsNoRightToWrite(t *testing.T, admin *zk.Conn, _ string) {
	const elections = 1200 // more than two round trips carry
	createElections(t, admin, "/read-only", elections)
	create(t, admin, "/read-only/corrupt{state}", "hello", zk.FlagPersistent)
	_, err := admin.SetACL("/read-only", zk.WorldACL(zk.PermRead), -1)
	testenv.Must(t, err)
	all, err := open(t, "zk://"+admin.Server()+"/read-only").Elections(t.Context())
	if len(all) != elections+1 {
		t.Fatalf("listed %d elections: %v", len(all), err)
	}
	for _, e := range all {
		if e.Name == "corrupt" {
			wantError(t, e.Err, "deleteall")
		} else if e.Name != fmt.Sprint("tenant/", e.Token) || e.Age != leader.AgeUnknown || e.Err != nil {
			t.Fatalf("listed %+v", e)
		}
	}
}
