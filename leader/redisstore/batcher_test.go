package redisstore

import (
	"slices"
	"testing"
)

func TestBacklogOfPollsGetsOnePipeline(t *testing.T) {
	backlog := func() lane {
		return lane{workers: 2, queue: slices.Repeat([]*job{{ctx: t.Context()}}, 4*maxBatch)}
	}
	b := &batcher{urgent: backlog(), normal: backlog()}
	for l, want := range map[*lane][]int{&b.urgent: {maxBatch, maxBatch}, &b.normal: {0, maxBatch}} {
		first, _ := b.take(l)
		second, _ := b.take(l)
		if got := []int{len(first), len(second)}; !slices.Equal(got, want) {
			t.Errorf("two workers took %d jobs, want %d", got, want)
		}
	}
}
