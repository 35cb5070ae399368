package zkstore

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"strings"

	"github.com/go-zookeeper/zk"

	"github.com/tenure/tenure/leader"
)

// Elections implements [leader.Inspector].
func (s *Store) Elections(ctx context.Context) ([]leader.Inspection, error) {
	return withConn(ctx, s, needs{}, func(c *conn) ([]leader.Inspection, error) {
		c.refreshClock()
		c.sync()
		root := c.list(cmp.Or(s.root, "/"), false).wait()
		if root.failed() {
			return nil, root.err
		}
		var names, paths []string
		for _, child := range root.children {
			escaped, isRecord := strings.CutSuffix(child, recordSuffix)
			if name, err := url.PathUnescape(escaped); isRecord && err == nil {
				names, paths = append(names, name), append(paths, s.root+"/"+child)
			}
		}
		var elections []leader.Inspection
		for i, r := range c.getAll(paths) {
			if !errors.Is(r.err, zk.ErrNoNode) {
				election, _ := c.inspection(names[i], paths[i], r)
				elections = append(elections, election)
			}
		}
		return elections, context.Cause(c.ctx)
	})
}

// Inspect implements [leader.Inspector].
func (s *Store) Inspect(ctx context.Context, name string) (leader.Inspection, error) {
	path := leaderPath(s.root, name) + recordSuffix
	return withConn(ctx, s, needs{}, func(c *conn) (leader.Inspection, error) {
		c.refreshClock()
		c.sync()
		r := c.get(path, false).wait()
		if r.failed() {
			return leader.Inspection{}, r.err
		}
		election, epoch := c.inspection(name, path, r)
		if epoch == "" {
			return election, nil
		}
		linePath := path + "/" + epoch
		seats := c.list(linePath, false).wait()
		if seats.failed() {
			return election, seats.err
		}
		var err error
		election.Line, err = c.candidates(linePath, parseLine(seats.children), election.Nonce)
		return election, err
	})
}

// inspection describes the record in r, and returns the name of its line if it has one.
func (c *conn) inspection(name, path string, r *reply) (election leader.Inspection, epoch string) {
	rec, err := parseReply(path, r, parseRecord)
	election = leader.Inspection{Name: name, Record: rec.Record, Age: leader.AgeUnknown}
	switch {
	case err != nil:
		election.Err = c.explain(err)
	case rec.State != "":
		election.Age = c.age(r.stat)
	}
	return election, rec.epoch
}
