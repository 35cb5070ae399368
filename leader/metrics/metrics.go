// Package metrics exports elections and groups of shards to Prometheus:
//
//	prometheus.MustRegister(metrics.New(e))
//
// A scrape reads each elector's memory and makes no request to the store. It shows
// one node's view at one instant: nodes are scraped at different times, so two of
// them can both show tenure_leading 1 around a handover. docs/metrics.md lists the
// series and has alert rules.
package metrics

import (
	"errors"
	"fmt"
	"maps"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/shard"
)

var (
	leading     = perElection("tenure_leading", "1 if this node leads, else 0.")
	leaderKnown = perElection("tenure_leader_known", "1 if this node knows of a leader, be it itself, else 0.")
	leaseLeft   = perElection("tenure_lease_remaining_seconds", "What is left of this node's lease; 0 if it has none.")
	termsBegun  = perElection("tenure_terms_begun_total", "Terms that this node has begun.")
	termsEnded  = perElection("tenure_terms_ended_total", "Terms of this node that have ended, by reason.", "reason")
	storeErrors = perElection("tenure_store_errors_total", "Requests to the store that failed.")

	// Latency is the store's and not an election's, and it takes more series than
	// all of the above together.
	storeLatency = prometheus.NewDesc("tenure_store_request_duration_seconds", "How long requests to the store took, over all elections.", nil, nil)
)

func perElection(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, append([]string{"election"}, labels...), nil)
}

// Each reason is exported from the start, since increase() cannot see the step by
// which a series appears.
var noEnds = map[leader.Reason]uint64{
	leader.ReasonResigned: 0, leader.ReasonTransferred: 0, leader.ReasonStopped: 0, leader.ReasonPaused: 0, leader.ReasonCordoned: 0,
	leader.ReasonWorkFailed: 0, leader.ReasonExpired: 0, leader.ReasonSuperseded: 0,
}

// sweepSlack is how many electors may be added between two sweeps in any case.
const sweepSlack = 1024

// A Collector is a [prometheus.Collector] for any number of elections and groups.
// One that has stopped is in one more scrape, and is then forgotten. A Collector is
// safe for concurrent use, and its zero value is empty.
type Collector struct {
	invalid error // what was wrong with the arguments of New

	mu       sync.Mutex
	electors map[string]*leader.Elector
	groups   map[string]*shard.Group
	departed latency // of forgotten electors, so that the histogram never falls
	kept     int     // electors left by the last sweep
}

// New returns a Collector of these electors. If [Collector.Add] would refuse one,
// registering the Collector fails with that error.
func New(electors ...*leader.Elector) *Collector {
	c := new(Collector)
	for _, e := range electors {
		c.invalid = errors.Join(c.invalid, c.Add(e))
	}
	return c
}

// Add adds e, before or after the Collector is registered. It fails if another
// elector of that name has not stopped, as their series would collide.
func (c *Collector) Add(e *leader.Elector) error {
	if e == nil {
		return errors.New("metrics: the elector is nil: pass one from leader.New")
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if old := c.electors[e.Name()]; old != nil && old != e && !c.forgetIfStopped(old) {
		return fmt.Errorf("metrics: there already is an elector for %q: stop it first, or use two Collectors and prometheus.WrapRegistererWith", e.Name())
	}
	// If nobody scrapes, stopped electors must still not pile up.
	if len(c.electors) >= 2*c.kept+sweepSlack {
		for _, old := range c.electors {
			c.forgetIfStopped(old)
		}
		c.kept = len(c.electors)
	}
	if c.electors == nil {
		c.electors = map[string]*leader.Elector{}
	}
	c.electors[e.Name()] = e
	return nil
}

func (c *Collector) forgetIfStopped(e *leader.Elector) bool {
	stopped := e.Status().Role == leader.RoleStopped
	if stopped {
		c.forget(e)
	}
	return stopped
}

func (c *Collector) forget(e *leader.Elector) {
	c.departed.add(e.Stats())
	delete(c.electors, e.Name())
}

// Describe implements [prometheus.Collector].
func (c *Collector) Describe(ch chan<- *prometheus.Desc) {
	if c.invalid != nil {
		ch <- prometheus.NewInvalidDesc(c.invalid)
	}
	for _, desc := range []*prometheus.Desc{
		leading, leaderKnown, leaseLeft, termsBegun, termsEnded, storeErrors, storeLatency,
		shards, shardsOwned, shardsUnowned, shardMoves, shardErrors,
	} {
		ch <- desc
	}
}

// Collect implements [prometheus.Collector].
func (c *Collector) Collect(ch chan<- prometheus.Metric) {
	readings, groups, total := c.read()
	for _, g := range groups {
		g.collect(ch)
	}
	for _, r := range readings {
		// Package leader admits only valid UTF-8 as a name, so this cannot panic.
		send := func(desc *prometheus.Desc, kind prometheus.ValueType, value float64) {
			ch <- prometheus.MustNewConstMetric(desc, kind, value, r.election)
		}
		send(leading, prometheus.GaugeValue, oneIf(r.Role == leader.RoleLeader))
		send(leaderKnown, prometheus.GaugeValue, oneIf(r.Leader != leader.Info{}))
		send(leaseLeft, prometheus.GaugeValue, r.LeaseLeft.Seconds())
		send(termsBegun, prometheus.CounterValue, float64(r.TermsBegun))
		send(storeErrors, prometheus.CounterValue, float64(r.Errors))
		ends := maps.Clone(noEnds)
		maps.Copy(ends, r.TermsEnded)
		for reason, n := range ends {
			ch <- prometheus.MustNewConstMetric(termsEnded, prometheus.CounterValue, float64(n), r.election, string(reason))
		}
	}
	ch <- total.histogram()
}

type reading struct {
	election string
	leader.Status
	leader.Stats
}

// read is apart from Collect so that a slow scrape does not hold up Add.
func (c *Collector) read() ([]reading, []groupReading, latency) {
	c.mu.Lock()
	defer c.mu.Unlock()
	readings, total := make([]reading, 0, len(c.electors)), c.departed
	for name, e := range c.electors {
		r := reading{name, e.Status(), e.Stats()} // in this order, the counters of a stopped elector are final
		readings = append(readings, r)
		total.add(r.Stats)
		if r.Role == leader.RoleStopped {
			c.forget(e)
		}
	}
	c.kept = len(c.electors)
	groups := c.readGroups(&total)
	return readings, groups, total
}

func oneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

// latency is the requests of several electors, summed.
type latency struct {
	count   uint64
	micros  int64 // as a float, the sum would vary with the order of the electors
	buckets [len(leader.Stats{}.Latency)]uint64
}

func (l *latency) add(s leader.Stats) {
	l.count += s.Requests
	l.micros += s.RequestTime.Microseconds()
	for i, n := range s.Latency {
		l.buckets[i] += n
	}
}

func (l *latency) histogram() prometheus.Metric {
	upTo, sum := make(map[float64]uint64, len(l.buckets)), uint64(0)
	for i, n := range l.buckets {
		sum += n
		upTo[(leader.LatencyUnit << i).Seconds()] = sum
	}
	return prometheus.MustNewConstHistogram(storeLatency, l.count, float64(l.micros)/1e6, upTo)
}
