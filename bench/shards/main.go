// Shards is one node that stands in many elections. It is a program of its own, so
// that the peers' code does not count as its memory, and it builds on the last release too.
//
//	shards ADDRESS ELECTIONS STOPPERS
//
// It answers each line of input with the elections that it leads, the terms that
// have ended, its peak memory and its CPU time. The line "stop" stops them all,
// so many at a time.
package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/redisstore"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func stop(electors []*leader.Elector, atOnce int) {
	var stoppers sync.WaitGroup
	for first := range atOnce {
		stoppers.Go(func() {
			for i := first; i < len(electors); i += atOnce {
				check(electors[i].Stop(context.Background()))
			}
		})
	}
	stoppers.Wait()
}

func main() {
	n, err := strconv.Atoi(os.Args[2])
	check(err)
	atOnce, err := strconv.Atoi(os.Args[3])
	check(err)
	store, err := redisstore.Open(fmt.Sprintf("redis://%s?client_name=node%d", os.Args[1], os.Getpid()))
	check(err)
	logger := slog.New(slog.NewTextHandler(io.Discard, nil))
	electors := make([]*leader.Elector, n)
	for i := range electors {
		electors[i], err = leader.New(store, fmt.Sprint("shard-", i), leader.WithTTL(10*time.Second), leader.WithLogger(logger))
		check(err)
		check(electors[i].Start())
	}
	for orders := bufio.NewScanner(os.Stdin); orders.Scan(); {
		var leads, ended uint64
		for _, e := range electors {
			if e.IsLeader() {
				leads++
			}
			for _, count := range e.Stats().TermsEnded {
				ended += count
			}
		}
		if orders.Text() == "stop" {
			stop(electors, atOnce)
		}
		var usage syscall.Rusage
		check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		var memory runtime.MemStats // On Linux, Maxrss would start at that of the parent.
		runtime.ReadMemStats(&memory)
		fmt.Println(leads, ended, memory.Sys, usage.Utime.Nano()+usage.Stime.Nano())
	}
}
