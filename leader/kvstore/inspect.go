package kvstore

import (
	"context"
	"errors"
	"fmt"

	"github.com/tenure/tenure/leader"
)

var errNoList = fmt.Errorf("kvstore: the register cannot list its entries: %w", errors.ErrUnsupported)

// Elections implements [leader.Inspector]. Unless the register is a [Lister], the
// error is [errors.ErrUnsupported].
func (s *Store) Elections(ctx context.Context) ([]leader.Inspection, error) {
	if s.lister == nil {
		return nil, errNoList
	}
	if err := s.ready(ctx); err != nil {
		return nil, err
	}
	entries, err := s.lister.List(ctx, Record, "")
	if err != nil {
		return nil, err
	}
	elections := make([]leader.Inspection, 0, len(entries))
	for key, e := range entries {
		elections = append(elections, inspect(key.Name, e))
	}
	return elections, nil
}

// Inspect implements [leader.Inspector]. If the register refuses to read the line, so
// does Inspect, but it still returns the record.
func (s *Store) Inspect(ctx context.Context, name string) (leader.Inspection, error) {
	if name == "" {
		return leader.Inspection{}, errors.New("kvstore: the election's name is empty")
	}
	if err := s.ready(ctx); err != nil {
		return leader.Inspection{}, err
	}
	e, err := s.register.Get(ctx, Key{Kind: Record, Name: name})
	if err != nil {
		return leader.Inspection{}, err
	}
	found := inspect(name, e)
	pages, err := s.getPages(ctx, name)
	if err != nil {
		return found, err
	}
	found.Line = lineOf(liveSeats(pages), found.Nonce)
	return found, nil
}

func inspect(name string, e Entry) leader.Inspection {
	if e.Rev == "" {
		return leader.Inspection{Name: name}
	}
	rec, err := decodeRecord(e)
	return leader.Inspection{Name: name, Record: rec.Record, Age: e.Age, Err: err}
}
