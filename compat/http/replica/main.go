// Command replica is one node of a service behind Proxy. It appends the body of each
// request that it runs to a journal. The tests build it against the released commit
// as well as the present code.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/tenure/tenure/httpmw"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/redisstore"
)

var (
	redisURL    = flag.String("redis", "", "the store's URL")
	listen      = flag.String("listen", "", "the server's address")
	advertise   = flag.String("advertise", "", "the address for the other nodes")
	journalPath = flag.String("journal", "", "the file for the requests that have run")
	stopFirst   = flag.Bool("stop-first", false, "stop the elector before the server")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	terminated, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	journal, err := os.OpenFile(*journalPath, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	store, err := redisstore.Open(*redisURL)
	if err != nil {
		return err
	}
	e, err := leader.New(store, "web", leader.WithAddress(*advertise), leader.WithTTL(2*time.Second))
	if err != nil {
		return err
	}
	l, err := net.Listen("tcp", *listen)
	if err != nil {
		return err
	}
	guard, mux := httpmw.New(e), http.NewServeMux()
	mux.Handle("/status", guard.Status())
	mux.Handle("/", guard.Proxy(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		id := r.URL.RawQuery + string(body)
		fmt.Fprintln(journal, id)
		_, _ = io.WriteString(w, id)
	})))
	server := &http.Server{Handler: mux}
	go func() { _ = server.Serve(l) }()
	if err := e.Start(); err != nil {
		return err
	}
	<-terminated.Done()
	ctx := context.Background()
	if *stopFirst {
		return errors.Join(e.Stop(ctx), server.Shutdown(ctx))
	}
	return errors.Join(server.Shutdown(ctx), e.Stop(ctx))
}
