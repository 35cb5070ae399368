package redisstore_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/redisstore"
)

// wantListing fails unless store lists the elections that it gives a record, on whichever primary.
func wantListing(t *testing.T, store *redisstore.Store) {
	t.Helper()
	var want []string
	for i := range 30 {
		want = append(want, fmt.Sprint("listed-*[", i))
		joinAs(t, store, want[i]).read()
	}
	all, err := store.Elections(t.Context())
	testenv.Must(t, err)
	var got []string
	for _, found := range all {
		if strings.HasPrefix(found.Name, "listed-") && found.State == leader.Lost {
			got = append(got, found.Name)
		}
	}
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) {
		t.Fatalf("the elections are %q, want %q", got, want)
	}
}

func TestInspectionWritesNothing(t *testing.T) {
	t.Parallel()
	server := withUser(t, "-@all", "+@connection", "+@read", "-keys", "+eval", "+evalsha", "+info", "+time", "+pubsub")
	const prefix = `[a]*\:`
	ctx, rdb := t.Context(), server.Client()
	store := open(t, server.URL(), redisstore.WithPrefix(prefix))
	reader := open(t, "redis://app:s3cret@"+server.Addr, redisstore.WithPrefix(prefix))
	a, b := joinAs(t, store, "held"), joinAs(t, store, "held")
	held := a.swap(a.read().Version, 7)
	b.read()
	vacant := joinAs(t, store, "vacant")
	vacant.swap(vacant.read().Version, 9)
	free := vacant.release(9)
	joinAs(t, open(t, server.URL()), "another prefix").read()
	testenv.Must(t, rdb.HSet(ctx, "{"+prefix+"corrupt}:state", "format", "1").Err())
	testenv.Must(t, rdb.HSet(ctx, "{"+prefix+"restored}:state", formatOne).Err())
	testenv.Must(t, rdb.ZAdd(ctx, "{"+prefix+"held}:line", redis.Z{Member: "1000000000000001DEPARTED"}).Err())

	all, err := reader.Elections(ctx)
	testenv.Must(t, err)
	if len(all) != 4 || !strings.Contains(fmt.Sprint(all[0].Err), "corrupt record") || all[1].Record != held.Record ||
		all[2].State != leader.Lost || all[3].Record != free.Record {
		t.Errorf("the elections are %+v", all)
	}
	if found, err := reader.Inspect(ctx, "held"); err != nil || found.Record != held.Record || len(found.Line) != 1 {
		t.Errorf("Inspect: %+v, %v", found, err)
	}
	if found, err := reader.Inspect(ctx, "absent"); err != nil || found.Record != (leader.Record{}) || found.Err != nil {
		t.Errorf("Inspect of an absent election: %+v, %v", found, err)
	}
}

func TestAgeOfEveryKindOfVersion(t *testing.T) {
	t.Parallel()
	store, rdb := wrap(t, &redis.Options{Addr: testenv.StartRedis(t).Addr})
	h := joinAs(t, store, name)
	if s := h.swap(h.read().Version, 7); s.Age != 0 {
		t.Errorf("a record that was just written is %v old", s.Age)
	}
	then := time.Now().Add(-time.Hour)
	for version, want := range map[string]time.Duration{
		fmt.Sprintf("OLD.7.%d.held", then.UnixMicro()):                    time.Hour,
		fmt.Sprintf("OLD.7.%d.42", then.Unix()):                           time.Hour,
		fmt.Sprintf("OLD.7.%d.held", then.Add(2*time.Hour).UnixMicro()):   0,
		"OLD.7.99999999999999999999999999999999.999999999999999999999999": leader.AgeUnknown,
		"anything": leader.AgeUnknown,
	} {
		testenv.Must(t, rdb.HSet(t.Context(), stateKey, "version", version).Err())
		if age := h.read().Age; age < want || age > want+want/60 {
			t.Errorf("version %s is %v old, want %v", version, age, want)
		}
	}
}

// wantValues fails unless values work under keys that look like hash tags and elections.
func wantValues(t *testing.T, store *redisstore.Store) {
	t.Helper()
	ctx := t.Context()
	for _, key := range []string{name, "}", "{a}b", "a}:state", "{}", "ü/1"} {
		first, err := store.SwapValue(ctx, key, "", []byte(key), time.Hour)
		testenv.Must(t, err)
		if _, err := store.SwapValue(ctx, key, "", nil, 0); !errors.Is(err, leader.ErrConflict) {
			t.Fatalf("a stale swap of %q: %v", key, err)
		}
		if got, err := store.Value(ctx, key); got.Version != first.Version || string(got.Data) != key {
			t.Fatalf("the value of %q is %+v, %v", key, got, err)
		}
	}
}

func TestValuesExpireOnlyIfAsked(t *testing.T) {
	t.Parallel()
	store, rdb := wrap(t, &redis.Options{Addr: testenv.StartRedis(t).Addr})
	wantValues(t, store)
	const stored = "{" + key + "}:value"
	if left := rdb.PTTL(t.Context(), stored).Val(); left < time.Minute || left > time.Hour+time.Second {
		t.Errorf("a value to keep for an hour expires in %v", left)
	}
	testenv.Must(t, rdb.Set(t.Context(), stored, "junk", time.Hour).Err())
	junk, err := store.Value(t.Context(), name)
	testenv.Must(t, err)
	_, err = store.SwapValue(t.Context(), name, junk.Version, nil, 0)
	if left := rdb.PTTL(t.Context(), stored).Val(); err != nil || left != -1 {
		t.Errorf("a value to keep for ever expires in %v: %v", left, err)
	}
}
