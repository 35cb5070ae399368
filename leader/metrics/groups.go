package metrics

import (
	"errors"
	"fmt"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/shard"
)

var (
	shards        = perGroup("tenure_shards", "The number of shards that this node was given.")
	shardsOwned   = perGroup("tenure_shards_owned", "Shards that this node owns.")
	shardsUnowned = perGroup("tenure_shards_unowned", "Shards of which this node knows no owner.")
	shardMoves    = perGroup("tenure_shard_moves_total", "Times that a shard has come to this node.")
	shardErrors   = perGroup("tenure_shard_store_errors_total", "Requests to the store that failed, over all shards.")
)

func perGroup(name, help string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, []string{"group"}, nil)
}

// AddGroup adds g, before or after the Collector is registered. A group takes five series,
// however many shards it has. AddGroup fails if another group of that name has not stopped.
func (c *Collector) AddGroup(g *shard.Group) error {
	if g == nil {
		return errors.New("metrics: the group is nil: pass one from shard.New")
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if old := c.groups[g.Name()]; old != nil && old != g {
		if !groupStopped(old) {
			return fmt.Errorf("metrics: there already is a group %q: stop it first, or use two Collectors and prometheus.WrapRegistererWith", g.Name())
		}
		c.forgetGroup(old)
	}
	if c.groups == nil {
		c.groups = map[string]*shard.Group{}
	}
	c.groups[g.Name()] = g
	return nil
}

func groupStopped(g *shard.Group) bool {
	for i := range g.Len() {
		if g.Shard(i).Status().Role != leader.RoleStopped {
			return false
		}
	}
	return true
}

func (c *Collector) forgetGroup(g *shard.Group) {
	for i := range g.Len() {
		c.departed.add(g.Shard(i).Stats())
	}
	delete(c.groups, g.Name())
}

type groupReading struct {
	*shard.Group
	status shard.Status
	errors uint64
}

// readGroups also adds the groups' requests to total.
func (c *Collector) readGroups(total *latency) (readings []groupReading) {
	for _, g := range c.groups {
		stopped := groupStopped(g) // first, so that the counters of a stopped group are final
		r := groupReading{Group: g, status: g.Status()}
		for i := range g.Len() {
			stats := g.Shard(i).Stats()
			total.add(stats)
			r.errors += stats.Errors
		}
		readings = append(readings, r)
		if stopped {
			c.forgetGroup(g)
		}
	}
	return readings
}

func (r groupReading) collect(ch chan<- prometheus.Metric) {
	send := func(desc *prometheus.Desc, kind prometheus.ValueType, value float64) {
		ch <- prometheus.MustNewConstMetric(desc, kind, value, r.Name())
	}
	send(shards, prometheus.GaugeValue, float64(r.Len()))
	send(shardsOwned, prometheus.GaugeValue, float64(len(r.status.Owned)))
	send(shardsUnowned, prometheus.GaugeValue, float64(r.status.Unowned))
	send(shardMoves, prometheus.CounterValue, float64(r.status.Moves))
	send(shardErrors, prometheus.CounterValue, float64(r.errors))
}
