// Postgresnode is one candidate of BenchmarkPostgresHandover.
//
//	postgresnode tenure|river|advisory URL
//
// It prints the time when it is elected. After a line of input it steps down. After
// another it prints when it began to do so, and stands again.
package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/pgstore"
)

var ctx = context.Background()

// A candidate's campaign blocks until it leads. Both methods return when their event happened.
type candidate interface {
	campaign() (elected time.Time)
	resign() (began time.Time)
}

func main() {
	join := map[string]func(url string) candidate{"tenure": joinTenure, "river": joinRiver, "advisory": joinAdvisory}
	c, orders := join[os.Args[1]](os.Args[2]), bufio.NewScanner(os.Stdin)
	for {
		fmt.Println(c.campaign().UnixNano())
		if !orders.Scan() {
			return
		}
		began := c.resign()
		if !orders.Scan() {
			return
		}
		fmt.Println(began.UnixNano())
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

type tenure struct {
	*leader.Elector
	changes <-chan leader.Status
}

func joinTenure(url string) candidate {
	store := must(pgstore.New(must(pgxpool.New(ctx, url))))
	e := must(leader.New(store, "bench", leader.WithAddress("127.0.0.1:8080"), leader.WithLogger(slog.New(slog.NewTextHandler(io.Discard, nil)))))
	check(e.Start())
	return tenure{e, e.Watch(ctx)}
}

func (t tenure) campaign() time.Time {
	for !t.IsLeader() {
		<-t.changes
	}
	return time.Now()
}

func (t tenure) resign() time.Time {
	began := time.Now()
	check(t.Resign(ctx))
	return began
}

// advisory is the recipe at its fastest: each candidate blocks on the lock.
type advisory struct{ *pgx.Conn }

func joinAdvisory(url string) candidate { return advisory{must(pgx.Connect(ctx, url))} }

func (a advisory) campaign() time.Time {
	must(a.Exec(ctx, "SELECT pg_advisory_lock(1)"))
	return time.Now()
}

func (a advisory) resign() time.Time {
	began := time.Now()
	must(a.Exec(ctx, "SELECT pg_advisory_unlock(1)"))
	return began
}
