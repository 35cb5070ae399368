package pgstore_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/pgstore"
)

const password = "hunter2"

// failsWith waits until e's error has all the parts.
func (d database) failsWith(e *leader.Elector, parts ...string) {
	d.Helper()
	testenv.Eventually(d, fmt.Sprintf("an error with %q", parts), func() bool {
		text := fmt.Sprint(e.Status().Err)
		if strings.Contains(text, password) {
			d.Fatal("the password is shown: ", text)
		}
		for _, part := range parts {
			if !strings.Contains(text, part) {
				return false
			}
		}
		return true
	})
}

func TestBadInput(t *testing.T) {
	foreignTable := func(name, columns string) func(database) {
		return func(d database) {
			d.sql(fmt.Sprintf("CREATE TABLE %s (%s); INSERT INTO %[1]s DEFAULT VALUES", name, columns))
			d.failsWith(d.elect(), "other columns", "rename that table")
			if tables, rows := d.number(countTables), d.number("SELECT count(*) FROM "+name); tables != 1 || rows != 1 {
				d.Errorf("there are %d tables, and %d rows in the user's", tables, rows)
			}
		}
	}
	eachWithDatabase(t, map[string]func(database){
		"a wrong password": func(d database) {
			d.url = strings.Replace(d.url, "postgres@", "stranger:"+password+"@", 1)
			d.failsWith(d.elect(), "password authentication failed", "check the user and password")
		},
		"a missing database": func(d database) {
			d.url = strings.Replace(d.url, "/test_", "/missing_", 1)
			d.failsWith(d.elect(), "does not exist", "create the database")
		},
		"a read-only database": func(d database) {
			d.url += "&default_transaction_read_only=on"
			d.failsWith(d.elect(), "read-only", "default_transaction_read_only")
		},
		"a user's tenure_entries": foreignTable("tenure_entries", "id int, name text"),
		"a user's tenure_epoch":   foreignTable("tenure_epoch", "id int"),
		"a logged tenure_epoch": func(d database) {
			d.sql(strings.Replace(pgstore.Schema, "CREATE UNLOGGED", "CREATE", 1))
			e := d.elect()
			d.failsWith(e, "SET UNLOGGED")
			d.sql("ALTER TABLE tenure_epoch SET UNLOGGED")
			testenv.Leads(d, e)
		},
		"a newer format": func(d database) {
			d.sql(pgstore.Schema + `INSERT INTO tenure_entries VALUES ('', 'record', 'jobs', '', '{"format":2}', 'theirs', '', now())`)
			d.failsWith(d.elect(), "format 2", "upgrade this node")
			if d.number("SELECT count(*) FROM tenure_entries WHERE rev = 'theirs'") != 1 {
				d.Error("the record was changed")
			}
		},
		"a locked table": func(d database) {
			d.sql(pgstore.Schema)
			tx, err := testenv.PostgresPool(d, d.url).Begin(d.Context())
			testenv.Must(d, err)
			defer func() { _ = tx.Rollback(d.Context()) }()
			_, err = tx.Exec(d.Context(), "LOCK tenure_entries")
			testenv.Must(d, err)
			d.failsWith(d.elect(), "another transaction has locked")
		},
		"URLs as people type them": func(d database) {
			host, port, _ := strings.Cut(d.server.Addr, ":")
			for _, d.url = range []string{
				" " + d.url + "\n",
				strings.Replace(d.url, "postgres:", "PostgreSQL:", 1),
				strings.Replace(d.url, "?", "/?", 1),
				d.url + "&pool_max_conns=1&default_query_exec_mode=exec&target_session_attrs=read-write",
				fmt.Sprintf("host=%s port=%s user=postgres", host, port),
			} {
				if _, err := d.open().Value(d.Context(), "key"); err != nil {
					d.Errorf("%q: %v", d.url, err)
				}
			}
		},
	})
}

var badURLs = []string{
	"mysql://app:hunter2@127.0.0.1/db",
	"jdbc:postgresql://app:hunter2@127.0.0.1/db?sslmode=disable",
	"app:hunter2@127.0.0.1/db?sslmode=disable",
	"postgres://app:p@hunter2@127.0.0.1/db",
	"postgres://app:12/hunter2@127.0.0.1/db",
	"postgres://app:hunter2%zz@127.0.0.1/db",
	"postgres://app:hunter2/db",
	"postgres://app:hunter2@127.0.0.1/db?sslmode=maybe",
	"host=127.0.0.1 password = hunter2 port=x",
	"host=127.0.0.1 password=a hunter2",
}

func TestOpenRefusesWithoutShowingThePassword(t *testing.T) {
	for _, url := range badURLs {
		_, err := pgstore.Open(url)
		_, optionErr := pgstore.Open("postgres://127.0.0.1/db", pgstore.WithListenURL(url))
		for _, err := range []error{err, optionErr} {
			if text := fmt.Sprint(err); !strings.Contains(text, "write it like") || strings.Contains(text, password) {
				t.Errorf("%s: %v", url, err)
			}
		}
	}
}

func TestBadOptions(t *testing.T) {
	for _, opt := range []pgstore.Option{nil, pgstore.WithPrefix("a\x00"), pgstore.WithPrefix(strings.Repeat("p", 257))} {
		if _, err := pgstore.Open("postgres://127.0.0.1/db", opt); err == nil {
			t.Error("a bad option was taken")
		}
	}
	if _, err := pgstore.New(nil); err == nil {
		t.Error("a nil pool was taken")
	}
}

// Open does no I/O, so this connects to nothing.
func FuzzOpen(f *testing.F) {
	for _, seed := range []string{"", "@", "/", "?", "%", "#", " ", ":", "?a=b", "12/"} {
		f.Add(seed, seed)
	}
	f.Fuzz(func(t *testing.T, before, after string) {
		store, err := pgstore.Open("postgres://app:" + before + password + after + "@127.0.0.1/db")
		if err == nil {
			testenv.Must(t, store.Close())
		} else if strings.Contains(err.Error(), password) {
			t.Error(err)
		}
	})
}
