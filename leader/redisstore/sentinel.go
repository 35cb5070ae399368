package redisstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// sentinels asks Sentinels about one primary.
type sentinels struct {
	name string
	dial func(addr string) *redis.Client // a data server, not a Sentinel

	mu        sync.Mutex
	runIDs    map[report]string // the primary's own word, where a report lacked its run ID or had an old one
	suspected time.Time         // when a script last found that it ran on another server than the one named
}

// A report is what one Sentinel says about the primary.
type report struct{ addr, epoch, runID string }

func (s *sentinels) ask(ctx context.Context, rdb *redis.Client, _ string) (answer, error) {
	var (
		id     = redis.NewStringCmd(ctx, "sentinel", "myid")
		where  = redis.NewStringSliceCmd(ctx, "sentinel", "get-master-addr-by-name", s.name)
		master = redis.NewMapStringStringCmd(ctx, "sentinel", "master", s.name)
		others = redis.NewMapStringStringSliceCmd(ctx, "sentinel", "sentinels", s.name)
	)
	_, err := rdb.Pipelined(ctx, func(pipe redis.Pipeliner) error { return pipe.BatchProcess(ctx, id, where, master, others) })
	switch {
	case errors.Is(err, redis.Nil), err == nil && len(where.Val()) != 2:
		return answer{}, fmt.Errorf("this Sentinel monitors no primary named %q", s.name)
	case redis.IsAuthError(err):
		return answer{}, fmt.Errorf("%w (Sentinels have a password of their own: SentinelPassword, or sentinel_password in a URL)", err)
	case err != nil:
		return answer{}, err
	}

	m := master.Val()
	r := report{net.JoinHostPort(where.Val()[0], where.Val()[1]), m["config-epoch"], m["runid"]}
	if r.addr != net.JoinHostPort(m["ip"], m["port"]) {
		r.runID = "" // the Sentinel that leads a failover describes the old primary until all replicas have followed
	}
	runID, err := s.identify(ctx, r, len(others.Val())+1)
	if runID == "" {
		return answer{}, fmt.Errorf("asking the primary at %s for its run_id: %w", r.addr, err)
	}
	a := answer{voter: id.Val(), peers: map[string]string{}}
	a.claims = []claim{{primary: primary{"sentinel:" + runID + ":" + r.epoch, r.addr}, last: slots - 1}}
	for _, other := range others.Val() {
		a.peers[other["runid"]] = net.JoinHostPort(other["ip"], other["port"])
	}
	return a, nil
}

func (s *sentinels) suspectRestart() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.suspected = time.Now()
}

// identify returns the run ID of the primary in r. Sentinels look that up only every
// ten seconds, so they have none just after a failover, and an old one just after a
// restart. In both cases it asks the server. With an error it returns what it knew.
func (s *sentinels) identify(ctx context.Context, r report, groupSize int) (string, error) {
	s.mu.Lock()
	known, suspected := cmp.Or(s.runIDs[r], r.runID), time.Since(s.suspected) < time.Second
	s.mu.Unlock()
	if known != "" && !suspected {
		return known, nil
	}

	rdb := s.dial(r.addr)
	defer rdb.Close()
	defer context.AfterFunc(ctx, func() { _ = rdb.Close() })() // nothing else interrupts a read
	const helloChannel = "__sentinel__:hello"                  // each Sentinel subscribes to it on the servers that it monitors
	pipe := rdb.Pipeline()
	info, subscribers := redis.NewInfoCmd(ctx, "info", "server"), redis.NewMapStringIntCmd(ctx, "pubsub", "numsub", helloChannel)
	_ = pipe.BatchProcess(ctx, info, subscribers) // it only queues them
	_, err := pipe.Exec(ctx)
	runID := info.Item("Server", "run_id")
	if runID == "" {
		return known, cmp.Or(err, errors.New("INFO does not show it"))
	}

	// Another run ID means a restart only if the server is new and most Sentinels have
	// reconnected to it. Otherwise the address leads here from this process alone.
	uptime, _ := strconv.Atoi(info.Item("Server", "uptime_in_seconds"))
	restarted := uptime < 30 && 2*int(subscribers.Val()[helloChannel]) > groupSize
	if known != "" && !restarted {
		return known, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.runIDs[r] = runID
	return runID, nil
}
