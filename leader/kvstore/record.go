package kvstore

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/tenure/tenure/leader"
)

const (
	// format is the version of what this package stores. docs/internals/kvstore.md describes it.
	format = 1
	// maxTTL is the longest TTL that package leader accepts.
	maxTTL = 24 * time.Hour
)

var errCorrupt = errors.New("the record is corrupt: delete it, and the election recovers within one TTL")

// storedRecord is the data under a key of kind [Record].
type storedRecord struct {
	Format  int                `json:"format"`
	Epoch   string             `json:"epoch,omitempty"` // in which it was written
	State   leader.RecordState `json:"state"`
	Token   int64              `json:"token,string"`
	TTL     int64              `json:"ttlMillis"`
	Nonce   string             `json:"nonce,omitempty"`
	ID      string             `json:"id,omitempty"`
	Address string             `json:"address,omitempty"`
	Seq     uint64             `json:"seq,omitempty"`
}

// A record is an election's record together with the entry that it was read from.
type record struct {
	leader.Record
	entry Entry
	// untrusted says that the entry is missing, or may not show the last term. The
	// record is then Lost, and must be written as such before anybody relies on it.
	untrusted bool
}

// version differs from that of every other entry that the key has had.
func version(e Entry) string {
	if e.Epoch == "" || e.Rev == "" {
		return e.Rev
	}
	return e.Epoch + ":" + e.Rev
}

func decodeRecord(e Entry) (record, error) {
	stored, err := parseRecord(e.Data)
	if err != nil && e.Foreign == nil {
		return record{}, err
	}
	rec := record{entry: e, Record: leader.Record{
		Version: version(e), Token: stored.Token, TTL: time.Duration(stored.TTL) * time.Millisecond,
	}}
	switch {
	case e.Foreign != nil && e.Foreign.ID != "":
		rec.State, rec.ID = leader.Foreign, e.Foreign.ID
	case e.Foreign != nil || len(e.Data) == 0 || stored.Epoch != e.Epoch:
		rec.State, rec.untrusted = leader.Lost, true
	default:
		rec.State, rec.Nonce, rec.ID, rec.Address, rec.Seq = stored.State, stored.Nonce, stored.ID, stored.Address, stored.Seq
	}
	return rec, nil
}

func parseRecord(data []byte) (storedRecord, error) {
	var r storedRecord
	if len(data) == 0 {
		return r, nil
	}
	err := json.Unmarshal(data, &r)
	known := r.State == leader.Held || r.State == leader.Free || r.State == leader.Lost
	switch {
	case r.Format > format:
		return storedRecord{}, fmt.Errorf("the record has format %d, and this node reads format %d: upgrade this node", r.Format, format)
	case err != nil || r.Format != format || !known || r.Token < 0 || r.TTL < 0 || r.TTL > maxTTL.Milliseconds():
		return storedRecord{}, errCorrupt
	}
	return r, nil
}

func (s *Store) getRecord(ctx context.Context, name string) (record, error) {
	e, err := s.register.Get(ctx, Key{Kind: Record, Name: name})
	if err != nil {
		return record{}, err
	}
	rec, err := decodeRecord(e)
	if err != nil {
		return record{}, fmt.Errorf("kvstore: election %q: %w", name, err)
	}
	return rec, nil
}

// swapRecord writes next in the place of old.
func (s *Store) swapRecord(ctx context.Context, name string, old record, next leader.Record) (record, error) {
	data, err := json.Marshal(storedRecord{
		Format: format, Epoch: old.entry.Epoch, State: next.State, Token: next.Token, TTL: next.TTL.Milliseconds(),
		Nonce: next.Nonce, ID: next.ID, Address: next.Address, Seq: next.Seq,
	})
	if err != nil {
		return record{}, err
	}
	next.Version = ""
	// A successor's first write is no renewal: the next in line waits to hear of it.
	renewal := old.Seq != 0 && next.Nonce == old.Nonce && next.Token == old.Token
	e, err := s.register.CompareAndSwap(ctx, Key{Kind: Record, Name: name}, old.entry, Write{Data: data, Record: next, Notify: !renewal})
	if err != nil {
		return record{}, err
	}
	next.Version = version(e)
	return record{Record: next, entry: e}, nil
}
