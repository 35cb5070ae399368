package redisfence_test

import (
	"context"
	"log"

	"github.com/redis/go-redis/v9"

	"github.com/tenure/tenure/fence/redisfence"
	"github.com/tenure/tenure/leader"
)

func ExampleDo() {
	var (
		e   *leader.Elector // the application's, already started
		rdb redis.UniversalClient
	)
	ctx := context.Background()
	err := e.Do(ctx, func(ctx context.Context) error {
		return redisfence.Do(ctx, rdb, func(p redis.Pipeliner) error {
			p.RPush(ctx, "{order:7}:items", "book")
			p.IncrBy(ctx, "{order:7}:total", 12)
			return nil
		})
	})
	log.Print(err)
}
