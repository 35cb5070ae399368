// Failover runs three Gin replicas as processes and sends requests to all of them.
// It stops the first leader gracefully, kills the second, and fails if it ever
// sees two leaders.
//
//	go run ./examples/failover
//	go run ./examples/failover -redis redis://127.0.0.1:6379
//	go run ./examples/failover -store zk://127.0.0.1:2181/tenure
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"time"

	"github.com/tenure/tenure/examples/internal/demo"
	"github.com/tenure/tenure/internal/witness"
)

const (
	ttl      = 2 * time.Second
	patience = 5 * ttl
)

func main() {
	log.SetFlags(0)
	url := flag.String("redis", "", "`URL` of a Redis (default: an embedded one)")
	flag.StringVar(url, "store", "", "`URL` of any store")
	flag.Parse()

	var err error
	switch id, store := demo.AsReplica(); {
	case id != "":
		err = serve(id, store)
	case flag.NArg() > 0:
		err = errors.New("unexpected argument: give a URL with -redis or -store")
	default:
		err = run(*url)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func run(url string) error {
	url, stop, err := demo.Redis(url)
	if err != nil {
		return err
	}
	defer stop()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()

	fmt.Printf("Starting three replicas with a TTL of %v. A first election takes one TTL.\n", ttl)
	var seen witness.Witness
	replicas, since := map[string]*demo.Replica{}, time.Now()
	for _, id := range []string{"a", "b", "c"} {
		r, err := demo.Start(id, url, func(string) {})
		if err != nil {
			return err
		}
		defer r.Stop() // By then it has usually been stopped or killed.
		replicas[id] = r
		go sendRequests(ctx, r, &seen)
	}

	var term witness.Term
	for _, step := range []struct {
		what string
		do   func(*demo.Replica) error
	}{
		{"Stopping %s gracefully.\n", (*demo.Replica).Stop},
		{"Killing %s.\n", (*demo.Replica).Kill},
		{"Stopping %s.\n", (*demo.Replica).Stop},
	} {
		if term, err = nextTerm(&seen, term); err != nil {
			return err
		}
		fmt.Printf("  %s leads with token %d, after %v\n", term.Node, term.Token, term.First.Sub(since).Round(100*time.Microsecond))
		time.Sleep(ttl / 2)
		fmt.Printf(step.what, term.Node)
		since = time.Now()
		if err := step.do(replicas[term.Node]); err != nil {
			return err
		}
	}
	if err := seen.Check(); err != nil {
		return err
	}
	fmt.Println("Never two leaders, and every token higher than the last.")
	return nil
}

func nextTerm(seen *witness.Witness, last witness.Term) (witness.Term, error) {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if err := seen.Check(); err != nil {
			return last, err
		}
		if terms := seen.Terms(); len(terms) > 0 && terms[len(terms)-1].Node != last.Node {
			return terms[len(terms)-1], nil
		}
	}
	return last, fmt.Errorf("no new leader within %v", patience)
}

// sendRequests reports each request that the replica serves as leader.
func sendRequests(ctx context.Context, r *demo.Replica, seen *witness.Witness) {
	for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
		sent := time.Now()
		resp, err := http.Post("http://"+r.Addr+"/work", "", nil)
		if err != nil {
			continue
		}
		var token int64
		if _, err := fmt.Fscan(resp.Body, &token); err == nil && resp.StatusCode == http.StatusOK {
			seen.Saw(r.ID, token, sent, time.Now())
		}
		_, _ = io.Copy(io.Discard, resp.Body) // so that the connection is used again
		_ = resp.Body.Close()
	}
}
