package redisfence

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
)

const slots = 16384

var errSlots = errors.New("on Redis Cluster the commands of one Do need keys that share a slot: give the keys one hash tag, as in {order:7}:total and {order:7}:items")

// A cluster is a [redis.ClusterClient], or a type that embeds one.
type cluster interface {
	Options() *redis.ClusterOptions
	MasterForKey(ctx context.Context, key string) (*redis.Client, error)
	ReloadState(ctx context.Context)
}

// onCluster moves the mark to the slot of the data, and returns a function that
// makes one attempt on that slot's primary.
func (w *write) onCluster(c cluster) func(context.Context) error {
	slot := slotOf(firstKey(w.cmds))
	w.mark = fmt.Sprintf("%s{%d}:%s", keyPrefix, slotTags()[slot], w.Election)
	strayed := func(cmd redis.Cmder) bool {
		err := cmd.Err()
		return redis.HasErrorPrefix(err, "CROSSSLOT") ||
			redis.HasErrorPrefix(err, "MOVED") && !redis.HasErrorPrefix(err, fmt.Sprintf("MOVED %d ", slot))
	}
	return func(ctx context.Context) error {
		primary, err := c.MasterForKey(ctx, w.mark)
		if err != nil {
			return w.fail(err)
		}
		err = w.send(ctx, primary)
		switch {
		case w.ran:
			return err
		case slices.ContainsFunc(w.cmds, strayed):
			return w.fail(errSlots)
		case slices.ContainsFunc(w.cmds, inTransit):
			c.ReloadState(ctx)
			return retryable{err}
		case errors.As(err, new(interface{ Timeout() bool })):
			c.ReloadState(ctx) // the primary may have failed, and the write may have been applied
		}
		return err
	}
}

// inTransit reports whether cmd was refused because its slot has moved, or is moving.
func inTransit(cmd redis.Cmder) bool {
	err := cmd.Err()
	return redis.HasErrorPrefix(err, "MOVED") || redis.HasErrorPrefix(err, "ASK") || redis.HasErrorPrefix(err, "TRYAGAIN")
}

// firstKey returns the first key of the first command. A wrong guess is safe, since
// the server then refuses the transaction.
func firstKey(cmds []redis.Cmder) string {
	if len(cmds) == 0 {
		return ""
	}
	args, position := cmds[0].Args(), 1
	switch cmds[0].Name() {
	case "bitop", "xgroup", "lmpop", "zmpop", "msetex":
		position = 2
	case "eval", "evalsha", "fcall":
		position = 3
	case "xreadgroup":
		position = 1 + slices.IndexFunc(args, func(arg any) bool { return arg == "streams" })
	}
	if position >= len(args) {
		return ""
	}
	if key, ok := args[position].([]byte); ok {
		return string(key)
	}
	return fmt.Sprint(args[position])
}

// slotOf returns a key's slot, as the Redis Cluster specification defines it.
// go-redis keeps its own version internal.
func slotOf(key string) int {
	if _, rest, ok := strings.Cut(key, "{"); ok {
		if tag, _, ok := strings.Cut(rest, "}"); ok && tag != "" {
			key = tag
		}
	}
	var crc uint16 // CRC-16/XMODEM
	for _, b := range []byte(key) {
		crc ^= uint16(b) << 8
		for range 8 {
			crc = crc<<1 ^ (crc>>15)*0x1021
		}
	}
	return int(crc % slots)
}

// slotTags has, for each slot, the lowest positive number that hashes to it. With
// these as tags an election has one mark in a slot, however many keys are there.
var slotTags = sync.OnceValue(func() *[slots]int32 {
	var tags [slots]int32
	for n, missing := 1, slots; missing > 0; n++ {
		if slot := slotOf(strconv.Itoa(n)); tags[slot] == 0 {
			tags[slot] = int32(n)
			missing--
		}
	}
	return &tags
})
