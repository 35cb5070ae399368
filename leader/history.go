package leader

import (
	"context"
	"log/slog"
	"time"

	"github.com/tenure/tenure/internal/history"
)

// recordStart adds t to the election's history, and ends the term that it was taken from.
func (e *Elector) recordStart(now instant, t *term) {
	start := time.Now()
	terms := []history.Term{{Token: t.token, Leader: e.self.ID, Start: start}}
	if from := t.takenFrom; from.token != 0 {
		lastRenewal := start.Add(from.renewedAt - now.mono)
		terms = append(terms, history.Term{Token: from.token, Leader: from.id, End: lastRenewal, Reason: string(ReasonExpired)})
	}
	e.record(terms...)
}

// recordEnd writes when and why t ended. If the store is failing, the next leader
// writes what it can tell, and Stop does not wait for one more timeout.
func (e *Elector) recordEnd(t *term) {
	if e.requests.err == nil {
		e.record(history.Term{Token: t.token, Leader: e.self.ID, End: t.closedAt, Reason: string(t.closedFor)})
	}
}

// record merges terms into the history in the background, so that no handover waits for it.
func (e *Elector) record(terms ...history.Term) {
	store, ok := e.store.(ValueStore)
	if !ok || e.steering != nil {
		return
	}
	e.background.Go(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 2*e.requestTimeout())
		defer cancel()
		merge := func(old []byte) ([]byte, error) { return history.Merge(old, terms...) }
		if err := UpdateValue(ctx, store, history.Key(e.name), history.Keep, merge); err != nil {
			e.update(func(instant) { e.log(slog.LevelDebug, "the history was not written", slog.Any("error", err)) })
		}
	})
}
