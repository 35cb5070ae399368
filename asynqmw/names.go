package asynqmw

import (
	"context"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/hibiken/asynq"
)

// The names that this package stores in Redis. Each begins with its format version.
const (
	queuePrefix   = "leader.v1:"
	cursorPrefix  = "leader.cursor.v1:"
	tickPrefix    = "leader.tick.v1:"
	waitingPrefix = "leader.waiting.v1:"
	lockPrefix    = "leader.moved.v1:" // of the holder of a lock whose task was moved
	lockHeader    = "leader.lock.v1"   // names that lock in the moved task

	// aliasMark sets off the suffix of a moved task whose own ID was taken.
	aliasMark = "~"
)

// scoped names something of one election. The election is escaped, so that no two
// pairs of election and name give the same result.
func scoped(prefix, election, name string) string {
	return prefix + url.QueryEscape(election) + ":" + name
}

// homeQueue returns the queue that a leader's queue stands for, in any election.
// Any other queue stands for itself.
func homeQueue(queue string) string {
	if rest, ok := strings.CutPrefix(queue, queuePrefix); ok {
		if _, home, ok := strings.Cut(rest, ":"); ok {
			return home
		}
	}
	return queue
}

func tickID(election, entry string, tick time.Time) string {
	return scoped(tickPrefix, election, entry) + ":" + strconv.FormatInt(tick.Unix(), 10)
}

func parseTickID(id string) (time.Time, bool) {
	digits, _, _ := strings.Cut(id[strings.LastIndex(id, ":")+1:], aliasMark)
	seconds, err := strconv.ParseInt(digits, 10, 64)
	if err != nil || !strings.HasPrefix(id, tickPrefix) {
		return time.Time{}, false
	}
	return time.Unix(seconds, 0).UTC(), true
}

// Tick returns the time, in UTC, for which a [Scheduler] enqueued the task that
// ctx belongs to. After a gap or a retry that is earlier than now.
func Tick(ctx context.Context) (time.Time, bool) {
	id, _ := asynq.GetTaskID(ctx)
	return parseTickID(id)
}
