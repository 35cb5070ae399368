package asynqmw_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/tenure/tenure/asynqmw"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/memstore"
)

const (
	crashVariable = "ASYNQMW_TEST_CRASH"
	crashCode     = 42
)

// crash runs a process that dies just before or just after it writes a task.
func (r *rig) crash(role, when string) {
	r.tb.Helper()
	err := testenv.Start(r.tb, testenv.Self(crashVariable+"="+r.addr+" "+role+" "+when)).Wait()
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != crashCode {
		r.tb.Fatalf("the process did not crash as planned: %v", err)
	}
}

func crashingNode(plan string) {
	words := strings.Fields(plan)
	addr, role, when := words[0], words[1], words[2]
	rdb := redis.NewClient(&redis.Options{Addr: addr})
	key := map[string]string{"follower": leaderQueue + "}:t:id", "scheduler": "}:t:leader.tick"}[role]
	rdb.AddHook(tap{key, func(send func() error) error {
		if when == "after" {
			if err := send(); err != nil {
				return err
			}
		}
		os.Exit(crashCode)
		return nil
	}})
	e, err := leader.New(memstore.New(), "jobs")
	if role == "follower" {
		guard := asynqmw.New(e, rdb, asynq.Config{})
		handler := guard.Only(asynq.NotFoundHandler())
		err = errors.Join(err, guard.Start(handler), asynq.NewServerFromRedisClient(rdb, asynq.Config{}).Start(handler))
	} else {
		s := asynqmw.NewScheduler(e, rdb)
		err = errors.Join(err, s.Register("entry", "@every 1h", asynq.NewTask("job", nil)), s.Start(), e.Start())
	}
	if err == nil {
		time.Sleep(testenv.Patience)
	}
	fmt.Println("no crash:", err)
	os.Exit(1)
}

func TestCrashDuringAMove(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		when          string
		retries, runs int
	}{
		{"before", 1, 1},
		{"after", 1, 2},
		{"after", 0, 1},
		{"before", 0, 0}, // asynq archives it, as it does any task of a process that died
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			r := newRig(t)
			r.enqueue("a", asynq.TaskID("id"), asynq.MaxRetry(c.retries))
			r.crash("follower", c.when)
			// Spare the wait for asynq's lease on the task to run out.
			testenv.Must(t, r.rdb.ZAddXX(t.Context(), "asynq:{default}:lease", redis.Z{Member: "id", Score: 1}).Err())

			var ran runs
			r.leader(ran.record)
			// Each server recovers tasks as it starts, and two at once may both retry this one.
			testenv.Eventually(t, "asynq to recover the task", func() bool {
				info, err := r.inspector.GetTaskInfo("default", "id")
				return err == nil && info.State != asynq.TaskStateActive
			})
			if c.when == "after" {
				ran.await(t, 1) // a copy that still waited would stand for the original
			}
			r.follower(r.rdb).serve()
			if c.retries == 0 {
				want(t, "error", r.await("default", "id", asynq.TaskStateArchived).LastErr, asynq.ErrLeaseExpired.Error())
			} else {
				r.awaitSize("default", 0)
			}
			want(t, "runs", len(ran.await(t, c.runs)), c.runs)
		})
	}
}

func TestCrashDuringATick(t *testing.T) {
	t.Parallel()
	for _, when := range []string{"before", "after"} {
		t.Run(when, func(t *testing.T) {
			r := newRig(t)
			var ran runs
			tick := r.setCursor("@every 1h", 90*time.Minute).Add(time.Hour)
			r.serve(r.rdb, asynq.HandlerFunc(ran.record))
			r.crash("scheduler", when)
			if when == "after" {
				r.await("default", ran.await(t, 1)[0].id, asynq.TaskStateCompleted)
			}
			r.schedule(r.elector("next"), "@every 1h")
			r.awaitCursor(tick)
			r.awaitSize("default", 0)
			want(t, "runs", len(ran.all()), 1)
		})
	}
}
