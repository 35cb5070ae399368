package leader_test

import (
	"context"
	"errors"
	"maps"
	"strconv"
	"time"

	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/kvstore"
)

// The simulation's store is the real kvstore on a model of a register. For some seeds it
// runs in the process, as for PostgreSQL, and each of its calls crosses the network. For
// the others it runs on the server, as a script does on Redis, and a request is one message.
type modelStore struct {
	primary *server
	revs    int
	owners  map[string]*process // by nonce
}

const simElection = "sim"

// A server is one identity of the store. One that was replaced may go on taking
// writes from those who have not heard.
type server struct {
	name   string
	epoch  string
	down   bool
	unused bool // it knows that the election has never had a record
	data   stored
	past   []stored          // what a rollback can bring back
	seats  map[string]stored // by nonce
	voted  map[*process]time.Time

	evictsUntil time.Duration
}

// stored is an entry, and what the model knows of it.
type stored struct {
	leader.Record // zero if missing, and for a seat
	bytes         []byte
	rev, epoch    string
	written       time.Duration
	link          *link
	lore          lore // what a reader ought to learn from it
}

// A link is a connection whose closing shows others that its owner is gone.
type link struct{ closed bool }

func newServer(name string) *server {
	return &server{name: name, epoch: name, seats: map[string]stored{}, voted: map[*process]time.Time{}}
}

func (m *modelStore) begin(s *sim) {
	m.owners = map[string]*process{}
	m.primary = newServer("S")
	m.primary.unused = s.chance(0.7)
}

// successor returns a server that has the data of srv, less its last few records.
func (srv *server) successor(lag int) *server {
	next := newServer(srv.name + "'")
	next.data, next.seats = srv.data, maps.Clone(srv.seats)
	if lag = min(lag, len(srv.past)); lag > 0 {
		next.data = srv.past[len(srv.past)-lag]
	}
	return next
}

// line returns who is in line on srv.
func (s *sim) line(srv *server) []leader.Candidate {
	ctx := context.WithValue(context.Background(), visitKey{}, &visit{request: &request{}, srv: srv})
	found, err := kvstore.New(simRegister{s: s}).Inspect(ctx, simElection)
	if err = errors.Join(err, found.Err); err != nil {
		s.failf("Inspect: %v", err)
	}
	return found.Line
}

// A simRegister is a [kvstore.Lister] and a [kvstore.Watcher].
type simRegister struct {
	s *sim
	p *process
}

// reach runs f on a server: at once if kvstore is there already, and otherwise by a message.
func reach[T any](ctx context.Context, f func(*visit) (T, error)) (T, error) {
	if v, there := ctx.Value(visitKey{}).(*visit); there {
		return f(v)
	}
	return exchange(ctx, ctx.Value(requestKey{}).(*request), f)
}

func (v *visit) find(key kvstore.Key) stored {
	if key.Kind == kvstore.Record {
		return v.srv.data
	}
	return v.srv.seats[key.Seat]
}

func (s *sim) entry(srv *server, kind kvstore.Kind, data stored) kvstore.Entry {
	e := kvstore.Entry{Data: data.bytes, Rev: data.rev, Epoch: srv.epoch, Age: s.now - data.written, Connected: !s.renewFirst}
	if kind == kvstore.Record {
		e.Unused = srv.unused
		if s.ageless {
			e.Age = leader.AgeUnknown
		}
	}
	return e
}

func (r simRegister) Get(ctx context.Context, key kvstore.Key) (kvstore.Entry, error) {
	return reach(ctx, func(v *visit) (kvstore.Entry, error) {
		if key.Kind == kvstore.Record {
			v.shown = new(v.srv.data)
		}
		return r.s.entry(v.srv, key.Kind, v.find(key)), nil
	})
}

func (r simRegister) CompareAndSwap(ctx context.Context, key kvstore.Key, old kvstore.Entry, w kvstore.Write) (kvstore.Entry, error) {
	return reach(ctx, func(v *visit) (kvstore.Entry, error) {
		s, srv, was := r.s, v.srv, v.find(key)
		if old.Rev != was.rev || old.Epoch != srv.epoch || old.Unused && !srv.unused {
			if s.remote && v.copies > 1 {
				return kvstore.Entry{}, leader.ErrConflict
			}
			return kvstore.Entry{}, kvstore.ErrNotWritten
		}
		s.store.revs++
		data := stored{Record: w.Record, bytes: w.Data, rev: strconv.Itoa(s.store.revs), epoch: srv.epoch, written: s.now}
		if v.link != nil && !v.link.closed {
			data.link = v.link
		}
		if key.Kind == kvstore.Record {
			s.writeRecord(v, data, w.Notify)
		} else {
			srv.seats[key.Seat] = data
		}
		return s.entry(srv, key.Kind, data), nil
	})
}

func (s *sim) writeRecord(v *visit, data stored, notify bool) {
	srv, old := v.srv, v.srv.data
	data.Version = srv.epoch + ":" + data.rev
	switch holder := s.store.owners[data.Nonce]; data.State {
	case leader.Lost:
		data.link, data.lore = nil, old.lore.with(v.lore)
	case leader.Free:
		data.link, data.lore = nil, old.lore
	default:
		data.lore = lore{data.TTL, data.Token}
		holder.mayLead()
		if holder == v.p {
			s.checkSwap(v.request, old.Record)
		} else {
			data.link = srv.seats[data.Nonce].link
		}
	}
	srv.data, srv.past, srv.unused, v.shown = data, append(srv.past, old), false, &data
	s.logf(srv.name, "applies request %d of %s: %v", v.Seq, v.p.name, shown{s, leader.Snapshot{Record: data.Record}})
	if !s.silent && (notify || !s.remote) {
		s.announce(srv, data)
	}
	if s.now < srv.evictsUntil {
		s.after(0, func() { srv.data = stored{} })
	}
}

func (r simRegister) List(ctx context.Context, _ kvstore.Kind, name string) (map[kvstore.Key]kvstore.Entry, error) {
	if name == "" {
		return nil, errors.ErrUnsupported // a sweep runs beside the events, and could not be replayed
	}
	return reach(ctx, func(v *visit) (map[kvstore.Key]kvstore.Entry, error) {
		found := map[kvstore.Key]kvstore.Entry{}
		for nonce, seat := range v.srv.seats {
			if r.s.remote || !r.s.store.owners[nonce].hungUp {
				found[kvstore.Key{Kind: kvstore.Line, Name: name, Seat: nonce}] = r.s.entry(v.srv, kvstore.Line, seat)
			}
		}
		return found, nil
	})
}

func (r simRegister) Delete(ctx context.Context, key kvstore.Key, old kvstore.Entry) error {
	_, err := reach(ctx, func(v *visit) (struct{}, error) {
		if old.Rev != v.find(key).rev {
			return struct{}{}, leader.ErrConflict
		}
		delete(v.srv.seats, key.Seat)
		return struct{}{}, nil
	})
	return err
}

func (r simRegister) Watch(_ string, o kvstore.Observer) (stop func()) {
	r.p.watch = o
	return func() {}
}

func (s *sim) announce(srv *server, data stored) {
	entry := s.entry(srv, kvstore.Record, data)
	for _, p := range s.procs {
		if s.voters && p.route != srv {
			continue
		}
		voted := srv.voted[p]
		s.carry(p, p.deafUntil, func(delay time.Duration) {
			p.after(delay, func() {
				p.hearing, p.hearingVote = data, voted
				p.watch.Changed(entry)
			})
		})
	}
}
