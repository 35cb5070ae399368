package pgstore_test

import (
	"context"
	"log"
	"os"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/pgstore"
)

func ExampleNew() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	store, err := pgstore.New(pool)
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()
	e, err := leader.New(store, "billing")
	if err != nil {
		log.Fatal(err)
	}
	log.Print(e.Run(ctx))
}

func ExampleWithListenURL() {
	store, err := pgstore.Open("postgres://app@pgbouncer:6432/shop",
		pgstore.WithListenURL("postgres://app@primary:5432/shop"))
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()
}
