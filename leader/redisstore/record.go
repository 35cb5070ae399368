package redisstore

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/tenure/tenure/leader"
)

const format = "1"

var errMalformed = errors.New("malformed record: delete it, and the election recovers within one TTL")

// A snapshot is what the script returns or announces.
type snapshot struct {
	leader.Snapshot
	server   string // the replication ID of the server that wrote the record
	epoch    string // the primary's epoch in which it was written, if there are voters
	liveness string // the holder's liveness channel, if it uses crash detection
	scope    string // stands for the real key, if a hook of the client rewrites keys
	pinned   bool   // a key has no TTL, because Redis is full
}

// parseRecord parses an announcement. The ID comes last, since that of a foreign
// leader may hold any byte.
func parseRecord(text string) (snapshot, error) {
	f := strings.SplitN(text, "\n", 11)
	if len(f) != 11 || f[0] != format {
		return snapshot{}, errMalformed
	}
	token, err1 := strconv.ParseInt(f[4], 10, 64)
	ttl, err2 := parseMillis(f[5])
	seq, err3 := strconv.ParseUint(f[6], 10, 64)
	if errors.Join(err1, err2, err3) != nil {
		return snapshot{}, errMalformed
	}
	s := snapshot{liveness: f[8]}
	_, s.scope, _ = strings.Cut(f[2], "@")
	s.server, s.epoch, _ = strings.Cut(f[3], " ")
	s.Record = leader.Record{State: leader.RecordState(f[1]), Version: f[2], Token: token, TTL: ttl, Seq: seq, Nonce: f[7], Address: f[9], ID: f[10]}
	return s, nil
}

// parseReply parses the line "age ahead outranked gone pinned scope", followed by the record.
func parseReply(text string) (snapshot, error) {
	header, record, _ := strings.Cut(text, "\n")
	f := strings.Split(header, " ")
	s, err := parseRecord(record)
	if err != nil || len(f) != 6 {
		return snapshot{}, errMalformed
	}
	age, err1 := strconv.ParseInt(f[0], 10, 43) // more bits would overflow a Duration
	ahead, err2 := strconv.Atoi(f[1])
	if errors.Join(err1, err2) != nil {
		return snapshot{}, errMalformed
	}
	s.Age = time.Duration(age) * time.Millisecond
	if age < 0 || s.State == leader.Foreign { // a foreign leader renews its key, and not the record
		s.Age = leader.AgeUnknown
	}
	s.Ahead, s.Outranked, s.Gone, s.pinned, s.scope = ahead, f[2] == "1", f[3] == "1", f[4] == "1", f[5]
	return s, nil
}

func parseCandidate(text string) (leader.Candidate, error) {
	if f := strings.SplitN(text, "\n", 5); len(f) == 5 {
		ttl, err1 := parseMillis(f[1])
		priority, err2 := strconv.ParseInt(f[2], 10, 32)
		if err1 == nil && err2 == nil {
			return leader.Candidate{Nonce: f[0], TTL: ttl, Priority: int32(priority), Address: f[3], ID: f[4]}, nil
		}
	}
	return leader.Candidate{}, fmt.Errorf("malformed candidate %.100q", text)
}

func parseMillis(text string) (time.Duration, error) {
	ms, err := strconv.ParseUint(text, 10, 32)
	return time.Duration(ms) * time.Millisecond, err
}
