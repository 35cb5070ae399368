package kvstore

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tenure/tenure/internal/rules"
	"github.com/tenure/tenure/leader"
)

const (
	// seatAttempts bounds what one request spends on a contended line.
	seatAttempts = 8
	// frontOfLine is how many candidates read the line at every poll that finds no renewal.
	frontOfLine = 8
)

// A place is what a session knows of its own seat.
type place struct {
	seated bool // the register may hold a seat of this session
	served bool // the session has held the record since it took that seat
	page   page // the seats last sent and the entry last seen; zero until the line has been read

	ahead      int
	outranked  bool
	reviewedAt time.Time // when the session last tried to check those two
}

// reviewDue reports whether a candidate should read the line again. Its place matters
// little while the leader renews. Those far back read less often, so that a long line
// costs little more than a short one, above all when the server is slow.
func (p place) reviewDue(ttl time.Duration, renewed bool) bool {
	ttls := p.ahead / frontOfLine
	if renewed {
		ttls = 1 + p.ahead
	}
	return time.Since(p.reviewedAt) >= ttl*time.Duration(ttls)
}

// keepPlace takes, refreshes or gives up the session's seat, as r and the record
// require. A failure is left for the next request to mend: if the write was applied
// after all, the next one meets a conflict and reads the line.
func (m *session) keepPlace(ctx context.Context, r leader.Request, rec record, renewed bool) place {
	m.mu.Lock()
	p := m.place
	m.mu.Unlock()

	if rec.Nonce == m.self.Nonce {
		// The line never delays a holder. Its seat lapses, or is dealt with after the release.
		p = place{seated: p.seated, served: true, page: p.page}
	} else if r.Standing || p.seated {
		review := p.page.entry.Rev == "" // a deletion needs the revision
		if r.Standing {
			review = p.page.key == Key{} || p.reviewDue(m.self.TTL, renewed)
		}
		review = review || m.store.lister == nil
		for range seatAttempts {
			err := m.writeSeat(ctx, r, rec, &p, review)
			if !errors.Is(err, leader.ErrConflict) {
				break
			}
			review = true
		}
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	m.place = p
	return p
}

// writeSeat makes one attempt for keepPlace, and notes in p what came of it.
func (m *session) writeSeat(ctx context.Context, r leader.Request, rec record, p *place, review bool) error {
	own, pages := p.page, []page{p.page}
	if review {
		p.reviewedAt = time.Now()
		var err error
		if pages, err = m.readLine(ctx); err != nil {
			return err
		}
		own = page{key: m.store.pageKey(m.name, m.self.Nonce), entry: Entry{Epoch: rec.entry.Epoch}}
		if i := slices.IndexFunc(pages, func(other page) bool { return other.key == own.key }); i >= 0 {
			own = pages[i]
		}
	}
	seats := without(liveSeats([]page{own}), m.self.Nonce)
	if r.Standing {
		mine := m.nextSeat(r, liveSeats(pages), p.served)
		seats = append(seats, mine)
		if review {
			line := lineOf(append(without(liveSeats(pages), mine.Nonce), mine), rec.Nonce)
			s := rules.Snapshot(rec.Record, line, m.self)
			p.ahead, p.outranked = s.Ahead, s.Outranked
		}
	} else if own.entry.Rev == "" {
		*p = place{}
		return nil
	}

	p.seated, p.page = true, page{own.key, own.entry, seats}
	written, err := m.store.swapPage(ctx, own, seats)
	switch {
	case err != nil:
		return err
	case r.Standing:
		p.page, p.served = written, false
		m.evict(ctx, pages, own.key)
	default:
		*p = place{}
	}
	return nil
}

// nextSeat returns the session's seat after r. It keeps the ticket that it has among
// the seats, unless it has been served since.
func (m *session) nextSeat(r leader.Request, seats []seat, served bool) seat {
	// The time only separates those who arrive at once.
	mine := seat{
		Nonce: m.self.Nonce, ID: m.self.ID, Address: m.self.Address, TTL: m.self.TTL.Milliseconds(), Priority: m.self.Priority,
		Ticket: time.Now().UnixNano(), Seq: r.Seq,
	}
	for _, s := range seats {
		if s.Nonce == mine.Nonce && !served {
			mine.Ticket = s.Ticket
			break
		}
		mine.Ticket = max(mine.Ticket, s.Ticket+1)
	}
	return mine
}

// evict deletes one page of another candidate that has lapsed. One for each look at
// the line keeps up, since every candidate looks at least once.
func (m *session) evict(ctx context.Context, pages []page, own Key) {
	var first *page
	for i, p := range pages {
		if p.key != own && len(p.seats) > 0 && p.seats[0].lapsed() && (first == nil || p.seats[0].Ticket < first.seats[0].Ticket) {
			first = &pages[i]
		}
	}
	if first != nil {
		_, _ = m.store.swapPage(ctx, *first, nil) // somebody else may have been quicker
	}
}
