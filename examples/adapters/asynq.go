package main

import (
	"context"
	"fmt"
	"io"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/tenure/tenure/asynqmw"
)

// showAsynq runs the same server on two nodes. Whichever of them fetches a task, the
// leader runs it.
func showAsynq(ctx context.Context, rdb *redis.Client, out io.Writer) error {
	const queue = "asynq-example"
	billedBy := make(chan string, 1)
	for _, id := range []string{"a", "b"} {
		e, leave, err := join(ctx, rdb, "asynq-example", id, "")
		if err != nil {
			return err
		}
		defer leave()
		fmt.Fprintf(out, "%s is the %s\n", id, e.Status().Role)

		srv := asynqmw.NewServer(e, rdb, asynq.Config{Queues: map[string]int{queue: 1}, LogLevel: asynq.WarnLevel})
		mux := asynq.NewServeMux()
		mux.Handle("bill", srv.Only(asynq.HandlerFunc(func(ctx context.Context, _ *asynq.Task) error {
			select {
			case billedBy <- id:
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		})))
		if err := srv.Start(mux); err != nil {
			return err
		}
		defer srv.Shutdown()
		defer e.Stop(ctx) // The elector stops first, so that it hands over while the server still runs.
	}

	client := asynq.NewClientFromRedisClient(rdb)
	for invoice := 1; invoice <= 3; invoice++ {
		if _, err := client.Enqueue(asynq.NewTask("bill", fmt.Append(nil, invoice)), asynq.Queue(queue)); err != nil {
			return err
		}
		select {
		case id := <-billedBy:
			fmt.Fprintf(out, "%s billed invoice %d\n", id, invoice)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
