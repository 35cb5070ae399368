package asynqmw

import (
	"context"
	"errors"
	"math"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/tenure/tenure/internal/cron"
)

// MaxCatchUp is the most missed ticks that [CatchUp] can ask for.
const MaxCatchUp = cron.MaxCatchUp

// repeatMargin is how long a tick's ID stays taken after any leader could still want
// to enqueue it. It covers cron.MaxLate, clock skew and requests that arrive late.
const repeatMargin = 10 * time.Minute

// catchUpBase is the time of the Unique option that stands for CatchUp(0).
const catchUpBase time.Duration = math.MinInt64 / 2

// CatchUp is an option for [Scheduler.Register], and is refused anywhere else. After
// a time without a leader, the latest n missed ticks are enqueued, oldest first. The
// default is 1; 0 is none, and [MaxCatchUp] is all, up to that bound.
func CatchUp(n int) asynq.Option {
	// asynq ignores options of other packages, and shows nobody those of a task. One
	// of its own that it refuses, and that Register takes out, cannot go unnoticed.
	return asynq.Unique(catchUpBase + time.Duration(min(max(n, math.MinInt32), math.MaxInt32)))
}

// asCatchUp undoes CatchUp.
func asCatchUp(opt asynq.Option) (n int, ok bool) {
	if opt == nil || opt.Type() != asynq.UniqueOpt {
		return 0, false
	}
	d, _ := opt.Value().(time.Duration)
	return int(d - catchUpBase), d <= catchUpBase+math.MaxInt32
}

// An entry is a task with its schedule.
type entry struct {
	name      string
	spec      cron.Spec
	catchUp   int
	task      *asynq.Task
	opts      []asynq.Option
	retention time.Duration // the user's
}

func newEntry(name, spec string, location *time.Location, task *asynq.Task, opts []asynq.Option) (*entry, error) {
	parsed, err := cron.Parse(spec, location)
	if err != nil {
		return nil, err
	}
	en := &entry{name: name, spec: parsed, catchUp: cron.DefaultCatchUp, task: task}
	for _, opt := range opts {
		if n, ok := asCatchUp(opt); ok {
			en.catchUp = n
		} else {
			en.opts = append(en.opts, opt)
		}
	}
	if en.retention, err = dryRun(task, en.opts); err != nil {
		return nil, err
	}
	return en, cron.CheckCatchUp(en.catchUp)
}

// backlog looks at the ticks after cursor and up to now. A tick is missed if it fell
// before gapEnd or is more than cron.MaxLate old.
func (en *entry) backlog(cursor, gapEnd, now time.Time) cron.Backlog {
	return en.spec.Backlog(cursor, cron.Later(gapEnd, now.Add(-cron.MaxLate)), now, en.catchUp)
}

// retainUntil returns when a leader that found the cursor unmoved would no longer
// enqueue any tick up to t, because later ticks have pushed them out of the
// catch-up.
func (en *entry) retainUntil(t time.Time) time.Time {
	for range en.catchUp {
		t = en.spec.Next(t)
	}
	return t.Add(repeatMargin)
}

// options returns the options of one tick, whose task is retained until the given time.
func (en *entry) options(id string, tick, until time.Time) []asynq.Option {
	return slices.Concat(en.opts, []asynq.Option{asynq.TaskID(id), asynq.Retention(max(en.retention, until.Sub(tick)))})
}

// dryRun enqueues a task without a server, and returns its retention. That is the
// only way to have asynq check the options, and to see those given to NewTask.
func dryRun(task *asynq.Task, opts []asynq.Option) (time.Duration, error) {
	rdb := redis.NewClient(&redis.Options{})
	defer rdb.Close()
	rdb.AddHook(noopHook{})
	client := asynq.NewClientFromRedisClient(rdb)
	if _, err := client.Enqueue(task); err != nil && strings.Contains(err.Error(), "Unique") {
		return 0, errors.New("asynq.NewTask was given CatchUp, which belongs among the options of Register, or a Unique of less than 1s")
	}
	first, err := client.Enqueue(task, opts...)
	if err != nil {
		return 0, err
	}
	if second, err := client.Enqueue(task, opts...); err == nil && second.ID == first.ID {
		return 0, errors.New("each tick gets its own task ID: leave out asynq.TaskID")
	}
	return first.Retention, nil
}

// noopHook is a hook that sends nothing, and answers each script with success.
type noopHook struct{}

func (noopHook) DialHook(redis.DialHook) redis.DialHook {
	return func(context.Context, string, string) (net.Conn, error) { return nil, errors.ErrUnsupported }
}

func (noopHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (noopHook) ProcessHook(redis.ProcessHook) redis.ProcessHook {
	return func(_ context.Context, cmd redis.Cmder) error {
		if script, ok := cmd.(*redis.Cmd); ok {
			script.SetVal(int64(1))
		}
		return nil
	}
}
