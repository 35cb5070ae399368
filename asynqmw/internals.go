package asynqmw

// This file holds all that the package knows of asynq beyond its public API: the
// names of its keys, and the shape of its requests to fetch and to acknowledge a task.
// TestAsynqIsAsWeKnowIt fails when a new version of asynq changes its scripts.

import (
	"context"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// taskLease is how long asynq lets a server hold a task without a heartbeat.
const taskLease = 30 * time.Second

// queueKey returns one of the keys of a queue, which share a Cluster slot.
func queueKey(queue, suffix string) string { return "asynq:{" + queue + "}:" + suffix }

func taskKey(queue, id string) string { return queueKey(queue, "t:"+id) }

// waitingKey names the sorted set of the tasks in a queue that wait for the leader.
func waitingKey(queue, election string) string { return queueKey(queue, waitingPrefix+election) }

// A broker is the Redis client of a worker's asynq server. It hands two kinds of
// request to the worker, and passes on the rest.
type broker struct {
	redis.UniversalClient
	w *worker
}

// EvalSha is how asynq runs each of its scripts.
func (b broker) EvalSha(ctx context.Context, sha string, keys []string, args ...any) *redis.Cmd {
	if queue, ok := fetchedQueue(keys); ok {
		return b.w.fetch(queue, func(from sources) *redis.Cmd {
			keys := append(keys[:4:4], waitingKey(queue, b.w.g.election), queueKey(queue, "scheduled"))
			leaseEnd := time.Now().Add(taskLease).Unix()
			return fetchScript.Run(ctx, b.UniversalClient, keys, leaseEnd, taskKey(queue, ""), b.w.id, from.waiting, from.pending)
		})
	}
	// Whatever asynq takes for the outcome of a task, it names the task's key.
	if task, ok := b.w.takeReturned(keys); ok {
		b.w.putBack(ctx, task)
		return redis.NewCmdResult("OK", nil)
	}
	return b.UniversalClient.EvalSha(ctx, sha, keys, args...)
}

// fetchedQueue recognises asynq's request for the next task of a queue.
func fetchedQueue(keys []string) (string, bool) {
	if len(keys) != 4 || !strings.HasSuffix(keys[0], "}:pending") || !strings.HasSuffix(keys[1], "}:paused") {
		return "", false
	}
	return strings.TrimSuffix(strings.TrimPrefix(keys[0], "asynq:{"), "}:pending"), true
}

// fetchScript makes a task active, as asynq does, but looks first at those that wait
// for the leader. It notes in the task's field "leader" which worker holds it.
var fetchScript = redis.NewScript(`
local pending, paused, active, lease, waiting, scheduled = unpack(KEYS)
local lease_end, task_prefix, worker, from_waiting, from_pending = unpack(ARGV)

local function next_waiting()
  -- An entry is stale if its task has since been deleted, run or queued again.
  for _ = 1, 1000 do
    local id = redis.call('ZPOPMIN', waiting)[1]
    if not id then return nil end
    if redis.call('HGET', task_prefix .. id, 'leader') == 'waiting' and redis.call('ZREM', scheduled, id) == 1 then
      redis.call('LPUSH', active, id)
      return id
    end
  end
end

if redis.call('EXISTS', paused) == 1 then return nil end
local id = from_waiting == '1' and next_waiting() or from_pending == '1' and redis.call('RPOPLPUSH', pending, active)
if not id then return nil end
local task = task_prefix .. id
redis.call('HSET', task, 'state', 'active', 'leader', worker)
redis.call('HDEL', task, 'pending_since')
redis.call('ZADD', lease, lease_end, id)
return redis.call('HGET', task, 'msg')`)

// putBackScript gives up an active task without recording an outcome. A task in one
// of the leader's queues returns to the head of that queue. Any other waits for the
// leader as a scheduled task, so if no leader takes it, asynq queues it again. That
// delay grows with the backlog, which keeps the cost of a large one low.
var putBackScript = redis.NewScript(`
local task, pending, active, lease, waiting, scheduled = unpack(KEYS)
local id, worker, in_leaders_queue, rank, now = unpack(ARGV)

-- A repeated request must not take the task away from its next holder.
if redis.call('HGET', task, 'leader') ~= worker or redis.call('LREM', active, 0, id) == 0 then return 0 end
redis.call('ZREM', lease, id)
if in_leaders_queue == '1' then
  redis.call('RPUSH', pending, id)
  redis.call('HSET', task, 'state', 'pending', 'leader', '')
  return 1
end
redis.call('ZADD', waiting, 'NX', rank, id)
local delay = 10 + math.floor(redis.call('ZCARD', waiting) / 100)
redis.call('EXPIRE', waiting, delay + 3600)
redis.call('ZADD', scheduled, now + delay, id)
redis.call('HSET', task, 'state', 'scheduled', 'leader', 'waiting')
return 1`)

func (w *worker) sendPutBack(ctx context.Context, task *returnedTask) error {
	queue := task.queue
	keys := []string{taskKey(queue, task.id), queueKey(queue, "pending"), queueKey(queue, "active"), queueKey(queue, "lease"),
		waitingKey(queue, w.g.election), queueKey(queue, "scheduled")}
	return putBackScript.Run(ctx, w.g.rdb, keys, task.id, w.id, w.g.isLeaderQueue(queue), task.rank, time.Now().Unix()).Err()
}

// withWaitingTasks returns those of the queues in which a task waits for the leader.
// If Redis does not answer, it returns none.
func (g *Guard) withWaitingTasks(ctx context.Context, queues []string) []string {
	pipe := g.rdb.Pipeline()
	exists := make([]*redis.IntCmd, len(queues))
	for i, queue := range queues {
		exists[i] = pipe.Exists(ctx, waitingKey(queue, g.election))
	}
	_, _ = pipe.Exec(ctx) // each command has its own result
	var found []string
	for i, queue := range queues {
		if exists[i].Val() == 1 {
			found = append(found, queue)
		}
	}
	return found
}

// anyQueued reports whether the task with this ID in queue has yet to run, or any of
// the other queues has a pending task. If Redis does not answer, it reports false.
func (g *Guard) anyQueued(ctx context.Context, queue, id string, others []string) bool {
	pipe := g.rdb.Pipeline()
	state := pipe.HGet(ctx, taskKey(queue, id), "state")
	pending := make([]*redis.IntCmd, len(others))
	for i, other := range others {
		pending[i] = pipe.Exists(ctx, queueKey(other, "pending"))
	}
	_, _ = pipe.Exec(ctx) // each command has its own result
	for _, exists := range pending {
		if exists.Val() == 1 {
			return true
		}
	}
	return state.Val() == "pending" || state.Val() == "retry"
}

// asynq deletes the lock of a Unique task when it acknowledges the task, if the lock
// still holds the task's ID. keepLockScript puts another holder there, and returns
// the lock's key.
var keepLockScript = redis.NewScript(`
local id, holder = unpack(ARGV)
local lock = redis.call('HGET', KEYS[1], 'unique_key')
local current = lock and redis.call('GET', lock)
if current ~= id and current ~= holder then return '' end
redis.call('SET', lock, holder, 'KEEPTTL')
return lock`)

var releaseLockScript = redis.NewScript(`
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
return redis.call('DEL', KEYS[1])`)

// keepLock makes the lock of a Unique task outlast the task's acknowledgement. It
// returns the lock's key, which is empty if the task holds no lock.
func (g *Guard) keepLock(ctx context.Context, queue, id string) (string, error) {
	return keepLockScript.Run(ctx, g.rdb, []string{taskKey(queue, id)}, id, lockPrefix+id).Text()
}

// releaseLock deletes a lock that keepLock has kept for the task with this ID.
func (g *Guard) releaseLock(ctx context.Context, key, id string) error {
	return releaseLockScript.Run(ctx, g.rdb, []string{key}, lockPrefix+id).Err()
}

// everyQueueListed answers the Inspector's question whether a queue is in asynq's
// list of queues. A client adds a queue to that list only once, so after a flush
// or a DeleteQueue the true answer would hide tasks that exist. It also saves each
// move a round trip.
type everyQueueListed struct{ redis.UniversalClient }

func (everyQueueListed) SIsMember(context.Context, string, any) *redis.BoolCmd {
	return redis.NewBoolResult(true, nil)
}
