package kvstore

import (
	"slices"

	"github.com/tenure/tenure/leader"
)

// A watch passes what a [Watcher] reports to the sessions of one election.
type watch struct {
	store    *Store
	stop     func()
	sessions []*session // guarded by store.mu
}

// subscribe is called with s.mu held.
func (s *Store) subscribe(m *session) {
	if s.watcher == nil {
		return
	}
	w := s.watches[m.name]
	if w == nil {
		w = &watch{store: s}
		w.stop = s.watcher.Watch(m.name, w)
		s.watches[m.name] = w
	}
	w.sessions = append(w.sessions, m)
}

func (s *Store) unsubscribe(m *session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	w := s.watches[m.name]
	if w == nil {
		return
	}
	w.sessions = slices.DeleteFunc(w.sessions, func(other *session) bool { return other == m })
	if len(w.sessions) == 0 {
		w.stop()
		delete(s.watches, m.name)
	}
}

func (w *watch) audience() []*session {
	w.store.mu.Lock()
	defer w.store.mu.Unlock()
	return slices.Clone(w.sessions)
}

// Changed implements [Observer].
func (w *watch) Changed(e Entry) {
	rec, err := decodeRecord(e)
	if err != nil || rec.untrusted {
		w.Missed() // only a request can repair the record, or say what is wrong with it
		return
	}
	for _, m := range w.audience() {
		m.remember(&m.heard, rec)
		m.listener.Announce(leader.Snapshot{Record: rec.Record, Age: e.Age})
	}
}

// Missed implements [Observer].
func (w *watch) Missed() {
	for _, m := range w.audience() {
		m.listener.Wake()
	}
}
