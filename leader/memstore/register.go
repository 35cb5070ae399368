package memstore

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"time"

	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/kvstore"
)

var errUnreachable = errors.New("memstore: the store is unreachable")

// A register is a [kvstore.Watcher] and a [kvstore.Lister].
type register struct {
	mu        sync.Mutex
	entries   map[kvstore.Key]map[string]entry // by kind and name, then by seat
	observers map[string]kvstore.Observer      // by election
	writes    uint64
	ids       map[kvstore.Key]string // of the open sessions, by their seats
	cutOff    map[string]bool        // by ID

	down, muted, flushed bool
}

type entry struct {
	data    []byte
	rev     string
	written time.Time
}

func (e entry) export() kvstore.Entry {
	return kvstore.Entry{Data: e.data, Rev: e.rev, Age: time.Since(e.written)}
}

func group(key kvstore.Key) kvstore.Key { return kvstore.Key{Kind: key.Kind, Name: key.Name} }

func (r *register) set(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
}

// locked runs f unless the store is down.
func (r *register) locked(f func() error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.down {
		return errUnreachable
	}
	return f()
}

func (r *register) Get(_ context.Context, key kvstore.Key) (found kvstore.Entry, err error) {
	err = r.locked(func() error {
		if e, ok := r.entries[group(key)][key.Seat]; ok {
			found = e.export()
		} else {
			found.Unused = !r.flushed
		}
		return nil
	})
	return found, err
}

func (r *register) CompareAndSwap(_ context.Context, key kvstore.Key, old kvstore.Entry, w kvstore.Write) (written kvstore.Entry, err error) {
	var observer kvstore.Observer
	err = r.locked(func() error {
		seats := r.entries[group(key)]
		if seats[key.Seat].rev != old.Rev || old.Unused && r.flushed {
			return kvstore.ErrNotWritten
		}
		if seats == nil {
			seats = map[string]entry{}
			r.entries[group(key)] = seats
		}
		r.writes++
		seats[key.Seat] = entry{w.Data, strconv.FormatUint(r.writes, 10), time.Now()}
		written = seats[key.Seat].export()
		if key.Kind == kvstore.Record && !r.muted {
			observer = r.observers[key.Name]
		}
		return nil
	})
	if observer != nil {
		observer.Changed(written)
	}
	return written, err
}

func (r *register) List(_ context.Context, kind kvstore.Kind, name string) (map[kvstore.Key]kvstore.Entry, error) {
	found := map[kvstore.Key]kvstore.Entry{}
	add := func(key kvstore.Key) {
		for seat, e := range r.entries[key] {
			key.Seat = seat
			id, open := r.ids[key]
			listed := e.export()
			listed.Connected = open && !r.cutOff[id]
			found[key] = listed
		}
	}
	err := r.locked(func() error {
		if name != "" {
			add(kvstore.Key{Kind: kind, Name: name})
			return nil
		}
		for key := range r.entries {
			if key.Kind == kind {
				add(key)
			}
		}
		return nil
	})
	return found, err
}

func (r *register) Delete(_ context.Context, key kvstore.Key, old kvstore.Entry) error {
	return r.locked(func() error {
		seats := r.entries[group(key)]
		if seats[key.Seat].rev != old.Rev {
			return leader.ErrConflict
		}
		delete(seats, key.Seat)
		if len(seats) == 0 {
			delete(r.entries, group(key))
		}
		return nil
	})
}

func (r *register) Watch(name string, o kvstore.Observer) (stop func()) {
	r.set(func() { r.observers[name] = o })
	return func() { r.set(func() { delete(r.observers, name) }) }
}
