package leader

import "time"

// With crash detection, a holder notices within cutNotice that its connection is cut,
// and then has cutGrace to renew. A challenger waits for both, and for the margin.
const (
	cutNotice = 80 * time.Millisecond
	cutGrace  = 60 * time.Millisecond
	goneWait  = (cutNotice + cutGrace) * 20 / 19
)

// listener is an Elector as its store sees it.
type listener Elector

func (l *listener) Announce(s Snapshot) {
	if s.check() != nil {
		return // the next request reports it
	}
	e := (*Elector)(l)
	s.Age = max(s.Age, 0) // a change is announced as it is made
	e.update(func(now instant) {
		e.view.announced = true
		if !e.unconfirmed(s) {
			e.learn(now, s, false)
		}
	})
}

func (l *listener) Wake() {
	e := (*Elector)(l)
	e.update(func(instant) { e.requests.hurry() })
}

// Cut shortens every lease that was asked for before now, because its record may
// name the connection that has closed.
func (l *listener) Cut() {
	e := (*Elector)(l)
	e.update(func(now instant) {
		end := now.add(cutGrace)
		for i := range e.requests.recent {
			sent := &e.requests.recent[i]
			sent.leaseEnd = earlier(sent.leaseEnd, end)
		}
		if t := e.term; t != nil {
			end = earlier(*t.leaseEnd.Load(), end)
			t.leaseEnd.Store(&end)
			e.requests.hurry()
		}
	})
}
