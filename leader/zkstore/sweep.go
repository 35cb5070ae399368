package zkstore

import (
	"cmp"
	"strings"
	"time"

	"github.com/go-zookeeper/zk"
)

const (
	// retention is how long an election that nobody uses is kept. Losing it costs
	// the next candidate a wait of one TTL, and nothing else.
	retention     = 48 * time.Hour
	sweepInterval = time.Hour
)

// startSweep deletes abandoned elections and expired values, since persistent znodes do
// not expire on a default server. It is called when one is created, as only that adds any.
func (c *conn) startSweep() {
	s := c.store
	s.mu.Lock()
	defer s.mu.Unlock()
	if now := time.Now(); now.After(s.nextSweep) && s.ctx.Err() == nil {
		s.nextSweep = now.Add(sweepInterval)
		s.tasks.Go(c.sweep)
	}
}

// sweep makes one call at a time, so that it delays no election. What it fails to
// delete is in use, or is left for the next sweep.
func (c *conn) sweep() {
	root := c.store.root
	for _, name := range c.list(cmp.Or(root, "/"), false).wait().children {
		if !strings.HasSuffix(name, recordSuffix) {
			continue
		}
		path := root + "/" + name
		r := c.get(path, false).wait()
		if r.err != nil || c.age(r.stat) < c.store.retention {
			continue
		}
		if rec, err := parseRecord(r.data); err == nil {
			c.multi(
				&zk.DeleteRequest{Path: path + "/" + rec.epoch, Version: anyVersion}, // fails if anybody is in line
				&zk.DeleteRequest{Path: path, Version: r.stat.Version},
			).wait()
		}
	}
	values := root + "/" + valuesName
	for _, name := range c.list(values, false).wait().children {
		if v, _ := c.readValue(values + "/" + name); v.expired {
			_ = c.deleteValue(values+"/"+name, v)
		}
	}
}
