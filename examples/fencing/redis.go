package main

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/tenure/tenure/examples/internal/demo"
	"github.com/tenure/tenure/examples/internal/redisurl"
	"github.com/tenure/tenure/fence/redisfence"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/redisstore"
)

const key = "fencing-example:ledger"

type redisLedger struct {
	rdb  *redis.Client
	stop func() // the embedded server, if any
}

func openRedis(url string) (ledger, error) {
	url, stop, err := demo.Redis(url)
	if err != nil {
		return nil, err
	}
	rdb, err := redisurl.Client(url)
	if err != nil {
		stop()
		return nil, err
	}
	return redisLedger{rdb, stop}, nil
}

func (l redisLedger) append(ctx context.Context, entry string) error {
	return redisfence.Do(ctx, l.rdb, func(p redis.Pipeliner) error {
		p.RPush(ctx, key, entry)
		return nil
	})
}

func (l redisLedger) last(ctx context.Context) (string, error) {
	return l.rdb.LIndex(ctx, key, -1).Result()
}

func (l redisLedger) openStore() (leader.Store, error) { return redisstore.New(l.rdb) }

func (l redisLedger) close() {
	_ = l.rdb.Close()
	l.stop()
}
