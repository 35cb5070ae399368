package zkstore

import (
	"net/url"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/tenure/tenure/leader"
)

func FuzzLeaderPath(f *testing.F) {
	for _, name := range []string{"billing", ".", "..", "a/b", "%2F", "a{state}", "zookeeper", "🗳 ü"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if name == "" || !utf8.ValidString(name) {
			return
		}
		path := leaderPath("", name)
		if back, err := url.PathUnescape(path[1:]); err != nil || back != name || strings.Count(path, "/") != 1 {
			t.Fatalf("%q became %q", name, path)
		}
		if clean, err := cleanRoot(path); len(path) <= maxRoot && clean != path {
			t.Fatalf("%q became %q, which is no valid path: %v", name, path, err)
		}
	})
}

func FuzzCleanRoot(f *testing.F) {
	for _, path := range []string{"", "a//b/", "a/../b", "zookeeper", "\xff"} {
		f.Add(path)
	}
	f.Fuzz(func(t *testing.T, path string) {
		root, _ := cleanRoot(path)
		if !utf8.ValidString(root) || strings.Contains(root+"/", "//") || strings.Contains(root+"/", "/../") || strings.ContainsAny(root, "{}\x00") {
			t.Fatalf("%q became %q", path, root)
		}
	})
}

func FuzzParseRecord(f *testing.F) {
	f.Add(record{epoch: "E", Record: leader.Record{State: leader.Held, Version: "V", Token: 1 << 60, ID: "<\"ü>"}}.encode())
	f.Add([]byte(`{"format":1,"state":"free","version":"V","epoch":"../x"}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		if id := foreignID(data); id == "" || len(id) > maxID || !utf8.ValidString(id) || strings.ContainsFunc(id, unicode.IsControl) {
			t.Fatalf("a classic node's ID is %q", id)
		}
		rec, err := parseRecord(data)
		if err != nil {
			return
		}
		if again, err := parseRecord(rec.encode()); again != rec || strings.ContainsAny(rec.epoch, "/.") {
			t.Fatalf("%+v came back as %+v, %v", rec, again, err)
		}
	})
}

func FuzzParseSeat(f *testing.F) {
	f.Add("N_-5_0000000012", []byte(`{"format":1,"ttl_ms":5000,"id":"a"}`))
	f.Add("N_99999999999_1", []byte(`[]`))
	f.Fuzz(func(t *testing.T, name string, data []byte) {
		s, ok := parseSeat(name)
		if !ok || !s.fill(data) {
			return
		}
		again, ok := parseSeat(seatPrefix(s.Candidate) + "0000000001")
		if !ok || !again.fill(seatData(s.Candidate)) || again.Candidate != s.Candidate {
			t.Fatalf("%+v came back as %+v", s, again)
		}
	})
}

func FuzzParseValue(f *testing.F) {
	f.Add(value{Value: leader.Value{Data: []byte("two\nlines"), Version: "V"}, keep: 1}.encode())
	f.Add([]byte(`{"format":1,"version":"../x","keep_ms":9223372036854775807}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		v, err := parseValue(data)
		if err != nil {
			return
		}
		again, err := parseValue(v.encode())
		if string(again.Data) != string(v.Data) || again.Version != v.Version || again.keep != v.keep || strings.ContainsAny(v.Version, "/.") {
			t.Fatalf("%+v came back as %+v, %v", v, again, err)
		}
	})
}
