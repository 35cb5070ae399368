package main

import (
	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"go.uber.org/fx"

	"github.com/tenure/tenure/asynqmw"
	leaderfx "github.com/tenure/tenure/fxmodule"
	"github.com/tenure/tenure/leader"
)

// The types of task.
const (
	billTask   = "bill"
	reportTask = "report"
)

// runTasks runs all that happens in the background.
func runTasks(lc fx.Lifecycle, s settings, e *leader.Elector, rdb *redis.Client, b *billing) error {
	server := asynqmw.NewServer(e, rdb, asynq.Config{Concurrency: 10, LogLevel: asynq.WarnLevel})
	scheduler := asynqmw.NewScheduler(e, rdb)

	mux := asynq.NewServeMux()
	mux.Handle(billTask, server.Only(asynq.HandlerFunc(b.bill))) // on the leader
	mux.HandleFunc(reportTask, b.report)                         // on any replica

	lc.Append(fx.StartStopHook(func() error { return server.Start(mux) }, server.Shutdown))
	lc.Append(fx.StartStopHook(scheduler.Start, scheduler.Shutdown))
	lc.Append(leaderfx.WhileLeader(e, b.reconcile))
	return scheduler.Register("report", s.schedule, asynq.NewTask(reportTask, nil), asynqmw.CatchUp(10))
}
