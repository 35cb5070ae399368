package schedule_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/memstore"
	"github.com/tenure/tenure/schedule"
)

func Example() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	e, err := leader.New(memstore.New(), "billing")
	if err != nil {
		log.Fatal(err)
	}
	if err := e.Start(); err != nil {
		log.Fatal(err)
	}
	defer e.Stop(context.Background())
	sendInvoices := func(context.Context, time.Time) error { return nil }
	poll := func(ctx context.Context, _ time.Time) error {
		_, fenced := leader.Token(ctx)
		fmt.Println("polling, with a token:", fenced)
		cancel()
		return nil
	}

	s := schedule.New(e)
	if err := s.Add("poll", "@every 1s", poll); err != nil {
		log.Fatal(err)
	}
	// After an outage, make up for as much as a week.
	if err := s.Add("invoices", "CRON_TZ=Europe/Paris 0 3 * * *", sendInvoices, schedule.CatchUp(7)); err != nil {
		log.Fatal(err)
	}
	err = s.Run(ctx) // blocks until ctx ends or the elector stops

	fmt.Println(err)
	// Output:
	// polling, with a token: true
	// context canceled
}
