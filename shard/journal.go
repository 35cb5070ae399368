package shard

import (
	"errors"
	"log/slog"
	"time"

	"github.com/tenure/tenure/internal/steering"
)

// A journal writes one log line for each change in the group as a whole.
type journal struct {
	*slog.Logger
	paused, waiting, failing, mismatched bool

	holders []string // at the last line about a rebalance
}

func (j *journal) pause(paused bool) {
	switch {
	case paused && !j.paused:
		j.Warn("cordoned, or paused in every shard; this node gives up its shards")
	case j.paused && !paused:
		j.Info("this node takes its share of the shards again")
	}
	j.paused = paused
}

func (j *journal) lease(err error, waiting bool, wait time.Duration) {
	mismatched := errors.Is(err, ErrCountMismatch)
	switch {
	case mismatched && !j.mismatched:
		j.Error("this node owns no shards", slog.Any("error", err))
	case err != nil && !j.failing:
		j.Warn("this node owns no shards", slog.Any("error", err))
	case waiting && !j.waiting:
		j.Info("the group is new, or its number of shards was lost or is changing; waiting one TTL in case a lease still runs",
			slog.Duration("wait", wait))
	}
	j.waiting, j.failing, j.mismatched = waiting, err != nil, mismatched
}

// settled is called when every shard has its planned owner.
func (j *journal) settled(views []steering.View, self string, nodes int) {
	if j.holders == nil {
		j.holders = make([]string, len(views))
	}
	var moved, owned int
	for i, v := range views {
		if v.Holder != j.holders[i] {
			moved++
		}
		if v.Holder == self {
			owned++
		}
		j.holders[i] = v.Holder
	}
	if moved > 0 {
		j.Info("shards rebalanced", slog.Int("nodes", nodes), slog.Int("moved", moved), slog.Int("owned", owned))
	}
}
