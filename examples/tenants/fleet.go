package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tenure/tenure/examples/internal/demo"
)

// A fleet does the jobs of an orchestrator and a load balancer.
type fleet struct {
	url      string
	patience time.Duration
	orders   *ledger

	mu       sync.Mutex // held to change replicas, and to read it from another goroutine
	replicas []*replica // those that get requests
}

type replica struct {
	*demo.Replica
	requests sync.WaitGroup // those that the load balancer has under way
}

// change starts (+), stops (-) and kills (!) replicas, and prints the spread that follows.
func (f *fleet) change(changes string) error {
	began, actions := time.Now(), map[byte]func(string) error{'+': f.start, '-': f.stop, '!': f.kill}
	for change := range strings.FieldsSeq(changes) {
		if err := actions[change[0]](change[1:]); err != nil {
			return err
		}
	}
	spread, err := f.evenSpread()
	for ; err != nil; spread, err = f.evenSpread() {
		if err := f.orders.check(); err != nil {
			return err
		}
		if time.Since(began) > f.patience {
			return fmt.Errorf("no even spread within %v: %w", f.patience, err)
		}
		time.Sleep(20 * time.Millisecond)
	}
	fmt.Printf("%s  settled after %v\n", spread, time.Since(began).Round(10*time.Millisecond))
	return nil
}

// evenSpread returns a line for each replica, or an error unless the shares are equal and
// every tenant has one worker.
func (f *fleet) evenSpread() (lines string, err error) {
	var workers []string
	even := true
	for _, r := range f.replicas {
		var s share
		resp, err := client.Get("http://" + r.Addr + "/share") //nolint:bodyclose // decode closes it
		if err := decode(resp, err, &s); err != nil {
			return "", err
		}
		workers = append(workers, s.Workers...)
		even = even && s.Shards*len(f.replicas) == shards
		lines += fmt.Sprintf("  %s  %2d shards  %3d tenants  %s\n", r.ID, s.Shards, len(s.Workers), strings.Repeat("#", s.Shards))
	}
	slices.Sort(workers)
	if !even || len(workers) != tenants || len(slices.Compact(workers)) != tenants {
		return "", fmt.Errorf("the replicas have\n%s", lines)
	}
	return lines, nil
}

func (f *fleet) start(id string) error {
	r, err := demo.Start(id, f.url, f.orders.noteTaken)
	if err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.replicas = append(f.replicas, &replica{Replica: r})
	return nil
}

// stop is graceful. The other replicas forward requests to this one for as long as it owns shards.
func (f *fleet) stop(id string) error {
	r := f.remove(id)
	r.requests.Wait()
	return r.Stop()
}

func (f *fleet) kill(id string) error { return f.remove(id).Kill() }

func (f *fleet) stopAll() {
	for len(f.replicas) > 0 {
		_ = f.stop(f.replicas[0].ID) // the replica has printed its error
	}
}

// remove takes a replica out of the load balancer.
func (f *fleet) remove(id string) *replica {
	f.mu.Lock()
	defer f.mu.Unlock()
	i := slices.IndexFunc(f.replicas, func(r *replica) bool { return r.ID == id })
	r := f.replicas[i]
	f.replicas = slices.Delete(f.replicas, i, i+1)
	return r
}

var client = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: customers}, Timeout: time.Minute}

// post sends a request to any replica, and decodes the reply.
func (f *fleet) post(path, body string, reply *receipt) error {
	f.mu.Lock()
	r := f.replicas[rand.N(len(f.replicas))]
	r.requests.Add(1)
	f.mu.Unlock()
	defer r.requests.Done()
	resp, err := client.Post("http://"+r.Addr+path, "text/plain", strings.NewReader(body)) //nolint:bodyclose // decode closes it
	return decode(resp, err, reply)
}

func decode[T any](resp *http.Response, err error, reply *T) error {
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", resp.Status, body)
	}
	return errors.Join(err, json.Unmarshal(body, reply))
}
