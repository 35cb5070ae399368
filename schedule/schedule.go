// Package schedule runs cron jobs on the leader of an election, so that each tick
// runs once however many replicas there are.
//
// A cursor in the election's store records the last tick of each job that has run.
// It moves after the job has returned, and before the term is handed over. So the
// ticks that fall in a handover all run, late and in order. A crash loses none
// either, but may repeat the tick that it cut off. Jobs must therefore be safe to
// repeat, and should send [leader.Token] with their writes.
//
// After a longer time without a leader, [CatchUp] decides which ticks run. If the
// store loses its data, each job starts afresh, and what was overdue does not run.
// If the store is rolled back, ticks may run again.
package schedule

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/tenure/tenure/internal/basics"
	"github.com/tenure/tenure/internal/cron"
	"github.com/tenure/tenure/leader"
)

// MaxCatchUp is the most missed ticks that [CatchUp] can ask for.
const MaxCatchUp = cron.MaxCatchUp

const (
	maxNameLength = 256
	// maxRequests bounds the requests for cursors that are under way at once, so
	// that thousands of jobs with the same tick cannot crowd out a renewal.
	maxRequests = 32
)

// A Scheduler runs jobs whenever its node leads. Run one on every replica, with the
// same jobs. It is safe for concurrent use.
type Scheduler struct {
	e        *leader.Elector
	store    leader.ValueStore
	location *time.Location
	logger   *slog.Logger
	invalid  error         // what is wrong with the arguments of New
	requests chan struct{} // a semaphore
	running  atomic.Bool

	mu   sync.Mutex
	jobs map[string]*job
	term *term // while this node runs jobs
}

// An Option configures a [Scheduler].
type Option func(*Scheduler)

// WithLocation sets the time zone of specs that name none. The default is UTC.
func WithLocation(location *time.Location) Option {
	return func(s *Scheduler) {
		if location != nil {
			s.location = location
		}
	}
}

// WithLogger sets where failed jobs, skipped ticks and errors from the store are
// logged. The default is [slog.Default].
func WithLogger(logger *slog.Logger) Option {
	return func(s *Scheduler) {
		if logger != nil {
			s.logger = logger
		}
	}
}

// A JobOption configures one job.
type JobOption func(*job)

// CatchUp sets how many missed ticks run after a time without a leader: the latest
// n, oldest first. The default is 1; 0 is none, and [MaxCatchUp] is all, up to that
// bound.
func CatchUp(n int) JobOption { return func(j *job) { j.catchUp = n } }

// New returns a Scheduler for the election of e. It does no I/O. If an argument is
// wrong, Add and Run say so.
func New(e *leader.Elector, opts ...Option) *Scheduler {
	s := &Scheduler{e: e, location: time.UTC, logger: slog.Default(), requests: make(chan struct{}, maxRequests), jobs: map[string]*job{}}
	s.invalid = s.configure(opts)
	return s
}

func (s *Scheduler) configure(opts []Option) error {
	if s.e == nil {
		return errors.New("schedule: the elector is nil")
	}
	var ok bool
	if s.store, ok = s.e.Store().(leader.ValueStore); !ok {
		return fmt.Errorf("schedule: %T cannot keep cursors, because it is not a leader.ValueStore", s.e.Store())
	}
	for _, opt := range opts {
		if opt == nil {
			return errors.New("schedule: an option is nil: leave it out")
		}
		opt(s)
	}
	return nil
}

