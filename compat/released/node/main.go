// Command node is a node that tests build both from the last release and from the
// present code, so it uses only what both have.
//
// Started by fleet.StartProgram, it is a node of that fleet, on Redis or ZooKeeper.
// Started as "node REDIS-ADDRESS ID", it is an fx application that does not name its
// election, and prints each leader that it sees.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/fx"

	leaderfx "github.com/tenure/tenure/fxmodule"
	"github.com/tenure/tenure/internal/fleet"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/redisstore"
	"github.com/tenure/tenure/leader/zkstore"
)

func main() {
	fleet.Main(func(url string) (leader.Store, error) {
		if strings.HasPrefix(url, "zk") {
			return zkstore.Open(url)
		}
		return redisstore.Open(url)
	})
	if len(os.Args) != 3 {
		log.Fatal("usage: node REDIS-ADDRESS ID")
	}
	fx.New(
		fx.NopLogger,
		fx.Supply(redis.NewClient(&redis.Options{Addr: os.Args[1]}), leaderfx.Config{ID: os.Args[2], TTL: time.Second}),
		fx.Provide(leaderfx.Module),
		fx.Invoke(func(e *leader.Elector) { go printLeaders(e) }),
		leaderfx.Campaign,
	).Run()
}

func printLeaders(e *leader.Elector) {
	for s := range e.Watch(context.Background()) {
		fmt.Printf("sees %q\n", s.Leader.ID)
	}
}
