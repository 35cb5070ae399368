package main

import (
	"context"
	"log/slog"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
)

// riverClient has the default settings. River does not export its elector, so the
// times are those of its log records. The time that the client takes to stop its
// other services does not count.
type riverClient struct {
	slog.Handler
	client             *river.Client[pgx.Tx]
	elected, resigning chan time.Time
}

// idleJob is there because a client without a worker does not start.
type idleJob struct{}

func (idleJob) Kind() string { return "idle" }

func joinRiver(url string) candidate {
	driver := riverpgxv5.New(must(pgxpool.New(ctx, url)))
	r := &riverClient{Handler: slog.DiscardHandler, elected: make(chan time.Time, 1), resigning: make(chan time.Time, 1)}
	must(must(rivermigrate.New(driver, &rivermigrate.Config{Logger: slog.New(r)})).Migrate(ctx, rivermigrate.DirectionUp, nil))
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(context.Context, *river.Job[idleJob]) error { return nil }))
	r.client = must(river.NewClient(driver, &river.Config{
		Logger: slog.New(r), Workers: workers, Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 1}},
	}))
	return r
}

func (r *riverClient) campaign() time.Time {
	check(r.client.Start(ctx))
	return <-r.elected
}

// resign stops the client, since one that merely resigns is elected again at once.
func (r *riverClient) resign() time.Time {
	check(r.client.Stop(ctx))
	return <-r.resigning
}

func (*riverClient) Enabled(context.Context, slog.Level) bool { return true }

func (r *riverClient) Handle(_ context.Context, record slog.Record) error {
	switch {
	case strings.HasSuffix(record.Message, "Gained leadership"):
		r.elected <- record.Time
	case strings.HasSuffix(record.Message, "Attempting to resign leadership"):
		r.resigning <- record.Time
	}
	return nil
}
