// Shardnode is one node of the benchmarks of shards, in a Tenure group or a Kafka one.
//
//	shardnode URL SHARDS
//
// It answers each line of input with one line of numbers:
//
//	join, leave   the time at which it began to
//	events        some changes that it has not told yet, each as shard, 1 if gained, time
//	usage         its CPU time and its peak memory
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tenure/tenure/internal/openstore"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/shard"
)

const name = "tenants" // of the group, and of Kafka's topic

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// events holds changes of ownership until they are asked for, so that telling costs no time.
type events struct {
	mu   sync.Mutex
	list []string
}

func (e *events) add(shard, gained int) {
	now := time.Now().UnixNano()
	e.mu.Lock()
	defer e.mu.Unlock()
	e.list = append(e.list, fmt.Sprint(shard, gained, now))
}

func (e *events) take() string {
	e.mu.Lock()
	defer e.mu.Unlock()
	n := min(len(e.list), 1000)
	line := strings.Join(e.list[:n], " ")
	e.list = e.list[n:]
	return line
}

func main() {
	url := os.Args[1]
	shards, err := strconv.Atoi(os.Args[2])
	check(err)
	var (
		changes events
		leave   func()
	)
	for orders := bufio.NewScanner(os.Stdin); orders.Scan(); {
		began := time.Now().UnixNano()
		switch orders.Text() {
		case "join":
			if addr, ok := strings.CutPrefix(url, "kafka://"); ok {
				leave = joinKafka(addr, &changes)
			} else {
				leave = joinTenure(url, shards, &changes)
			}
			fmt.Println(began)
		case "leave":
			leave()
			fmt.Println(began)
		case "events":
			fmt.Println(changes.take())
		case "usage":
			var usage syscall.Rusage
			check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
			var memory runtime.MemStats // On Linux, Maxrss would start at that of the parent.
			runtime.ReadMemStats(&memory)
			fmt.Println(usage.Utime.Nano()+usage.Stime.Nano(), memory.Sys)
		}
	}
}

func joinTenure(url string, shards int, changes *events) (leave func()) {
	store, err := openstore.Open(url, "")
	check(err)
	g, err := shard.New(store, name, shards, leader.WithLogger(slog.New(slog.NewTextHandler(io.Discard, nil))))
	check(err)
	check(g.Start())
	go func() {
		check(g.WhileOwner(context.Background(), func(ctx context.Context, shard int) error {
			changes.add(shard, 1)
			<-ctx.Done()
			changes.add(shard, 0)
			return nil
		}))
	}()
	return func() { check(errors.Join(g.Stop(context.Background()), store.Close())) }
}

// joinKafka uses the client's default, cooperative balancer, which moves the fewest partitions.
func joinKafka(addr string, changes *events) (leave func()) {
	tell := func(gained int) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
			for _, p := range partitions[name] {
				changes.add(int(p), gained)
			}
		}
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(addr), kgo.ConsumerGroup(name), kgo.ConsumeTopics(name),
		kgo.HeartbeatInterval(100*time.Millisecond), kgo.DisableAutoCommit(),
		kgo.OnPartitionsAssigned(tell(1)), kgo.OnPartitionsRevoked(tell(0)), kgo.OnPartitionsLost(tell(0)))
	check(err)
	client.PauseFetchTopics(name) // only the group protocol is measured
	return client.Close
}
