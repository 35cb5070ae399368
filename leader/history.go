package leader

import (
	"context"
	"log/slog"
	"time"

	"github.com/tenure/tenure/internal/basics"
	"github.com/tenure/tenure/internal/history"
)

const (
	// startDelay lets the leader before write its term's end first, since both change one value.
	startDelay = 10 * time.Millisecond
	// maxHistoryWrites bounds those under way on one store, so that thousands of
	// handovers at once neither fill the memory nor crowd out the elections.
	maxHistoryWrites = 128
)

// historyStore returns where the election's history is kept, if it has one.
func (e *Elector) historyStore() (ValueStore, bool) {
	store, ok := e.store.(ValueStore)
	return store, ok && e.steering == nil
}

// recordStart adds t to the election's history, and ends the term that it was taken from.
// Like recordEnd it writes in the background, so that no handover waits for it.
func (e *Elector) recordStart(now instant, t *term) {
	store, ok := e.historyStore()
	if !ok {
		return
	}
	start := time.Now()
	terms := []history.Term{{Token: t.token, Leader: e.self.ID, Start: start}}
	if from := t.takenFrom; from.token != 0 {
		lastRenewal := start.Add(from.renewedAt - now.mono)
		terms = append(terms, history.Term{Token: from.token, Leader: from.id, End: lastRenewal, Reason: string(ReasonExpired)})
	}
	e.background.Go(func() {
		basics.Sleep(t.open, startDelay)
		e.mergeHistory(store, terms...)
	})
}

// recordEnd writes when and why t ended. If the store is failing, the next leader
// writes what it can tell, and Stop does not wait for one more timeout.
func (e *Elector) recordEnd(t *term) {
	if store, ok := e.historyStore(); ok && e.requests.err == nil {
		end := history.Term{Token: t.token, Leader: e.self.ID, End: t.closedAt, Reason: string(t.closedFor)}
		e.background.Go(func() { e.mergeHistory(store, end) })
	}
}

func (e *Elector) mergeHistory(store ValueStore, terms ...history.Term) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*e.requestTimeout())
	defer cancel()
	select {
	case e.shared.historyWrites <- struct{}{}:
		defer func() { <-e.shared.historyWrites }()
	case <-ctx.Done():
		return
	}
	merge := func(old []byte) ([]byte, error) { return history.Merge(old, terms...) }
	if err := UpdateValue(ctx, store, history.Key(e.name), history.Keep, merge); err != nil {
		e.update(func(instant) { e.log(slog.LevelDebug, "the history was not written", slog.Any("error", err)) })
	}
}
