package leader

import (
	"context"
	"log/slog"
	"time"
)

// log does not wait for the handler, so that a slow one delays no handover, and
// any may call the Elector.
func (e *Elector) log(level slog.Level, msg string, attrs ...slog.Attr) {
	now := time.Now()
	e.inOrder(func() {
		ctx, handler := context.Background(), e.logger.Handler()
		if !handler.Enabled(ctx, level) {
			return
		}
		line := slog.NewRecord(now, level, msg, 0)
		line.AddAttrs(slog.String("election", e.name), slog.String("id", e.self.ID))
		line.AddAttrs(attrs...)
		_ = handler.Handle(ctx, line) // as in slog, there is nowhere to report an error
	})
}

// logRoutine is log for a line that many elections may write at once. It is lowered to
// debug for a shard, whose group reports for it, and for most electors in an outage.
func (e *Elector) logRoutine(level slog.Level, msg string, attrs ...slog.Attr) {
	if e.steering != nil || e.outageRank >= outageWitnesses {
		level = slog.LevelDebug
	}
	e.log(level, msg, attrs...)
}

// inOrder runs f after those given before, off the caller's goroutine.
func (e *Elector) inOrder(f func()) {
	before, done := e.queued, make(chan struct{})
	e.queued = done
	go func() {
		defer close(done)
		if before != nil {
			<-before
		}
		f()
	}()
}

// logChange logs a new role or leader.
func (e *Elector) logChange(now instant) {
	s := e.status
	level := slog.LevelInfo
	if s.Reason == ReasonExpired || s.Reason == ReasonSuperseded {
		level = slog.LevelWarn
	}
	attrs := []slog.Attr{slog.String("role", string(s.Role)), slog.String("reason", string(s.Reason))}
	if s.Leader != (Info{}) {
		attrs = append(attrs, slog.String("leader", s.Leader.ID), slog.Int64("token", s.Leader.Token))
	}
	if s.Role == RoleLeader && e.term.takenFrom.token != 0 {
		// This is a takeover. The gap counts from the last sign of life, which is a renewal.
		from := e.term.takenFrom
		level = slog.LevelWarn
		attrs = append(attrs, slog.String("previous_leader", from.id), slog.Duration("gap", (now.mono-from.renewedAt).Round(time.Millisecond)))
	}
	e.logRoutine(level, "election changed", attrs...)
}