// Add adds a job, before or during Run. Its name, of up to 256 bytes, identifies it
// across replicas and deploys. The spec is five cron fields, a descriptor such as
// "@daily", or "@every 90s", each perhaps after "CRON_TZ=Europe/Paris".
//
// Each call of fn is a unit of work, as in [leader.Elector.Do], and gets its tick in
// the spec's time zone. Calls for one job never overlap. An error or panic is
// logged, and the job goes on with its next tick. But if fn fails after its context
// was cancelled, the tick is left for the next leader.
func (s *Scheduler) Add(name, spec string, fn func(ctx context.Context, tick time.Time) error, opts ...JobOption) error {
	if s.invalid != nil {
		return s.invalid
	}
	j, err := s.newJob(strings.TrimSpace(name), spec, fn, opts)
	if err != nil {
		return fmt.Errorf("schedule: job %q: %w", name, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.jobs[j.name] != nil {
		return fmt.Errorf("schedule: job %q has already been added", j.name)
	}
	s.jobs[j.name] = j
	if s.term != nil {
		s.term.launch(j)
	}
	return nil
}

func (s *Scheduler) newJob(name, spec string, fn func(context.Context, time.Time) error, opts []JobOption) (*job, error) {
	switch {
	case name == "" || len(name) > maxNameLength || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl):
		return nil, fmt.Errorf("a name is 1 to %d bytes of UTF-8 without control characters", maxNameLength)
	case fn == nil:
		return nil, errors.New("the function is nil")
	}
	parsed, err := cron.Parse(spec, s.location)
	if err != nil {
		return nil, err
	}
	j := &job{name: name, spec: parsed, fn: fn, catchUp: cron.DefaultCatchUp, added: time.Now()}
	j.log = s.logger.With(slog.String("election", s.e.Name()), slog.String("job", name))
	for _, opt := range opts {
		if opt == nil {
			return nil, errors.New("an option is nil: leave it out")
		}
		opt(j)
	}
	return j, cron.CheckCatchUp(j.catchUp)
}

// Run runs the jobs whenever this node leads. It blocks until ctx ends, and returns
// ctx.Err(), or until the Elector has stopped, and returns nil. The caller starts
// and stops the Elector.
//
// When ctx ends no further tick begins. Jobs that are running get the Elector's
// drain timeout to finish before they are cancelled, and Run waits for them. Run
// does not resign: while this node leads, no other runs the jobs.
func (s *Scheduler) Run(ctx context.Context) error {
	if s.invalid != nil {
		return s.invalid
	}
	if !s.running.CompareAndSwap(false, true) {
		return errors.New("schedule: the scheduler is already running")
	}
	defer s.running.Store(false)

	grace, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		basics.Sleep(grace, s.e.DrainTimeout())
		cancel()
	})()

	var hasLeader bool
	var hadLeader time.Time // the last moment at which this node knew of a leader
	for status := range s.e.Watch(ctx) {
		if hasLeader {
			hadLeader = time.Now()
		}
		hasLeader = status.Leader != leader.Info{} || status.Role == leader.RoleDraining
		if status.Role == leader.RoleLeader {
			// Do fails only if the term is over already, and Watch reports the next.
			_ = s.e.Do(grace, func(work context.Context) error {
				s.lead(ctx, work, status, hadLeader)
				return nil
			})
		}
	}
	return ctx.Err()
}

// lead runs the jobs until ctx ends or the term drains, and then waits for them.
func (s *Scheduler) lead(ctx, work context.Context, status leader.Status, hadLeader time.Time) {
	open, closeTerm := context.WithCancel(ctx)
	failover := 2 * status.TTL
	t := &term{s: s, open: open, work: work, hadLeader: hadLeader, ttl: status.TTL, maxLate: cron.MaxLate + s.e.DrainTimeout() + failover}
	t.outageLog.Interval = 10 * time.Second
	if status.Reason != leader.ReasonHandedOver && time.Since(hadLeader) > failover {
		t.gapEnd = time.Now().Add(-cron.MinGap)
	}

	s.mu.Lock()
	s.term = t
	for _, j := range s.jobs {
		t.launch(j)
	}
	s.mu.Unlock()

	select {
	case <-ctx.Done():
	case <-leader.Draining(work):
	}
	closeTerm()
	s.mu.Lock()
	s.term = nil
	s.mu.Unlock()
	t.jobs.Wait()
}
