package kvstore_test

import (
	"bytes"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/kvstore"
)

// holding returns a store on a bare register that has data under key.
func holding(key kvstore.Key, data []byte) (*kvstore.Store, *server) {
	s := newServer()
	s.ageless = true
	s.put(key, kvstore.Entry{Data: data})
	return kvstore.New(struct{ kvstore.Register }{s}), s
}

// A record is either refused and left alone, or it can be taken.
func FuzzRecord(f *testing.F) {
	f.Add([]byte(`{"format":1,"state":"held","token":"7","ttlMillis":3000,"nonce":"N","seq":2}`))
	f.Add([]byte(`{"format":1,"epoch":"other","state":"free","token":"9223372036854775807","ttlMillis":86400000}`))
	f.Add([]byte(`{"format":1,"state":"lost","token":"0","ttlMillis":9223372036854775807}`))
	f.Add([]byte(`{"format":2}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		store, s := holding(recordKey, data)
		a := join(t, store, election, candidate("a"))
		found, err := store.Inspect(t.Context(), election)
		testenv.Must(t, err)
		got, err := a.Read(t.Context(), a.request)
		want(t, "Inspect and Read both refuse it", found.Err != nil, err != nil)
		if err != nil {
			want(t, "the refused data", string(s.entries[recordKey].Data), string(data))
			return
		}
		want(t, "its token and TTL are not negative", got.Token >= 0 && got.TTL >= 0, true)
		want(t, "the holder after a claim", a.swap(got.Version, 1).Nonce, a.Nonce)
	})
}

// Whatever the line holds, a candidate can enter it, be handed a term, and leave.
func FuzzLine(f *testing.F) {
	f.Add([]byte(`{"format":1,"seats":[{"nonce":"N","ttlMillis":3000,"ticket":"9223372036854775807"},{}]}`))
	f.Add([]byte(`{"format":1,"seats":[{"nonce":"NONCEb","ttlMillis":-1},{"nonce":"NONCEb","ttlMillis":1000}]}`))
	f.Add([]byte(`{"format":2,"seats":7}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		store, _ := holding(kvstore.Key{Kind: kvstore.Line, Name: election}, data)
		patient := candidate("b")
		patient.TTL = time.Hour // this runs on real time
		a, b := join(t, store, election, candidate("a")), join(t, store, election, patient)
		b.read()
		a.take(1)
		want(t, "the successor", a.release(leader.Handover{Token: 1, Next: 2, To: b.Nonce}).Nonce, b.Nonce)
		a.request.Standing = false
		a.read()
		line, err := b.Line(t.Context())
		testenv.Must(t, err)
		for _, c := range line {
			want(t, "who is in line has a nonce and a TTL, and stands", c.Nonce != "" && c.Nonce != a.Nonce && c.TTL > 0, true)
		}
	})
}

// Whatever a value's entry holds can be replaced, and any text comes back as it was written.
func FuzzValue(f *testing.F) {
	f.Add([]byte("tenure-value/1 keep=-1\n"))
	f.Add([]byte("tenure-value/1 keep=1\ntenure-value/1 keep=1\ntext"))
	f.Add([]byte("no header"))
	f.Fuzz(func(t *testing.T, data []byte) {
		store, _ := holding(kvstore.Key{Kind: kvstore.Value, Name: "k"}, data)
		old, err := store.Value(t.Context(), "k")
		testenv.Must(t, err)
		want(t, "the value is the end of its entry", bytes.HasSuffix(data, old.Data), true)

		_, err = store.SwapValue(t.Context(), "k", old.Version, data, 0)
		want(t, "it is written", err == nil, utf8.Valid(data) && len(data) <= leader.MaxValueSize)
		if err == nil {
			got, err := store.Value(t.Context(), "k")
			testenv.Must(t, err)
			want(t, "it is read back", bytes.Equal(got.Data, data), true)
		}
	})
}
