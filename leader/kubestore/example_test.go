package kubestore_test

import (
	"context"
	"log"
	"os/signal"
	"syscall"

	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/kubestore"
)

func ExampleInCluster() {
	store, err := kubestore.InCluster()
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()
	e, err := leader.New(store, "billing")
	if err != nil {
		log.Fatal(err)
	}

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	if err := e.Run(ctx); err != nil { // hands over when the pod is told to stop
		log.Print(err)
	}
}
