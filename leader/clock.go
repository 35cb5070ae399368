package leader

import "time"

// never is a duration that does not pass, and can still be added to.
const never = time.Duration(1 << 61)

// An instant is a reading of both clocks. The monotonic one stops while the
// machine is suspended and the wall clock can be set back, so a lease is valid
// only while both say so.
type instant struct{ mono, wall time.Duration }

func (i instant) add(d time.Duration) instant { return instant{i.mono + d, i.wall + d} }
func (i instant) before(j instant) bool       { return i.mono < j.mono && i.wall < j.wall }
func earlier(i, j instant) instant            { return instant{min(i.mono, j.mono), min(i.wall, j.wall)} }

// A clock is a node's sense of time. Tests use clocks that drift, step and pause.
type clock interface {
	at(t time.Time) instant
	afterFunc(d time.Duration, f func()) timer
}

type timer interface {
	Reset(d time.Duration) bool
	Stop() bool
}

type systemClock struct{ start time.Time }

func (c *systemClock) at(t time.Time) instant {
	return instant{t.Sub(c.start), time.Duration(t.UnixNano())}
}

func (*systemClock) afterFunc(d time.Duration, f func()) timer { return time.AfterFunc(d, f) }

func (e *Elector) now() instant { return e.clock.at(time.Now()) }
