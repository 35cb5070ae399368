package leader

import (
	"context"
	"log/slog"
	"time"
)

// log does not wait for the handler, so that a slow one delays no handover, and
// any may call the Elector.
func (e *Elector) log(level slog.Level, msg string, attrs ...slog.Attr) {
	ctx, handler := context.Background(), e.logger.Handler()
	if !handler.Enabled(ctx, level) {
		return
	}
	now := time.Now()
	e.inOrder(func() {
		line := slog.NewRecord(now, level, msg, 0)
		line.AddAttrs(slog.String("election", e.name), slog.String("id", e.self.ID))
		line.AddAttrs(attrs...)
		_ = handler.Handle(ctx, line) // as in slog: there is nowhere to report an error
	})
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

func (e *Elector) logChange() {
	s := e.status
	level, attrs := slog.LevelInfo, []slog.Attr{slog.String("role", string(s.Role)), slog.String("reason", string(s.Reason))}
	if s.Reason == ReasonExpired || s.Reason == ReasonSuperseded {
		level = slog.LevelWarn
	}
	if s.Leader != (Info{}) {
		attrs = append(attrs, slog.String("leader", s.Leader.ID), slog.Int64("token", s.Leader.Token))
	}
	e.log(level, "election changed", attrs...)
}
