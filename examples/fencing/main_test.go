package main

import (
	"regexp"
	"strings"
	"testing"

	"github.com/tenure/tenure/internal/testenv"
)

var story = regexp.MustCompile(`^write "from a" with token (\d{16}): accepted
a stalls .*
write "from b" with token (\d{16}): accepted
a wakes up
write "from a, too late" with token (\d{16}): refused
the ledger ends with "from b"
$`)

func TestStaleLeaderIsRefused(t *testing.T) {
	for name, url := range map[string]func(*testing.T) string{
		"embedded":   func(*testing.T) string { return "" },
		"Redis":      func(t *testing.T) string { return testenv.StartRedis(t).URL() },
		"PostgreSQL": func(t *testing.T) string { return testenv.StartPostgres(t).URL() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var out strings.Builder
			testenv.Must(t, run(url(t), &out))
			if m := story.FindStringSubmatch(out.String()); m == nil || m[1] != m[3] || m[1] >= m[2] {
				t.Error(&out)
			}
		})
	}
}
