package asynqmw_test

import (
	"context"
	"fmt"
	"log"

	"github.com/alicebob/miniredis/v2"
	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"go.uber.org/fx"

	"github.com/tenure/tenure/asynqmw"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/memstore"
)

// setUp stands in for your Redis client and your started elector.
func setUp() (e *leader.Elector, rdb *redis.Client, tearDown func()) {
	server, err := miniredis.Run()
	if err != nil {
		log.Fatal(err)
	}
	rdb = redis.NewClient(&redis.Options{Addr: server.Addr()})
	if e, err = leader.New(memstore.New(), "billing"); err != nil {
		log.Fatal(err)
	}
	if err := e.Start(); err != nil {
		log.Fatal(err)
	}
	return e, rdb, func() {
		_ = e.Stop(context.Background())
		_ = rdb.Close()
		server.Close()
	}
}

func Example() {
	e, rdb, tearDown := setUp()
	defer tearDown()
	billed := make(chan string)
	bill := asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		_, fenced := leader.Token(ctx)
		billed <- fmt.Sprintf("%s, with a token: %v", task.Payload(), fenced)
		return nil
	})
	client := asynq.NewClientFromRedisClient(rdb)
	if _, err := client.Enqueue(asynq.NewTask("bill", []byte("invoice 7"))); err != nil {
		log.Fatal(err)
	}

	srv := asynqmw.NewServer(e, rdb, asynq.Config{Concurrency: 10})

	mux := asynq.NewServeMux()
	mux.Handle("bill", srv.Only(bill)) // or mux.Use(srv.Only), for every task

	if err := srv.Start(mux); err != nil {
		log.Fatal(err)
	}
	defer srv.Shutdown()

	fmt.Println(<-billed)
	// Output: invoice 7, with a token: true
}

func ExampleNewServer_fx() {
	e, rdb, tearDown := setUp()
	defer tearDown()
	app := fx.New(fx.NopLogger, fx.Invoke(func(lc fx.Lifecycle) {
		srv, mux := asynqmw.NewServer(e, rdb, asynq.Config{}), asynq.NewServeMux()
		mux.Use(srv.Only)
		lc.Append(fx.StartStopHook(func() error { return srv.Start(mux) }, srv.Shutdown))
	}))
	fmt.Println(app.Start(context.Background()), app.Stop(context.Background()))
	// Output: <nil> <nil>
}

func ExampleNew() {
	e, rdb, tearDown := setUp()
	defer tearDown()
	billed := make(chan string)
	bill := asynq.HandlerFunc(func(_ context.Context, task *asynq.Task) error {
		billed <- string(task.Payload())
		return nil
	})
	if _, err := asynq.NewClientFromRedisClient(rdb).Enqueue(asynq.NewTask("bill", []byte("invoice 7"))); err != nil {
		log.Fatal(err)
	}
	config, mux := asynq.Config{Concurrency: 10}, asynq.NewServeMux()

	guard := asynqmw.New(e, rdb, config)
	mux.Handle("bill", guard.Only(bill))
	if err := guard.Start(mux); err != nil {
		log.Fatal(err)
	}
	defer guard.Shutdown()

	server := asynq.NewServerFromRedisClient(rdb, config)
	if err := server.Start(mux); err != nil {
		log.Fatal(err)
	}
	defer server.Shutdown()

	fmt.Println(<-billed)
	// Output: invoice 7
}

func ExampleServer_Queue() {
	e, rdb, tearDown := setUp()
	defer tearDown()
	srv := asynqmw.NewServer(e, rdb, asynq.Config{})
	client := asynq.NewClientFromRedisClient(rdb)

	task := asynq.NewTask("bill", []byte("invoice 7"))
	info, err := client.Enqueue(task, srv.Queue("default"))
	if err != nil {
		log.Fatal(err)
	}

	fmt.Println(info.Queue)
	// Output: leader.v1:billing:default
}

func ExampleScheduler() {
	e, rdb, tearDown := setUp()
	defer tearDown()

	s := asynqmw.NewScheduler(e, rdb)
	err := s.Register("invoices", "CRON_TZ=UTC 0 3 * * *", asynq.NewTask("bill", nil),
		asynqmw.CatchUp(7)) // after an outage, make up for as much as a week
	if err != nil {
		log.Fatal(err)
	}
	if err := s.Start(); err != nil {
		log.Fatal(err)
	}
	defer s.Shutdown()

	fmt.Println(s.Register("invoices", "@hourly", asynq.NewTask("bill", nil)))
	// Output: asynqmw: entry "invoices" is already registered
}
