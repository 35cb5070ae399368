package leader

import (
	"log/slog"
	"time"
)

const (
	outageWitnesses = 3  // how many electors go on logging their changes during an outage
	outageReminder  = 12 // after how many TTLs an outage that lasts may be reported again
)

// An outage is a spell of failing requests on one store. The first Elector that it
// reaches reports it for all. Its fields are guarded by storeStates.
type outage struct {
	reporter  *Elector
	cause     string // as it was reported
	began     time.Time
	ended     time.Time // when the reporter recovered; zero until then
	elections int       // how many it has reached
}

// logOutage is given the result of each request, before that replaces the last one's.
func (e *Elector) logOutage(err error) {
	wasFailing := e.requests.err != nil
	if err == nil && !wasFailing {
		return
	}
	storeStates.Lock()
	defer storeStates.Unlock()
	now, o := time.Now(), e.outage
	switch {
	case err == nil && o.reporter == e:
		o.ended = now
		e.log(slog.LevelInfo, "store has recovered", slog.Int("elections", o.elections))
	case err == nil:
	case !wasFailing, !o.ended.IsZero() && now.Sub(o.ended) > e.self.TTL:
		// An election that still fails well after the others have recovered has a fault of its own.
		e.joinOutage(now, err)
	case now.Sub(o.began) > outageReminder*e.self.TTL && (o.reporter != e || o.cause != err.Error()):
		// So may one whose reporter never recovers, and a store may come back with another fault.
		// While a store stays down, this is a reminder.
		e.joinOutage(now, err)
	}
}

// joinOutage counts e into an outage that has just begun, or else reports a new one.
// Each Elector makes a request within its TTL, so one outage reaches them all in that time.
func (e *Elector) joinOutage(now time.Time, err error) {
	o := e.shared.outage
	if o == nil || o.reporter == e || now.Sub(o.began) > e.self.TTL {
		o = &outage{reporter: e, cause: err.Error(), began: now}
		e.shared.outage = o
		e.log(slog.LevelWarn, "store is failing", slog.Any("error", err))
	}
	if e.outage != o {
		e.outage, e.outageRank = o, o.elections
		o.elections++
	}
}
