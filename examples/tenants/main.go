// Tenants runs a worker for each of 300 tenants on replicas that are real processes, and
// sends orders for all tenants to all replicas. It scales from three replicas to five and
// back, replaces each in turn, and kills one. After each step it prints the spread.
//
// It fails if a tenant ever has two owners, if an order is taken twice, or if one fails
// before the kill. replica.go is the part that a service would have.
//
//	go run ./examples/tenants
//	go run ./examples/tenants -store postgres://127.0.0.1/postgres
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"time"

	"github.com/tenure/tenure/examples/internal/demo"
)

const (
	tenants = 300
	shards  = 30 // Two, three and five replicas can share these equally.
)

func main() {
	log.SetFlags(0)
	url := flag.String("store", "", "`URL` of a store (default: an embedded Redis)")
	ttl := flag.Duration("ttl", 5*time.Second, "how long a crashed replica keeps its shards")
	flag.Parse()

	var err error
	switch id, store := demo.AsReplica(); {
	case id != "":
		err = serve(id, store, *ttl)
	case flag.NArg() > 0:
		err = errors.New("unexpected argument: give a URL with -store")
	default:
		err = run(*url, *ttl)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func run(url string, ttl time.Duration) error {
	url, stopRedis, err := demo.Redis(url)
	if err != nil {
		return err
	}
	defer stopRedis()
	orders := newLedger()
	f := &fleet{url: url, patience: 30*time.Second + 2*ttl, orders: orders}
	defer f.stopAll()

	fmt.Printf("Starting three replicas for %d tenants in %d shards. A new group waits one TTL, %v.\n", tenants, shards, ttl)
	if err := f.change("+a +b +c"); err != nil {
		return err
	}
	stopOrders := f.sendOrders()
	defer stopOrders()
	for _, step := range []struct{ what, changes string }{
		{"Scaling up to five.", "+d +e"},
		{"Scaling down to three.", "-a -b"},
		{"Replacing each replica in turn.", "+f -c +g -d +h -e"},
	} {
		time.Sleep(time.Second)
		fmt.Println(step.what)
		if err := f.change(step.changes); err != nil {
			return err
		}
	}
	time.Sleep(time.Second)
	taken, failed := orders.count()
	if len(failed) > 0 {
		return fmt.Errorf("%d orders failed, the first because: %w", len(failed), failed[0])
	}
	fmt.Printf("So far %d orders were taken, and none failed.\n", taken)

	fmt.Println("Killing f. Its shards have no owner for up to one TTL, and their orders wait.")
	if err := f.change("!f"); err != nil {
		return err
	}
	stopOrders()
	f.stopAll()
	if err := orders.check(); err != nil {
		return err
	}
	_, failed = orders.count()
	fmt.Printf("The kill cut off %d orders. None was taken twice, and no tenant ever had two owners.\n", len(failed))
	return nil
}
