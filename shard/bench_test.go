package shard_test

import (
	"fmt"
	"testing"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader/memstore"
	"github.com/tenure/tenure/shard"
)

// BenchmarkGroup times the calls that make no request. bench/ has the rest.
func BenchmarkGroup(b *testing.B) {
	for _, shards := range []int{64, shard.MaxShards} {
		g, err := shard.New(memstore.New(), "tenants", shards, quiet)
		testenv.Must(b, err)
		testenv.Must(b, g.Start())
		testenv.Eventually(b, "every shard", func() bool { return uneven(g) == nil })
		b.Run(fmt.Sprint("IsLeader/", shards), func(b *testing.B) {
			for b.Loop() {
				g.For("a-tenant-with-a-usual-name").IsLeader()
			}
		})
		b.Run(fmt.Sprint("Status/", shards), func(b *testing.B) {
			for b.Loop() {
				g.Status()
			}
		})
		testenv.Must(b, g.Stop(b.Context()))
	}
}
