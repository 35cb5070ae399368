package kvstore

import (
	"context"
	"errors"
	"time"

	"github.com/tenure/tenure/leader"
)

const (
	// keepRecords is how long an unwritten record stays. No lease lasts that long.
	keepRecords = 2 * maxTTL

	firstSweep    = time.Minute
	sweepInterval = time.Hour
	sweepTimeout  = 10 * time.Minute
)

// Sweep deletes the seats that have lapsed, the values that have expired, and the
// records that nobody has written for 48 hours, except those that another program
// or a later release wrote. It needs a register that knows its entries' ages.
// Deleting a record is always safe: at worst its next election waits one TTL.
//
// A [Store] that is in use calls it a minute after its first request, and then every
// hour. Call it yourself only to test a register.
func Sweep(ctx context.Context, l Lister) error {
	return errors.Join(sweep(ctx, l, Line), sweep(ctx, l, Value), sweep(ctx, l, Record))
}

func sweep(ctx context.Context, l Lister, kind Kind) error {
	entries, err := l.List(ctx, kind, "")
	if err != nil {
		return err
	}
	for key, e := range entries {
		if !abandoned(key, e) {
			continue
		}
		if err := l.Delete(ctx, key, e); err != nil && !errors.Is(err, leader.ErrConflict) {
			return err
		}
	}
	return nil
}

func abandoned(key Key, e Entry) bool {
	switch key.Kind {
	case Line:
		p := decodePage(key, e)
		return e.Age >= keepRecords || len(p.seats) > 0 && p.seats[0].lapsed()
	case Value:
		return decodeValue(e).Version == ""
	}
	_, err := parseRecord(e.Data)
	return e.Age >= keepRecords && err == nil && len(e.Data) > 0 && (e.Foreign == nil || e.Foreign.ID == "")
}

// sweepIfDue is called by requests, so a store that nobody uses has no timer running.
func (s *Store) sweepIfDue() {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch now := time.Now(); {
	case s.lister == nil || s.open.Err() != nil:
	case s.sweepAt.IsZero():
		s.sweepAt = now.Add(firstSweep)
	case now.After(s.sweepAt):
		s.sweepAt = now.Add(sweepInterval)
		s.sweeping.Go(func() {
			ctx, cancel := context.WithTimeout(s.open, sweepTimeout)
			defer cancel()
			_ = Sweep(ctx, s.lister) // the next one tries again
		})
	}
}
