package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"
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
	id, addr string
	cmd      *exec.Cmd
	stdin    io.Closer
	requests sync.WaitGroup // those that the load balancer has under way
	output   sync.WaitGroup
}

// change starts (+), stops (-) and kills (!) replicas, and prints the spread that follows.
func (f *fleet) change(changes string) error {
	began, actions := time.Now(), map[byte]func(string) error{'+': f.start, '-': f.stop, '!': f.kill}
	for change := range strings.FieldsSeq(changes) {
		if err := actions[change[0]](change[1:]); err != nil {
			return fmt.Errorf("replica %s: %w", change[1:], err)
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

// evenSpread returns a line for each replica, or an error unless the shares are even and
// every tenant has one worker.
func (f *fleet) evenSpread() (lines string, err error) {
	var (
		owned   []int
		workers []string
	)
	for _, r := range f.replicas {
		var s share
		resp, err := client.Get("http://" + r.addr + "/share") //nolint:bodyclose // decode closes it
		if err := decode(resp, err, &s); err != nil {
			return "", err
		}
		owned, workers = append(owned, s.Shards), append(workers, s.Workers...)
		lines += fmt.Sprintf("  %s  %2d shards  %3d tenants  %s\n", r.id, s.Shards, len(s.Workers), strings.Repeat("#", s.Shards))
	}
	slices.Sort(workers)
	if len(workers) != tenants || len(slices.Compact(workers)) != tenants || slices.Max(owned)-slices.Min(owned) > 1 {
		return "", fmt.Errorf("the replicas have\n%s", lines)
	}
	return lines, nil
}

func (f *fleet) start(id string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	r := &replica{id: id, cmd: exec.Command(self, os.Args[1:]...)}
	r.cmd.Env, r.cmd.Stderr = append(os.Environ(), idVariable+"="+id, urlVariable+"="+f.url), os.Stderr
	stdin, err1 := r.cmd.StdinPipe()
	stdout, err2 := r.cmd.StdoutPipe()
	if err := errors.Join(err1, err2, r.cmd.Start()); err != nil {
		return err
	}
	lines := bufio.NewScanner(stdout)
	if !lines.Scan() {
		return fmt.Errorf("it did not start: %w", r.cmd.Wait())
	}
	r.stdin, r.addr = stdin, lines.Text()
	r.output.Go(func() {
		for lines.Scan() {
			f.orders.noteTaken(lines.Text())
		}
	})
	f.mu.Lock()
	defer f.mu.Unlock()
	f.replicas = append(f.replicas, r)
	return nil
}

// stop is graceful. The other replicas forward requests to this one for as long as it owns shards.
func (f *fleet) stop(id string) error {
	r := f.remove(id)
	r.requests.Wait()
	return errors.Join(r.stdin.Close(), r.wait())
}

func (f *fleet) kill(id string) error {
	r := f.remove(id)
	err := r.cmd.Process.Kill()
	_ = r.wait() // it reports the kill
	return err
}

func (f *fleet) stopAll() {
	for len(f.replicas) > 0 {
		_ = f.stop(f.replicas[0].id) // the replica has printed its error
	}
}

func (r *replica) wait() error {
	r.output.Wait()
	return r.cmd.Wait()
}

// remove takes a replica out of the load balancer.
func (f *fleet) remove(id string) *replica {
	f.mu.Lock()
	defer f.mu.Unlock()
	i := slices.IndexFunc(f.replicas, func(r *replica) bool { return r.id == id })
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
	resp, err := client.Post("http://"+r.addr+path, "text/plain", strings.NewReader(body)) //nolint:bodyclose // decode closes it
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
