package asynqmw_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
)

// A plannedTask is a random task, and what its handler will do.
type plannedTask struct {
	kind, payload string
	opts          []asynq.Option
	maxRetry      int
	verdicts      []string // one for each attempt

	attempt  atomic.Int64 // how many failures asynq has reported
	failedIn atomic.Int64 // the token under which this attempt returned "fail", if it has
	last     atomic.Value // the verdict of the last attempt, once that has run
}

func planTask(random *rand.Rand, id string) *plannedTask {
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	p := &plannedTask{kind: pick("job", "job", "job", "ordinary"), payload: fmt.Sprint(random.IntN(5)), maxRetry: random.IntN(4)}
	p.opts = []asynq.Option{asynq.Queue(pick("high", "default", "low")), asynq.MaxRetry(p.maxRetry)}
	for _, opt := range []asynq.Option{asynq.Unique(time.Hour), asynq.Retention(time.Hour), asynq.ProcessIn(time.Millisecond), asynq.TaskID(id)} {
		if random.IntN(3) == 0 {
			p.opts = append(p.opts, opt)
		}
	}
	for range p.maxRetry + 1 {
		p.verdicts = append(p.verdicts, pick("succeed", "succeed", "succeed", "fail", "fail", "fail", "panic", "skip", "revoke"))
	}
	return p
}

// A workload runs rounds of random tasks, and notes all that a user could observe.
// No task finishes until its round has been enqueued, so chance decides no outcome.
type workload struct {
	*rig
	exact  bool // whether to use and note what a move changes
	tasks  []*plannedTask
	gates  []chan struct{} // by round
	events list[string]
	cutOff atomic.Int64
}

const rounds, tasksPerRound = 4, 40

func newWorkload(r *rig, seed uint64, exact bool) *workload {
	w := &workload{rig: r, exact: exact}
	random := rand.New(rand.NewPCG(seed, 0))
	for range rounds {
		w.gates = append(w.gates, make(chan struct{}))
		for range tasksPerRound {
			id := fmt.Sprint("id", len(w.tasks)) // a move frees the ID, so only a Server sees one twice
			if exact {
				id = fmt.Sprint("id", random.IntN(8))
			}
			w.tasks = append(w.tasks, planTask(random, id))
		}
	}
	r.config.Queues, r.config.StrictPriority = map[string]int{"high": 6, "default": 3, "low": 1}, seed%2 == 0
	r.config.ErrorHandler = asynq.ErrorHandlerFunc(func(_ context.Context, task *asynq.Task, err error) {
		n, _ := strconv.Atoi(task.Headers()["n"])
		w.note(n, "reported", errorText(err.Error()))
		w.tasks[n].failedIn.Store(0)
		w.tasks[n].attempt.Add(1)
	})
	return w
}

// errorText leaves out where a panic happened.
func errorText(text string) string { return text[:min(len(text), 5)] }

func (w *workload) note(what ...any) { w.events.add(fmt.Sprintln(what...)) }

func (w *workload) handle(ctx context.Context, task *asynq.Task) error {
	n, _ := strconv.Atoi(task.Headers()["n"])
	select {
	case <-w.gates[n/tasksPerRound]:
	case <-ctx.Done():
		w.cutOff.Add(1)
		return ctx.Err()
	}
	p := w.tasks[n]
	attempt := int(p.attempt.Load())
	verdict := p.verdicts[min(attempt, p.maxRetry)]
	// A failure is void if the term cancelled the task just before, and a later term repeats it.
	token, _ := leader.Token(ctx)
	if failedIn := p.failedIn.Load(); failedIn == 0 || failedIn == token {
		w.noteAttempt(ctx, n, attempt, task)
	}
	if verdict == "fail" {
		p.failedIn.Store(token)
	}
	_, _ = task.ResultWriter().Write([]byte(verdict)) // the outcome shows a failure
	if attempt >= p.maxRetry || verdict != "fail" && verdict != "panic" {
		p.last.Store(verdict)
	}
	if verdict == "panic" {
		panic(verdict)
	}
	return map[string]error{"fail": errors.New(verdict), "skip": asynq.SkipRetry, "revoke": asynq.RevokeTask}[verdict]
}

