// Package shardname holds the text that a group of shards puts in a store: the names
// of its elections, and its number of shards. All of it is a stored format, which
// docs/internals/shards.md describes.
package shardname

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const rosterSuffix = "/shards"

var shardPattern = regexp.MustCompile(`^(.+)/shard-(0|[1-9]\d{0,8})-of-([1-9]\d{0,8})$`)

// Roster returns the name of the election that nobody leads, and whose line is the
// group's nodes. A node's priority there is the number of shards that it was given.
func Roster(group string) string { return group + rosterSuffix }

// ParseRoster undoes [Roster].
func ParseRoster(election string) (group string, ok bool) {
	group, ok = strings.CutSuffix(election, rosterSuffix)
	return group, ok && group != ""
}

// A Shard is one of a group's Count shards.
type Shard struct {
	Group        string
	Index, Count int
}

// String returns the name of the shard's election.
func (s Shard) String() string { return fmt.Sprintf("%s/shard-%d-of-%d", s.Group, s.Index, s.Count) }

// ParseShard undoes [Shard.String].
func ParseShard(election string) (Shard, bool) {
	m := shardPattern.FindStringSubmatch(election)
	if m == nil {
		return Shard{}, false
	}
	index, _ := strconv.Atoi(m[2]) // the pattern admits only numbers that fit
	count, _ := strconv.Atoi(m[3])
	return Shard{m[1], index, count}, index < count
}

// An Agreement stands in a roster's record in the place of the holder's ID.
type Agreement struct {
	Count int           // the number of shards; zero while it is being changed
	Lease time.Duration // how long a node may rely on having read it
}

const agreementFormat = "%d shards, lease %d ms"

// String returns the text of the agreement.
func (a Agreement) String() string {
	return fmt.Sprintf(agreementFormat, a.Count, a.Lease.Milliseconds())
}

// ParseAgreement undoes [Agreement.String]. Any other text gives the zero Agreement.
func ParseAgreement(id string) Agreement {
	var count, millis int32
	_, err := fmt.Sscanf(id, agreementFormat, &count, &millis)
	a := Agreement{int(count), time.Duration(millis) * time.Millisecond}
	if err != nil || count < 0 || millis < 0 || a.String() != id {
		return Agreement{}
	}
	return a
}
