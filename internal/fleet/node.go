package fleet

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/tenure/tenure/leader"
)

const configVariable = "TENURE_FLEET_NODE"

// A Config describes one node.
type Config struct {
	ID  string
	URL string // for the function given to Main
	TTL time.Duration
	// Interval is how often it asks whether it leads, and so the shortest overlap that shows for certain.
	Interval time.Duration
}

// Main runs the process as a node if a Fleet started it, and otherwise returns.
// Call it first in TestMain.
func Main(open func(url string) (leader.Store, error)) {
	text, ok := os.LookupEnv(configVariable)
	if !ok {
		return
	}
	if err := runNode(text, open); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// runNode prints a line for each interval in which it is told that it leads.
func runNode(text string, open func(url string) (leader.Store, error)) error {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGUSR1)
	var c Config
	if err := json.Unmarshal([]byte(text), &c); err != nil {
		return err
	}
	store, err := open(c.URL)
	if err != nil {
		return err
	}
	e, err := leader.New(store, Election, leader.WithID(c.ID), leader.WithTTL(c.TTL))
	if err != nil {
		return err
	}
	if err := e.Start(); err != nil {
		return err
	}
	ctx := context.Background()
	go func() {
		for s := range e.Watch(ctx) {
			fmt.Printf("sees %d\n", s.Leader.Token)
		}
	}()
	go func() {
		for range time.Tick(c.Interval) {
			before := time.Now()
			_ = e.Do(ctx, func(ctx context.Context) error { // fails on a follower
				token, _ := leader.Token(ctx)
				fmt.Printf("leads %d %d %d\n", token, before.UnixNano(), time.Now().UnixNano())
				return nil
			})
		}
	}()
	for <-signals == syscall.SIGUSR1 {
		if err := e.Resign(ctx); err != nil {
			fmt.Fprintln(os.Stderr, "resign:", err)
		}
	}
	if err := e.Stop(ctx); err != nil {
		return err
	}
	return store.Close()
}