func (w *workload) noteAttempt(ctx context.Context, n, attempt int, task *asynq.Task) {
	w.note(n, "attempt", attempt, task.Type(), string(task.Payload()))
	if id, _ := asynq.GetTaskID(ctx); strings.HasPrefix(id, "id") { // the others are random
		w.note(n, "attempt", attempt, id)
	}
	if w.exact {
		queue, _ := asynq.GetQueueName(ctx)
		retried, _ := asynq.GetRetryCount(ctx)
		limit, _ := asynq.GetMaxRetry(ctx)
		w.note(n, "attempt", attempt, queue, retried, limit, task.Headers())
	}
}

// run calls disturb now and then.
func (w *workload) run(lookUp func(queue, id string) (*asynq.TaskInfo, error), disturb func()) []string {
	for round, gate := range w.gates {
		accepted := map[int]*asynq.TaskInfo{}
		for i := range tasksPerRound {
			n := round*tasksPerRound + i
			p := w.tasks[n]
			info, err := w.client.Enqueue(asynq.NewTaskWithHeaders(p.kind, []byte(p.payload), map[string]string{"n": fmt.Sprint(n)}), p.opts...)
			w.note(n, "enqueued", err)
			if err == nil {
				accepted[n] = info
			}
			if i%10 == 9 {
				disturb()
			}
		}
		close(gate)
		disturb()
		for n, sent := range accepted {
			var info *asynq.TaskInfo
			testenv.Eventually(w.tb, fmt.Sprint("the end of task ", n), func() bool {
				if w.tasks[n].last.Load() == nil {
					return false
				}
				var err error
				info, err = lookUp(sent.Queue, sent.ID)
				return errors.Is(err, asynq.ErrTaskNotFound) || err == nil && (info.State == asynq.TaskStateCompleted || info.State == asynq.TaskStateArchived)
			})
			// The original of a moved task stays completed, also if its copy is revoked.
			if info != nil && (w.exact || w.tasks[n].last.Load() != "revoke") {
				w.note(n, "ended", info.State, string(info.Result))
			}
			if info != nil && w.exact {
				w.note(n, "ended", info.Queue, info.Retried, errorText(info.LastErr))
			}
		}
	}
	return slices.Sorted(slices.Values(w.events.all()))
}

func (w *workload) runPlain() []string {
	w.serve(w.rdb, asynq.HandlerFunc(w.handle))
	return w.run(w.inspector.GetTaskInfo, func() {})
}

func (w *workload) runGuarded() []string {
	var nodes []*node
	for _, id := range []string{"a", "b", "c"} {
		e := w.elector(id, leader.WithDrainTimeout(30*time.Millisecond))
		n := w.node(e, w.connect(w.addr), func(ctx context.Context, task *asynq.Task) error {
			if _, ok := leader.Token(ctx); !ok {
				w.tb.Error("a guarded task ran without a token")
			}
			return w.handle(ctx, task)
		})
		n.mux.HandleFunc("ordinary", w.handle)
		nodes = append(nodes, n.serve())
	}
	return w.run(nodes[0].taskInfo, func() {
		time.Sleep(20 * time.Millisecond)
		testenv.Eventually(w.tb, "a handover", func() bool {
			return slices.ContainsFunc(nodes, func(n *node) bool { return n.Resign(w.tb.Context()) == nil })
		})
	})
}

func TestOutcomesAreThoseOfPlainAsynq(t *testing.T) {
	bothWays(t, func(t *testing.T, r *rig) {
		var cutOff int64
		for seed := range uint64(3) {
			var outcomes [2][]string
			for i, run := range []func(*workload) []string{(*workload).runPlain, (*workload).runGuarded} {
				t.Run(fmt.Sprint("seed ", seed, []string{" plain", " guarded"}[i]), func(t *testing.T) {
					testenv.Must(t, r.rdb.FlushAll(t.Context()).Err())
					fresh := rigOn(t, r.rdb)
					fresh.addr, fresh.newServer = r.addr, r.newServer
					w := newWorkload(fresh, seed, r.newServer)
					outcomes[i] = run(w)
					cutOff += w.cutOff.Load()
				})
			}
			for i, who := range []string{"plain asynq", "the guarded nodes"} {
				for _, event := range outcomes[i] {
					if !slices.Contains(outcomes[1-i], event) {
						t.Errorf("seed %d: only on %s: task %s", seed, who, event)
					}
				}
			}
			want(t, "events", len(outcomes[1]), len(outcomes[0]))
		}
		want(t, "handovers cut some tasks off", cutOff > 0, true)
	})
}
