package asynqmw

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/tenure/tenure/internal/basics"
	"github.com/tenure/tenure/internal/cron"
	"github.com/tenure/tenure/leader"
)

//go:embed cursor.lua
var cursorSource string

var cursorScript = redis.NewScript(cursorSource)

// A cursorMode says when the script moves a cursor that exists.
type cursorMode string

const (
	create  cursorMode = "create"  // never
	adopt   cursorMode = "adopt"   // if the spec has changed, whose past ticks were never due
	advance cursorMode = "advance" // always
)

// A Scheduler enqueues tasks on a schedule. Run one on every replica, with the same
// entries: the leader's does the work. It is safe for concurrent use.
//
// A cursor in Redis tells the next leader where to go on. A tick is enqueued before
// the cursor moves, so a crash leaves no hole; and its time is in the ID of a
// retained task, so asynq refuses it a second time.
type Scheduler struct {
	service
	client   *asynq.Client
	location *time.Location
	logger   *slog.Logger
	entries  map[string]*entry // guarded by mu
}

// A SchedulerOption configures a [Scheduler].
type SchedulerOption func(*Scheduler)

// WithLocation sets the time zone of specs that name none. The default is UTC.
func WithLocation(location *time.Location) SchedulerOption {
	return func(s *Scheduler) {
		if location != nil {
			s.location = location
		}
	}
}

// WithLogger sets where skipped ticks and errors from Redis are logged. The default
// is [slog.Default].
func WithLogger(logger *slog.Logger) SchedulerOption {
	return func(s *Scheduler) {
		if logger != nil {
			s.logger = logger
		}
	}
}

// NewScheduler returns a Scheduler. It does no I/O, and never closes rdb, which
// must reach the Redis database that holds your asynq queues.
func NewScheduler(e *leader.Elector, rdb redis.UniversalClient, opts ...SchedulerOption) *Scheduler {
	s := &Scheduler{client: asynq.NewClientFromRedisClient(rdb), location: time.UTC, logger: slog.Default(), entries: map[string]*entry{}}
	s.init(e, rdb)
	for _, opt := range opts {
		if opt == nil {
			s.invalid = errors.New("asynqmw: a scheduler option is nil: leave it out")
			break
		}
		opt(s)
	}
	return s
}

