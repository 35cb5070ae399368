package redisstore

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/tenure/tenure/leader"
)

// scanKeys returns the next cursor, followed by the keys found.
var scanKeys = redis.NewScript(`
local page = redis.call('SCAN', ARGV[1], 'MATCH', ARGV[2], 'COUNT', 4000)
table.insert(page[2], 1, page[1])
return page[2]`)

var globSyntax = regexp.MustCompile(`[][*?\\]`)

// Inspect implements [leader.Inspector]. It shows the record as the next request
// would find it, so one that was written before a restart or failover is Lost.
func (s *Store) Inspect(ctx context.Context, name string) (leader.Inspection, error) {
	e, found := s.election(name), leader.Inspection{Name: name}
	texts, err := e.run(ctx, opInspect).StringSlice()
	if redis.HasErrorPrefix(err, "TENURE key") {
		found.Err = err
		return found, nil
	} else if err != nil {
		return found, err
	}
	if texts[0] != "" {
		snap, err := parseReply(texts[0])
		found.Record, found.Age, found.Err = snap.Record, snap.Age, err
	}
	for _, text := range texts[1:] {
		c, err := parseCandidate(text)
		if err != nil {
			found.Err = fmt.Errorf("redisstore: key %s: %w", e.keys[3], err)
			continue
		}
		found.Line = append(found.Line, c)
	}
	return found, nil
}

// Elections implements [leader.Inspector]. It runs SCAN on every primary, so its
// time grows with all the keys in the database.
func (s *Store) Elections(ctx context.Context) ([]leader.Inspection, error) {
	names, err := s.names(ctx)
	if err != nil {
		return nil, s.explain(err)
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	all := make([]leader.Inspection, len(names))
	var workers sync.WaitGroup
	const stride = 2 * maxBatch // enough calls at once to keep the batches full
	for first := range min(stride, len(names)) {
		workers.Go(func() {
			for i := first; i < len(names) && ctx.Err() == nil; i += stride {
				found, err := s.Inspect(ctx, names[i])
				if err != nil {
					fail(err)
				}
				found.Line = nil
				all[i] = found
			}
		})
	}
	workers.Wait()
	if err := context.Cause(ctx); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(all, func(found leader.Inspection) bool { return found.State == "" && found.Err == nil }), nil
}

// names returns the name in each key that looks like a record's, on all primaries.
func (s *Store) names(ctx context.Context) (names []string, err error) {
	scanned := map[string]bool{}
	for slot := 0; slot < slots; {
		via, err := s.locate(ctx, looseLookup(ctx, slot))
		if err != nil {
			return nil, err
		}
		if !scanned[via.epoch] {
			found, err := s.scan(ctx, via.batcher)
			if err != nil {
				return nil, err
			}
			names = append(names, found...)
			scanned[via.epoch] = true
		}
		slot = via.lastSlot + 1
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// scan is names for one server. A hook of the client may have put anything before a key.
func (s *Store) scan(ctx context.Context, b *batcher) (names []string, err error) {
	pattern := "*{" + globSyntax.ReplaceAllString(s.prefix, `\$0`) + "*}:state"
	for cursor := "0"; ; {
		page, err := b.run(ctx, call{script: scanKeys, args: []any{cursor, pattern}}, ioTimeout).StringSlice()
		if err != nil {
			return nil, err
		}
		for _, key := range page[1:] {
			_, name, _ := strings.Cut(strings.TrimSuffix(key, "}:state"), "{"+s.prefix)
			names = append(names, name)
		}
		cursor = page[0]
		if cursor == "0" {
			return names, nil
		}
	}
}
