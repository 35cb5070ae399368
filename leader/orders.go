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
	cordonNone
	cordonSet
)

// pollOrders reads an operator's orders until ctx ends, and passes each new version to
// the electors. While the store fails, the last orders stand. It keeps the settings of
// the Elector that began it, also after that has stopped.
func (s *storeState) pollOrders(ctx context.Context, store ValueStore, settings config) {
	var version string
	for first := true; first || basics.Sleep(ctx, control.PollInterval(settings.renewInterval)); first = false {
		readCtx, cancel := context.WithTimeout(ctx, settings.requestTimeout())
		value, err := store.Value(readCtx, control.Key)
		cancel()
		if !first && (err != nil || value.Version == version) {
			continue
		}
		version = value.Version
		orders, err := control.Decode(value.Data)
		for _, e := range s.setOrders(&orders) {
			e.update(func(now instant) { e.obey(now, &orders) })
		}
		if err != nil {
			settings.logger.Warn("ignoring the cordons and transfer requests in the store", "error", err)
		}
	}
}

// obey applies the orders, which are nil until they have been read.
func (e *Elector) obey(now instant, orders *control.Orders) {
	if orders == nil || e.stopping {
		return
	}
	was := e.cordon
	e.cordon = cordonNone
	if orders.Cordons(e.self.ID) {
		e.cordon = cordonSet
		e.stepDown(now, ReasonCordoned)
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
