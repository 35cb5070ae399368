package asynqmw

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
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

// CatchUp is an option for [Scheduler.Register]. After a time without a leader, the
// latest n missed ticks are enqueued, oldest first. The default is 1; 0 is none, and
// [MaxCatchUp] is all, up to that bound.
func CatchUp(n int) asynq.Option { return catchUp(n) }

type catchUp int

func (n catchUp) String() string       { return fmt.Sprintf("CatchUp(%d)", int(n)) }
func (catchUp) Type() asynq.OptionType { return -1 }
func (n catchUp) Value() any           { return int(n) }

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
	en := &entry{name: name, spec: parsed, task: task, opts: slices.Clone(opts)}
	if en.retention, err = dryRun(task, opts); err != nil {
		return nil, err
	}
	if en.catchUp, err = catchUpOf(task, cron.DefaultCatchUp); err != nil {
		return nil, err
	}
	for _, opt := range opts {
		if n, ok := opt.(catchUp); ok {
			en.catchUp = int(n)
		}
	}
	return en, cron.CheckCatchUp(en.catchUp)
}

// backlog looks at the ticks after cursor and up to now. A tick is missed if it fell
// before gapEnd or is more than cron.MaxLate old.
func (en *entry) backlog(cursor, gapEnd, now time.Time) cron.Backlog {
	return en.spec.Backlog(cursor, cron.Later(gapEnd, now.Add(-cron.MaxLate)), now, en.catchUp)
}

// options returns the options of one tick. Its task is retained for as long as a
// leader that found the cursor unmoved would enqueue it again: until later ticks
// have pushed it out of the catch-up.
func (en *entry) options(id string, tick time.Time) []asynq.Option {
	until := tick
	for range en.catchUp {
		until = en.spec.Next(until)
	}
	retention := max(en.retention, until.Add(repeatMargin).Sub(tick))
	return slices.Concat(en.opts, []asynq.Option{asynq.TaskID(id), asynq.Retention(retention)})
}

// dryRun enqueues a task without a server, and returns its retention. That is the
// only way to have asynq check the options, and to see those given to NewTask.
func dryRun(task *asynq.Task, opts []asynq.Option) (time.Duration, error) {
	rdb := redis.NewClient(&redis.Options{})
	defer rdb.Close()
	rdb.AddHook(noopHook{})
	client := asynq.NewClientFromRedisClient(rdb)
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
