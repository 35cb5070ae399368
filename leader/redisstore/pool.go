package redisstore

import (
	"context"
	"time"
)

// fillPool opens a connection for every pipeline. It is for slow links, where a
// renewal has no time to spare for a handshake.
func (b *batcher) fillPool(timeout time.Duration) {
	const pipelines = urgentPipelines + normalPipelines
	open, idle := b.connections()
	b.mu.Lock()
	defer b.mu.Unlock()
	if open < pipelines && b.lastErr == nil && time.Since(b.filled) > refillTime {
		b.filled = time.Now()
		b.ping(pipelines-open+idle, timeout)
	}
}

// dropSilentConnections tries all idle connections, if none has answered since the
// given time. Connections tend to go silent together, and finding that out one
// request at a time would outlast a lease.
func (b *batcher) dropSilentConnections(since time.Time, timeout time.Duration) {
	_, idle := b.connections()
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.answered.Before(since) {
		b.ping(idle, timeout)
	}
}

// connections counts those in the pool that pipelines use.
func (b *batcher) connections() (open, idle int) {
	stats := b.client().PoolStats()
	if p := stats.PipelineStats; p != nil {
		return int(p.TotalConns), int(p.IdleConns)
	}
	return int(stats.TotalConns), int(stats.IdleConns)
}

// ping sends n pings at once, and does not wait. go-redis takes an idle connection for
// each, or else makes one, and closes it if the reply takes longer than timeout.
func (b *batcher) ping(n int, timeout time.Duration) {
	for range n {
		b.tasks.start(func() {
			ctx, cancel := context.WithTimeout(b.tasks.ctx, 3*timeout)
			defer cancel()
			pipe := b.client().WithTimeout(timeout).Pipeline()
			pipe.Ping(ctx)
			_, _ = pipe.Exec(ctx) // the calls that follow report any fault
		})
	}
}
