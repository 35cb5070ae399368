// Node stands in the election "billing" until it gets SIGTERM. It uses only what the
// last release has. Its arguments are the store's URL and its ID.
package main

import (
	"context"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/redisstore"
	"github.com/tenure/tenure/leader/zkstore"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	store, err := open(os.Args[1])
	check(err)
	e, err := leader.New(store, "billing", leader.WithID(os.Args[2]), leader.WithTTL(20*time.Second), leader.WithRenewInterval(time.Second))
	check(err)
	check(e.Start())
	<-ctx.Done()
	check(e.Stop(context.Background()))
}

func open(url string) (leader.Store, error) {
	if strings.HasPrefix(url, "zk:") {
		return zkstore.Open(url)
	}
	return redisstore.Open(url)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
