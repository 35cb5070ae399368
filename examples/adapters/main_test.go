package main

import (
	"io"
	"regexp"
	"strings"
	"testing"

	"github.com/tenure/tenure/internal/testenv"
)

const routes = `a is the leader, at http://127.0.0.1:\d+
(  POST /\w+ +200 served by a with token [1-9]\d+
){3}b is the follower, .*
  POST /only     503 {"error":"not_leader".*
  POST /redirect 307 http://127.0.0.1:\d+/redirect
  POST /proxy    200 served by a with token [1-9]\d+
`

func TestEachExampleShowsItsAdapter(t *testing.T) {
	for name, want := range map[string]string{
		"http":  routes,
		"gin":   routes,
		"asynq": "a is the leader\nb is the follower\na billed invoice 1\na billed invoice 2\na billed invoice 3\n",
		"fx": "a starts its server\na leads\nb starts its server\na steps down\n" +
			"(a stops its server\nb leads|b leads\na stops its server)\nb steps down\nb stops its server\n",
	} {
		check := func(t *testing.T, url ...string) {
			var out testenv.Buffer
			testenv.Must(t, run(append([]string{name}, url...), &out))
			if !regexp.MustCompile("^" + want + "$").MatchString(out.String()) {
				t.Errorf("got:\n%s\nwant:\n%s", &out, want)
			}
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			check(t)
			if !testing.Short() {
				check(t, testenv.StartRedis(t).URL())
			}
		})
	}
}

func TestBadArgumentsAreRefused(t *testing.T) {
	for args, want := range map[string]string{"": "usage", "chi": "usage", "fx a b": "usage", "fx localhost": "not valid"} {
		if err := run(strings.Fields(args), io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", args, err, want)
		}
	}
}
