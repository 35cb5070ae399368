package kvstore_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/kvstore"
	"github.com/tenure/tenure/leader/memstore"
	"github.com/tenure/tenure/leader/storetest"
)

func TestEachKindOfRegister(t *testing.T) {
	for name, narrow := range map[string]func(*server) kvstore.Register{
		"whole":       func(s *server) kvstore.Register { return s },
		"cannot list": func(s *server) kvstore.Register { return struct{ kvstore.Watcher }{s} },
		"only polls":  func(s *server) kvstore.Register { return struct{ kvstore.Lister }{s} },
	} {
		for _, ageless := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", ageless ", ageless), func(t *testing.T) {
				t.Parallel()
				storetest.Run(t, func(*testing.T) storetest.Backend {
					s := newServer()
					s.epoch, s.ageless = "first", ageless
					return storetest.Backend{
						Open:      func() (leader.Store, error) { return kvstore.New(narrow(s)), nil },
						Lose:      func(string) error { s.set(func() { clear(s.entries) }); return nil },
						PollsOnly: name == "only polls",
					}
				})
			})
		}
	}
}

func TestCallsForEachRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer()
		a, b, observer := s.player(t, "a"), s.player(t, "b"), s.player(t, "observer")
		observer.request.Standing = false
		held := a.take(1)
		b.read()
		s.took()

		a.swap(held.Version, 1)
		want(t, "a renewal", s.took(), "swap record")
		b.read()
		want(t, "a poll", s.took(), "get record, swap line")
		b.read()
		want(t, "a poll that finds no renewal", s.took(), "get record, list line, swap line")
		observer.read()
		want(t, "an observer's poll", s.took(), "get record")

		a.request.Standing = false
		handed := a.release(leader.Handover{Token: 1, Next: 2})
		want(t, "a last release", s.took(), "list line, swap record, delete line")
		want(t, "the successor's Seq", handed.Seq, 0)
		want(t, "the successor's term", b.swap(handed.Version, 2).Seq, b.request.Seq)
		want(t, "the successor's first write", s.took(), "swap record")
	})
}

func TestRollbackIsALoss(t *testing.T) {
	s := newServer()
	a, b := s.player(t, "a"), s.player(t, "b")
	b.request.Standing = false
	a.take(1)
	free := a.release(leader.Handover{Token: 1, Next: 2})
	b.read()
	backup := maps.Clone(s.entries)
	a.take(2)

	s.entries, s.epoch = backup, "promoted"
	got := b.swap(free.Version, 3)
	want(t, "a claim on the record from before", got.State, leader.Lost)
	want(t, "its token", got.Token, 1)
	want(t, "the holder's restore", a.swap(got.Version, 2).Nonce, a.Nonce)
}

// A register that retries cannot tell a conflict from its own success.
type resending struct{ *server }

func (r resending) CompareAndSwap(ctx context.Context, key kvstore.Key, old kvstore.Entry, w kvstore.Write) (kvstore.Entry, error) {
	e, err := r.server.CompareAndSwap(ctx, key, old, w)
	if w.Record.State != leader.Free {
		return e, err
	}
	r.set(func() { clear(r.entries) })
	return r.server.CompareAndSwap(ctx, key, old, w)
}

func TestReleaseIsOnceOnlyIfTheRegisterSaysSo(t *testing.T) {
	a := join(t, kvstore.New(resending{newServer()}), election, candidate("a"))
	a.take(1)
	s := a.release(leader.Handover{Token: 1, Next: 2})
	want(t, "a resent release that met a loss", fmt.Sprint(s.State, s.Once), "lostfalse")

	store := memstore.New()
	a = join(t, store, election, candidate("a"))
	a.take(1)
	store.Flush()
	s = a.release(leader.Handover{Token: 1, Next: 2})
	want(t, "a release that was sent once", fmt.Sprint(s.State, s.Once), "losttrue")
}

func TestForeignHolder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer()
		a := s.player(t, "a")
		held := a.take(7)
		intrude := func(id string) {
			s.put(recordKey, kvstore.Entry{Data: s.entries[recordKey].Data, Foreign: &kvstore.Holder{ID: id, TTL: 5 * ttl}})
		}
		intrude("pod")
		got := a.swap(held.Version, 7)
		want(t, "the record", got.Record, leader.Record{State: leader.Foreign, Version: got.Version, Token: 7, TTL: ttl, ID: "pod"})
		want(t, "a claim", a.swap(got.Version, 8).Record, got.Record)

		time.Sleep(4 * ttl)
		intrude("pod")
		a.read()
		time.Sleep(5*ttl - 1)
		want(t, "just before it has run out", a.read().State, leader.Foreign)
		want(t, "to one who has not watched it", s.player(t, "b").read().State, leader.Foreign)
		time.Sleep(time.Nanosecond)
		got = a.read()
		want(t, "once it has run out", fmt.Sprint(got.State, got.Token), "free7")

		a.take(8)
		intrude("")
		got = a.read()
		want(t, "once it is cleared", fmt.Sprint(got.State, got.Token, got.TTL), "lost8 3s")

		intrude("pod")
		a.read()
		delete(s.entries, recordKey)
		got = a.read()
		want(t, "once it is deleted", fmt.Sprint(got.State, got.TTL), "lost15s")
	})
}

