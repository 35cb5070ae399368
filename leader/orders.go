package leader

import (
	"context"
	"log/slog"

	"github.com/tenure/tenure/internal/basics"
	"github.com/tenure/tenure/internal/control"
)

// A cordonState says whether an operator keeps this node from leading.
type cordonState int

const (
	cordonUnknown cordonState = iota // the node sends nothing until it has tried to find out
	cordonUnread                     // that has failed, so it asks the store without standing
	cordonNone
	cordonSet
)

// orders are an operator's, as a process last read them.
type orders struct {
	control.Orders
	unread bool // the first read has failed
}

// pollOrders reads an operator's orders until ctx ends, and passes each new version to
// the electors. While the store fails, the last orders stand. It keeps the settings of
// the Elector that began it, also after that has stopped.
func (s *storeState) pollOrders(ctx context.Context, store ValueStore, settings config) {
	read := func() (Value, error) {
		ctx, cancel := context.WithTimeout(ctx, settings.requestTimeout())
		defer cancel()
		return store.Value(ctx, control.Key)
	}
	apply := func(value Value) {
		decoded, err := control.Decode(value.Data)
		s.setOrders(&orders{Orders: decoded})
		if err != nil {
			settings.logger.Warn("ignoring the cordons and transfer requests in the store", "error", err)
		}
	}

	last, err := read()
	if err != nil {
		// If the store is down, a cordoned node must not lead as soon as it is back. If only
		// its values fail, they must not stop the elections. A second read tells which.
		s.setOrders(&orders{unread: true})
		select {
		case <-s.answered:
			last, _ = read()
		case <-ctx.Done():
		}
	}
	apply(last)
	for basics.Sleep(ctx, control.PollInterval(settings.renewInterval)) {
		if value, err := read(); err == nil && value.Version != last.Version {
			last = value
			apply(last)
		}
	}
}

// noteAnswer is called when a request has succeeded.
func (e *Elector) noteAnswer() {
	if e.cordon != cordonUnread {
		e.requests.answered = true
		return
	}
	select {
	case e.shared.answered <- struct{}{}:
	default:
	}
}

// obey applies the orders, which are nil until the first read is over.
func (e *Elector) obey(now instant, orders *orders) {
	if orders == nil || e.stopping {
		return
	}
	was := e.cordon
	switch {
	case orders.unread:
		e.cordon = cordonUnread
	case orders.Cordons(e.self.ID):
		e.cordon = cordonSet
		e.stepDown(now, ReasonCordoned)
	default:
		e.cordon = cordonNone
	}
	if was == cordonUnread {
		e.requests.hurry()
	}
	switch {
	case e.cordon == cordonSet && was != cordonSet:
		e.logRoutine(slog.LevelWarn, "cordoned; this node will not lead until it is uncordoned")
	case e.cordon == cordonNone && was == cordonSet:
		e.logRoutine(slog.LevelInfo, "uncordoned")
	}

	t := e.leading.Load()
	if t == nil {
		return
	}
	if request, ok := orders.TransferOf(e.name, t.token); ok && request.To == "" {
		e.stepDown(now, ReasonTransferred)
	} else if ok {
		e.background.Go(func() { e.transferOnRequest(t, request.To) })
	}
}

// transferOnRequest is Transfer for one exact term, so that it cannot end a later one.
func (e *Elector) transferOnRequest(t *term, id string) {
	successor, err := e.findCandidate(t.open, id)
	e.update(func(now instant) {
		switch {
		case e.term != t || !t.admits():
		case err != nil:
			e.log(slog.LevelWarn, "ignoring a request to transfer the term", slog.Any("error", err))
		case successor.Nonce != e.self.Nonce:
			e.stepDownFor(now, ReasonTransferred, successor)
		}
	})
}