// Register adds an entry, before or after Start. Its name identifies it across
// replicas and deploys. The spec is as in asynq: five cron fields, a descriptor such
// as "@daily", or "@every 90s", each perhaps after "CRON_TZ=Europe/Paris".
//
// The options are those of asynq's Enqueue, and [CatchUp]. Each tick has its own task
// ID, so asynq.TaskID is an error, and a Retention too short to guard against a
// repeat is raised.
func (s *Scheduler) Register(name, spec string, task *asynq.Task, opts ...asynq.Option) error {
	name = strings.TrimSpace(name)
	if name == "" {
		return errors.New("asynqmw: a scheduler entry needs a name")
	}
	en, err := newEntry(name, spec, s.location, task, opts)
	if err != nil {
		return fmt.Errorf("asynqmw: entry %q: %w", name, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.life.Err() != nil:
		return fmt.Errorf("asynqmw: entry %q: the scheduler has been shut down", name)
	case s.entries[name] != nil:
		return fmt.Errorf("asynqmw: entry %q is already registered", name)
	}
	s.entries[name] = en
	if s.started.Load() {
		s.launch(en)
	}
	return nil
}

// Start enqueues ticks whenever this node leads. It returns at once.
func (s *Scheduler) Start() error {
	return s.start(func() error {
		for _, en := range s.entries {
			s.launch(en)
		}
		return nil
	})
}

// Shutdown stops the Scheduler for good, and waits for a tick that is being
// enqueued. It does not resign. Calling it again is harmless.
func (s *Scheduler) Shutdown() { s.shutdown() }

func (s *Scheduler) launch(en *entry) {
	began := time.Now()
	known, _ := s.e.Leader()
	s.running.Go(func() {
		// A new entry counts from now, even if nobody leads yet. If this fails, it
		// counts from its first term.
		_, _ = s.moveCursor(s.life, en, create, began)

		// A term's ticks go on through its drain, without holding up the handover.
		var token int64
		endTerm := func() {}
		for status := range s.e.Watch(s.life) {
			leads := status.Role == leader.RoleLeader
			if status.Role == leader.RoleDraining || leads && status.Leader.Token == token {
				continue
			}
			endTerm()
			if !leads {
				continue
			}
			token = status.Leader.Token
			gapEnd := time.Now().Add(-cron.MinGap)
			if status.Reason == leader.ReasonHandedOver && token != known.Token {
				gapEnd = time.Time{} // there was no gap, even if the predecessor's Scheduler stopped early
			}
			term, cancel := context.WithCancel(s.life)
			endTerm = cancel
			s.running.Go(func() { s.lead(term, en, gapEnd) })
		}
		endTerm()
	})
}

// lead enqueues the ticks of en until term ends.
func (s *Scheduler) lead(term context.Context, en *entry, gapEnd time.Time) {
	log := s.logger.With(slog.String("election", s.election), slog.String("entry", en.name))
	report := func(err error) { log.Warn("cannot enqueue ticks yet", slog.Any("error", err)) }

	var cursor time.Time
	err := basics.Retry(term, report, func() (err error) {
		cursor, err = s.moveCursor(term, en, adopt, time.Now())
		return err
	})
	for err == nil && en.spec.Wait(term, cursor) {
		err = basics.Retry(term, report, func() (err error) {
			now := time.Now()
			backlog := en.backlog(cursor, gapEnd, now)
			if backlog.Skipped > 0 {
				// The next leader must skip them too, though it knows of no gap.
				if cursor, err = s.advance(term, en, cursor, backlog.LastSkipped); err != nil {
					return err
				}
				log.Warn("skipped ticks that were missed", slog.Int("ticks", backlog.Skipped))
			}
			retainUntil := en.retainUntil(now)
			for _, tick := range backlog.Due {
				if err := s.enqueue(term, en, tick, retainUntil); err != nil {
					return err
				}
				if cursor, err = s.advance(term, en, cursor, tick); err != nil {
					return err
				}
			}
			return nil
		})
	}
}

func (s *Scheduler) enqueue(term context.Context, en *entry, tick, retainUntil time.Time) error {
	// Status reads the clock, so after a pause it knows better than term.
	if role := s.e.Status().Role; term.Err() != nil || role != leader.RoleLeader && role != leader.RoleDraining {
		return leader.ErrNotLeader
	}
	_, err := s.client.EnqueueContext(term, en.task, en.options(tickID(s.election, en.name, tick), tick, retainUntil)...)
	if errors.Is(err, asynq.ErrTaskIDConflict) || errors.Is(err, asynq.ErrDuplicateTask) {
		return nil // enqueued before, or held off by the user's Unique
	}
	return err
}

// advance returns the cursor after moving it forward, or as it was if that fails.
// It records a tick also when the term has ended since it was enqueued.
func (s *Scheduler) advance(term context.Context, en *entry, from, to time.Time) (time.Time, error) {
	at, err := s.moveCursor(context.WithoutCancel(term), en, advance, to)
	if err != nil {
		return from, err
	}
	return at, nil
}

func (s *Scheduler) moveCursor(ctx context.Context, en *entry, mode cursorMode, to time.Time) (time.Time, error) {
	key := scoped(cursorPrefix, s.election, en.name)
	at, err := cursorScript.Run(ctx, s.rdb, []string{key}, string(mode), en.spec.String(), to.Unix(), int64(en.spec.Keep().Seconds())).Int64()
	if err != nil {
		return time.Time{}, fmt.Errorf("cursor %s: %w", key, err)
	}
	return time.Unix(at, 0), nil
}
