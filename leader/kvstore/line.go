package kvstore

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/tenure/tenure/internal/rules"
	"github.com/tenure/tenure/leader"
)

// A seat is a candidate's place in line, as it is stored.
type seat struct {
	Nonce    string `json:"nonce"`
	ID       string `json:"id"`
	Address  string `json:"address,omitempty"`
	TTL      int64  `json:"ttlMillis"`
	Priority int32  `json:"priority,omitempty"`
	Ticket   int64  `json:"ticket,string"` // above those of all who were in line before
	Seq      uint64 `json:"seq"`           // of the last poll

	age       time.Duration // it has not polled for at least this long
	connected bool
}

func (s seat) candidate() leader.Candidate {
	return leader.Candidate{Nonce: s.Nonce, ID: s.ID, Address: s.Address, TTL: time.Duration(s.TTL) * time.Millisecond, Priority: s.Priority}
}

func (s seat) lapsed() bool { return s.age.Milliseconds() >= s.TTL }

// A page is an entry of kind [Line]. On a [Lister] each candidate has one to itself.
// Elsewhere all the seats of an election share one.
type page struct {
	key   Key
	entry Entry
	seats []seat
}

type storedPage struct {
	Format int    `json:"format"`
	Seats  []seat `json:"seats"`
}

// decodePage takes what it cannot read for an empty page, which the next poll replaces.
func decodePage(key Key, e Entry) page {
	var stored storedPage
	if json.Unmarshal(e.Data, &stored) != nil || stored.Format != format {
		return page{key: key, entry: e}
	}
	seats := slices.DeleteFunc(stored.Seats, func(s seat) bool { return s.Nonce == "" || s.TTL > maxTTL.Milliseconds() })
	for i := range seats {
		seats[i].age, seats[i].connected = max(e.Age, 0), e.Connected
	}
	return page{key, e, seats}
}

func (s *Store) pageKey(name, nonce string) Key {
	if s.lister == nil {
		return Key{Kind: Line, Name: name}
	}
	return Key{Kind: Line, Name: name, Seat: nonce}
}

// getPages reads the whole line of an election.
func (s *Store) getPages(ctx context.Context, name string) ([]page, error) {
	if s.lister == nil {
		key := s.pageKey(name, "")
		e, err := s.register.Get(ctx, key)
		return []page{decodePage(key, e)}, err
	}
	entries, err := s.lister.List(ctx, Line, name)
	pages := make([]page, 0, len(entries))
	for key, e := range entries {
		pages = append(pages, decodePage(key, e))
	}
	return pages, err
}

// swapPage gives old the seats, or deletes it if there are none and the register can.
func (s *Store) swapPage(ctx context.Context, old page, seats []seat) (page, error) {
	if len(seats) == 0 && s.lister != nil {
		return page{}, s.lister.Delete(ctx, old.key, old.entry)
	}
	data, err := json.Marshal(storedPage{format, seats})
	if err != nil {
		return page{}, err
	}
	e, err := s.register.CompareAndSwap(ctx, old.key, old.entry, Write{Data: data})
	return page{old.key, e, seats}, err
}

// readLine is getPages for a session, which knows more of a seat's age than its
// entry shows: how long it has itself seen the seat stay the same.
func (m *session) readLine(ctx context.Context) ([]page, error) {
	pages, err := m.store.getPages(ctx, m.name)
	if err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	earlier := m.sightings
	m.sightings = make(map[string]sighting[uint64], len(earlier))
	for _, p := range pages {
		for i, s := range p.seats {
			seen := earlier[s.Nonce].seen(s.Seq)
			m.sightings[s.Nonce] = seen
			p.seats[i].age = max(s.age, time.Since(seen.since))
		}
	}
	return pages, nil
}

func liveSeats(pages []page) []seat {
	var seats []seat
	for _, p := range pages {
		seats = append(seats, p.seats...)
	}
	return slices.DeleteFunc(seats, seat.lapsed)
}

func without(seats []seat, nonce string) []seat {
	return slices.DeleteFunc(slices.Clone(seats), func(s seat) bool { return s.Nonce == nonce })
}

// lineOf puts the seats in order. The holder's is left out, which spares a new
// leader the write that would remove it.
func lineOf(seats []seat, holder string) []leader.Candidate {
	seats = without(seats, holder)
	slices.SortFunc(seats, func(a, b seat) int {
		return cmp.Or(rules.Compare(a.candidate(), b.candidate()), cmp.Compare(a.Ticket, b.Ticket), strings.Compare(a.Nonce, b.Nonce))
	})
	line := make([]leader.Candidate, len(seats))
	for i, s := range seats {
		line[i] = s.candidate()
	}
	return line
}
