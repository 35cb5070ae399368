// Fencing shows what only the token can do. A leader stalls just before a write,
// another takes over, and the first wakes up and writes. The fence refuses it.
//
//	go run ./examples/fencing
//	go run ./examples/fencing redis://127.0.0.1:6379
//	go run ./examples/fencing postgres://postgres@127.0.0.1/postgres
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/tenure/tenure/leader"
)

const ttl = 2 * time.Second

// A ledger is the data that only the leader may change. Here the election is on the
// same server, but it could be on any store.
type ledger interface {
	openStore() (leader.Store, error)
	append(ctx context.Context, entry string) error
	last(ctx context.Context) (string, error)
	close()
}

func main() {
	log.SetFlags(0)
	slog.SetLogLoggerLevel(slog.LevelError)
	if len(os.Args) > 2 {
		log.Fatal("usage: fencing [Redis or PostgreSQL URL]")
	}
	if err := run(strings.TrimSpace(strings.Join(os.Args[1:], "")), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(url string, out io.Writer) error {
	open := openRedis
	if strings.HasPrefix(strings.ToLower(url), "postgres") {
		open = openPostgres
	}
	books, err := open(url)
	if err != nil {
		return err
	}
	defer books.close()

	write := func(work context.Context, entry string) error {
		outcome := "accepted"
		// A write that is already on its way cannot be cancelled.
		if err := books.append(context.WithoutCancel(work), entry); errors.Is(err, leader.ErrFenced) {
			outcome = "refused"
		} else if err != nil {
			return err
		}
		token, _ := leader.Token(work)
		fmt.Fprintf(out, "write %q with token %d: %s\n", entry, token, outcome)
		return nil
	}

	return lead(books, "a", func(workOfA context.Context, storeOfA leader.Store) error {
		if err := write(workOfA, "from a"); err != nil {
			return err
		}
		fmt.Fprintln(out, "a stalls before its next write, and its lease runs out")
		if err := storeOfA.Close(); err != nil { // like a paused process, it renews no more
			return err
		}
		if err := lead(books, "b", func(workOfB context.Context, _ leader.Store) error { return write(workOfB, "from b") }); err != nil {
			return err
		}
		fmt.Fprintln(out, "a wakes up")
		if err := write(workOfA, "from a, too late"); err != nil {
			return err
		}
		entry, err := books.last(context.Background())
		fmt.Fprintf(out, "the ledger ends with %q\n", entry)
		return err
	})
}

// lead starts a node, and runs fn as a unit of work once that node leads.
func lead(books ledger, id string, fn func(context.Context, leader.Store) error) error {
	store, err := books.openStore()
	if err != nil {
		return err
	}
	defer store.Close()
	e, err := leader.New(store, "fencing-example", leader.WithID(id), leader.WithTTL(ttl))
	if err != nil {
		return err
	}
	if err := e.Start(); err != nil {
		return err
	}
	defer e.Stop(context.Background())

	ctx, cancel := context.WithTimeout(context.Background(), 10*ttl)
	defer cancel()
	for status := range e.Watch(ctx) {
		if status.Role == leader.RoleLeader {
			return e.Do(context.Background(), func(work context.Context) error { return fn(work, store) })
		}
	}
	return errors.Join(fmt.Errorf("%s did not become the leader", id), e.Status().Err)
}
