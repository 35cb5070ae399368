// Node is one replica, written as the released manual says. The tests build it against
// the release and against the present code.
//
//	node REDIS-ADDRESS ID [observe] [fetch]
//
// With "observe" it never leads. With "fetch" it runs an asynq server of its own.
// It appends each run of a task to the Redis list "runs", and stops on SIGTERM.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/tenure/tenure/asynqmw"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/redisstore"
)

func main() {
	if err := run(os.Args[1], os.Args[2], os.Args[3:]); err != nil {
		log.Fatal(err)
	}
}

func run(addr, id string, flags []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	rdb := redis.NewClient(&redis.Options{Addr: addr})
	defer rdb.Close()
	store, err := redisstore.New(rdb)
	if err != nil {
		return err
	}
	defer store.Close()
	opts := []leader.Option{leader.WithID(id), leader.WithTTL(5 * time.Second)}
	if slices.Contains(flags, "observe") {
		opts = append(opts, leader.WithObserveOnly())
	}
	e, err := leader.New(store, "billing jobs", opts...)
	if err != nil {
		return err
	}

	config := asynq.Config{Concurrency: 4, TaskCheckInterval: 50 * time.Millisecond, DelayedTaskCheckInterval: time.Second}
	guard := asynqmw.New(e, rdb, config)
	handler := guard.Only(asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		what := string(task.Payload()) + task.Headers()["header"]
		if tick, ok := asynqmw.Tick(ctx); ok {
			what = fmt.Sprint("tick:", tick.Unix())
		}
		return rdb.RPush(ctx, "runs", id+" "+what).Err()
	}))
	scheduler := asynqmw.NewScheduler(e, rdb)
	err = scheduler.Register("clock", "@every 1s", asynq.NewTask("job", nil), guard.Queue("default"), asynqmw.CatchUp(asynqmw.MaxCatchUp))
	if err := errors.Join(err, guard.Start(handler), scheduler.Start(), e.Start()); err != nil {
		return err
	}
	defer guard.Shutdown()
	defer scheduler.Shutdown()
	if slices.Contains(flags, "fetch") {
		server := asynq.NewServerFromRedisClient(rdb, config)
		if err := server.Start(handler); err != nil {
			return err
		}
		defer server.Shutdown()
	}
	<-ctx.Done()
	return e.Stop(context.Background())
}