func TestElectionGoesOnWithoutItsLine(t *testing.T) {
	for name, fault := range map[string]func(context.Context) error{
		"refused": func(context.Context) error { return errors.New("forbidden") },
		"hanging": func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newServer()
				s.before = func(ctx context.Context, key kvstore.Key) error {
					if key.Kind == kvstore.Line {
						return fault(ctx)
					}
					return ctx.Err()
				}
				a := testenv.StartElector(t, kvstore.New(s), election, leader.WithID("a"), leader.WithTTL(ttl))
				time.Sleep(2 * ttl)
				token := a.Status().Leader.Token
				b := testenv.StartElector(t, kvstore.New(s), election, leader.WithID("b"), leader.WithTTL(ttl))
				time.Sleep(5 * ttl)
				want(t, "a keeps its term", a.IsLeader() && a.Status().Leader.Token == token, true)
				testenv.Must(t, a.Stop(t.Context()))
				time.Sleep(ttl / 2)
				want(t, "b takes over", b.IsLeader(), true)
			})
		})
	}
}

func TestDeadSeatsAreRemoved(t *testing.T) {
	for _, ageless := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			s := newServer()
			s.ageless = ageless
			a, b := s.player(t, "a"), s.player(t, "b")
			held := a.take(1)
			b.read()
			s.player(t, "dead").read()
			for range 12 {
				time.Sleep(ttl / 3)
				held = a.swap(held.Version, 1)
				b.read()
			}
			want(t, "seats", s.count(kvstore.Line), 1)
			want(t, "the line", a.line(), "b")
		})
	}
}

func TestUnreadableRecordIsLeftAlone(t *testing.T) {
	for data, advice := range map[string]string{
		"junk":                         "delete it",
		`{"format":1,"state":"other"}`: "delete it",
		`{"format":2,"token":[]}`:      "upgrade this node",
	} {
		s := newServer()
		s.put(recordKey, kvstore.Entry{Data: []byte(data)})
		_, err := s.player(t, "a").Read(t.Context(), leader.Request{Seq: 1})
		want(t, fmt.Sprint(err), strings.Contains(fmt.Sprint(err), advice), true)
		found, err := kvstore.New(s).Elections(t.Context())
		testenv.Must(t, err)
		want(t, "the listing", strings.Contains(fmt.Sprint(found[0].Err), advice), true)
		want(t, "the data", string(s.entries[recordKey].Data), data)
	}
}

func TestStoredFormat(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer()
		s.epoch = "e"
		s.player(t, "a").take(7)
		_, err := kvstore.New(s).SwapValue(t.Context(), "k", "", []byte("text"), time.Minute)
		testenv.Must(t, err)
		for key, data := range map[kvstore.Key]string{
			recordKey: `{"format":1,"epoch":"e","state":"held","token":"7","ttlMillis":3000,"nonce":"NONCEa","id":"a","address":"http://a","seq":2}`,
			{Kind: kvstore.Line, Name: election, Seat: "NONCEa"}: `{"format":1,"seats":[{"nonce":"NONCEa","id":"a","address":"http://a","ttlMillis":3000,"ticket":"946684800000000000","seq":1}]}`,
			{Kind: kvstore.Value, Name: "k"}:                     "tenure-value/1 keep=60000\ntext",
		} {
			want(t, string(key.Kind), string(s.entries[key].Data), data)
		}
	})
}

func TestWhatNobodyUsesGoesAway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer()
		store := kvstore.New(s)
		defer store.Close()
		join(t, store, "abandoned", candidate("a")).take(1)
		s.put(kvstore.Key{Kind: kvstore.Record, Name: "foreign"}, kvstore.Entry{Foreign: &kvstore.Holder{ID: "pod", TTL: ttl}})
		s.put(kvstore.Key{Kind: kvstore.Record, Name: "later"}, kvstore.Entry{Data: []byte(`{"format":2}`)})
		for key, keep := range map[string]time.Duration{"brief": time.Minute, "lasting": 0} {
			_, err := store.SwapValue(t.Context(), key, "", []byte("text"), keep)
			testenv.Must(t, err)
		}
		user := join(t, store, election, candidate("user"))
		user.request.Standing = false
		after := func(d time.Duration) string {
			time.Sleep(d)
			user.take(2)
			synctest.Wait()
			return fmt.Sprint(s.count(kvstore.Record), s.count(kvstore.Line), s.count(kvstore.Value))
		}
		want(t, "records, seats and values at first", after(time.Second), "4 1 2")
		want(t, "after 47 hours", after(47*time.Hour), "4 0 1")
		want(t, "after 49 hours", after(2*time.Hour), "3 0 1")
	})
}

func TestExpiredValueIsMissing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := kvstore.New(newServer())
		for range 2 {
			_, err := store.SwapValue(t.Context(), "k", "", []byte("text"), time.Minute)
			testenv.Must(t, err)
			for _, data := range []string{"text", ""} {
				time.Sleep(40 * time.Second)
				v, err := store.Value(t.Context(), "k")
				testenv.Must(t, err)
				want(t, "the value", string(v.Data), data)
			}
		}
	})
}

func TestBadValuesAreRefused(t *testing.T) {
	s := newServer()
	for _, c := range []struct {
		key, data string
		keep      time.Duration
	}{{"", "", 0}, {"a\x00", "", 0}, {"\xff", "", 0}, {strings.Repeat("k", 601), "", 0}, {"k", "\xff", 0}, {"k", "", -1}} {
		if _, err := kvstore.New(s).SwapValue(t.Context(), c.key, "", []byte(c.data), c.keep); err == nil {
			t.Errorf("accepted %+v", c)
		}
	}
	want(t, "calls", s.took(), "")
}

func TestWatchesEndWithTheirLastSession(t *testing.T) {
	s := newServer()
	store := kvstore.New(s)
	a, b := join(t, store, election, candidate("a")), join(t, store, election, candidate("b"))
	other := join(t, store, "other", candidate("a"))
	for i, end := range []func(){a.Close, b.Close, func() { _ = store.Close() }, other.Close} {
		end()
		want(t, "watches", len(s.observers), max(2-i, 0))
	}
}
