package redisstore

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tenure/tenure/internal/rules"
	"github.com/tenure/tenure/leader"
)

// A value is stored as its version, followed by its data.
const versionLength = 16

var (
	readValue = redis.NewScript(`return redis.call('GET', KEYS[1]) or ''`)

	// A swap that finds its own write is a retry. DEL comes first because a full
	// Redis lets a script run on only if its first write takes no memory.
	swapValue = redis.NewScript(`
local old, expected, new, keep = redis.call('GET', KEYS[1]) or '', ARGV[1], ARGV[2], ARGV[3]
if old == new then return 1 end
if string.sub(old, 1, 16) ~= expected then return 0 end
redis.call('DEL', KEYS[1])
redis.call('SET', KEYS[1], new)
if keep ~= '0' then redis.call('PEXPIRE', KEYS[1], keep) end
return 1`)
)

// runOn runs a script on one key.
func (s *Store) runOn(ctx context.Context, script *redis.Script, key string, args ...any) *redis.Cmd {
	return s.runAt(ctx, slotOf(key), func(route) call { return call{script: script, keys: []string{key}, args: args} })
}

func (s *Store) valueKey(key string) string { return "{" + s.prefix + key + "}:value" }

// Value implements [leader.ValueStore].
func (s *Store) Value(ctx context.Context, key string) (leader.Value, error) {
	text, err := s.runOn(ctx, readValue, s.valueKey(key)).Text()
	if text == "" {
		return leader.Value{}, err
	}
	n := min(len(text), versionLength) // what others have written there can still be replaced
	return leader.Value{Version: text[:n], Data: []byte(text[n:])}, nil
}

// SwapValue implements [leader.ValueStore].
func (s *Store) SwapValue(ctx context.Context, key, version string, data []byte, keep time.Duration) (leader.Value, error) {
	if err := rules.CheckValue(key, data, keep); err != nil {
		return leader.Value{}, fmt.Errorf("redisstore: %w", err)
	}
	keepMillis := keep.Milliseconds()
	if keep > 0 {
		keepMillis++ // rounds up
	}
	next := rand.Text()[:versionLength]
	switch swapped, err := s.runOn(ctx, swapValue, s.valueKey(key), version, next+string(data), keepMillis).Bool(); {
	case err != nil:
		return leader.Value{}, err
	case !swapped:
		return leader.Value{}, leader.ErrConflict
	}
	return leader.Value{Version: next, Data: data}, nil
}
