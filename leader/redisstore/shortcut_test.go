package redisstore

import (
	"context"
	"fmt"
	"regexp"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tenure/tenure/internal/testenv"
)

// A scene is an election in which A is about to release, with B and C in line.
type scene struct {
	record     map[string]string
	key, entry string
	line       []redis.Z
	expiry     time.Duration
}

var twists = map[string]func(*scene){
	"nothing":          func(*scene) {},
	"another token":    func(s *scene) { s.record["token"] = "8" },
	"another holder":   func(s *scene) { s.record["nonce"] = "Z" },
	"another server":   func(s *scene) { s.record["server"] = "0000000000000000000000000000000000000000" },
	"part of a server": func(s *scene) { s.record["server"] = s.record["server"][:len(s.record["server"])/2] },
	"a later format":   func(s *scene) { s.record["format"] = "2" },
	"a corrupt state":  func(s *scene) { s.record["state"] = "?" },
	"no record":        func(s *scene) { clear(s.record) },
	"no key":           func(s *scene) { s.key = "" },
	"a foreign key":    func(s *scene) { s.key = "classic" },
	"a key for ever":   func(s *scene) { s.expiry = 0 },
	"nobody in line":   func(s *scene) { s.line = nil },
	"no entry":         func(s *scene) { s.entry = "" },
	"a silent head":    func(s *scene) { s.entry = entry(arrivedB, time.Now().Add(-2*time.Hour), "1") },
	"a departed head":  func(s *scene) { s.line = append(s.line, redis.Z{Score: -2, Member: arrivedB + "GONE"}) },
	"an unheard head":  func(s *scene) { s.line = append(s.line, redis.Z{Score: -3, Member: arrivedB + "DEAF"}) },
	"a better arrival": func(s *scene) { s.line = append(s.line, redis.Z{Score: -1, Member: arrivedC + "C"}) },
}

const arrivedB, arrivedC = "1000000000000001", "1000000000000002"

func entry(arrived string, polled time.Time, heard string) string {
	return fmt.Sprintf("%s\n%d\n%s\n4\n3600000\nlink\nhttp://a:1\nid %s", arrived, polled.UnixMicro(), heard, arrived)
}

// TestShortcutChangesNothing releases briefly and in full, under each pair of twists.
func TestShortcutChangesNothing(t *testing.T) {
	t.Parallel()
	rdb, ctx := testenv.StartRedis(t).Client(), t.Context()
	keys := []string{"key", "state", "line", "entries"}
	server := regexp.MustCompile(`master_replid:(\w+)`).FindStringSubmatch(rdb.Info(ctx, "replication").Val())[1]
	sub := rdb.Subscribe(ctx, "ch", "ch:B", "ch:C")
	testenv.CloseLater(t, sub)
	hear(t, sub)
	versions := regexp.MustCompile(`A\.9\.[\w.]+`)

	release := func(brief bool, first, second func(*scene)) string {
		s := scene{
			key: "a", expiry: 10 * time.Minute, entry: entry(arrivedB, time.Now(), "1"), line: []redis.Z{{Member: arrivedB + "B"}, {Member: arrivedC + "C"}},
			record: map[string]string{"format": "1", "state": "held", "version": "v", "server": server, "token": "7",
				"ttl": "5000", "seq": "1", "nonce": "A", "link": "", "address": "", "id": "a"},
		}
		first(&s)
		second(&s)
		_, err := rdb.Pipelined(ctx, func(p redis.Pipeliner) error {
			p.FlushAll(ctx)
			for field, value := range s.record {
				p.HSet(ctx, "state", field, value)
			}
			if s.key != "" {
				p.Set(ctx, "key", s.key, s.expiry)
			}
			for _, z := range s.line {
				p.ZAdd(ctx, "line", z)
			}
			now := time.Now()
			return p.HSet(ctx, "entries", "B", s.entry, "C", entry(arrivedC, now, "1"), "GONE", entry(arrivedB, now, "1"), "DEAF", entry(arrivedB, now, "0")).Err()
		})
		testenv.Must(t, err)
		args, reply := []any{"release", "ch", "A", 9, "7", 100, "", "", false, "", "a", "", 5000, 0, true, false, 7, 5000}, any("more")
		if brief {
			reply, err = electionScript.Run(ctx, rdb, keys, args[:6]...).Result()
		}
		if reply == "more" {
			reply, err = electionScript.Run(ctx, rdb, keys, args...).Result()
		}
		left := rdb.HGetAll(ctx, "entries").Val()
		for nonce := range left {
			left[nonce] = "" // it holds the time
		}
		return fmt.Sprintf("%q %v\n%q\n%q for %v\n%v %v\n%q", reply, err, rdb.HGetAll(ctx, "state").Val(),
			rdb.Get(ctx, "key").Val(), rdb.PTTL(ctx, "key").Val().Round(10*time.Minute), rdb.ZRange(ctx, "line", 0, -1).Val(), left, hear(t, sub))
	}

	taken := 0
	for one, first := range twists {
		for other, second := range twists {
			want, got := release(false, first, second), release(true, first, second)
			if versions.ReplaceAllString(got, "V") != versions.ReplaceAllString(want, "V") {
				t.Errorf("with %s and %s:\n%s\nwant\n%s", one, other, got, want)
			}
			if regexp.MustCompile(`A\.9\.\d+\.\d`).MatchString(got) {
				taken++
			}
		}
	}
	if taken == 0 {
		t.Fatal("the shortcut was never taken")
	}
}

// hear returns the messages that have been published since its last call.
func hear(t *testing.T, sub *redis.PubSub) (messages []string) {
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	testenv.Must(t, sub.Ping(ctx))
	for {
		received, err := sub.Receive(ctx)
		testenv.Must(t, err)
		switch m := received.(type) {
		case *redis.Message:
			messages = append(messages, m.Channel+" "+m.Payload)
		case *redis.Pong:
			return messages
		}
	}
}
