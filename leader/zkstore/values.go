package zkstore

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/tenure/tenure/internal/rules"
	"github.com/tenure/tenure/leader"
)

var errOutcomeUnknown = errors.New("the connection broke during a write, which may have been applied and then replaced")

// A value is a [leader.Value] as it is stored. Its znode has one child, named after its
// version. A swap deletes that child, which makes it conditional without a read. The
// znode's own version would not do, as it starts again when the znode is created again.
type value struct {
	leader.Value
	keep    time.Duration
	expired bool // its time is up, and it waits for the sweep
}

// Value implements [leader.ValueStore].
func (s *Store) Value(ctx context.Context, key string) (leader.Value, error) {
	if err := rules.CheckValue(key, nil, 0); err != nil {
		return leader.Value{}, fmt.Errorf("zkstore: %w", err)
	}
	return withConn(ctx, s, needs{}, func(c *conn) (leader.Value, error) {
		c.sync()
		v, err := c.readValue(valuePath(s.root, key))
		if v.expired {
			return leader.Value{}, nil
		}
		return v.Value, err
	})
}

// SwapValue implements [leader.ValueStore].
func (s *Store) SwapValue(ctx context.Context, key, version string, data []byte, keep time.Duration) (leader.Value, error) {
	if err := rules.CheckValue(key, data, keep); err != nil {
		return leader.Value{}, fmt.Errorf("zkstore: %w", err)
	}
	if version != "" && !randomPattern.MatchString(version) {
		return leader.Value{}, leader.ErrConflict // no value has such a version
	}
	next := value{Value: leader.Value{Data: data, Version: rand.Text()}, keep: keep}
	encoded, tries := next.encode(), 0
	return withConn(ctx, s, needs{write: true}, func(c *conn) (leader.Value, error) {
		tries++
		err := c.swapValue(valuePath(s.root, key), version, next.Version, encoded)
		if tries > 1 && errors.Is(err, leader.ErrConflict) {
			err = errOutcomeUnknown
		}
		return next.Value, err
	})
}

// swapValue replaces version from with version to. It also succeeds if an earlier try has.
func (c *conn) swapValue(path, from, to string, data []byte) error {
	acl := c.store.acl()
	for range promptRounds {
		ops := []op{&zk.CreateRequest{Path: path, Acl: acl}}
		if from != "" {
			ops = []op{&zk.DeleteRequest{Path: path + "/" + from, Version: anyVersion}}
		}
		ops = append(ops, &zk.CreateRequest{Path: path + "/" + to, Acl: acl},
			&zk.SetDataRequest{Path: path, Data: data, Version: anyVersion})
		err := c.multi(ops...).wait().err
		if err == nil && from == "" {
			c.startSweep()
		}
		if !isConflict(err) {
			return err
		}

		current, err := c.readValue(path)
		switch {
		case err != nil || current.Version == to:
			return err
		case from != "" && current.Version == from:
			return fmt.Errorf("znode %s has lost its child: remove it with deleteall", path)
		case from != "" || current.Version != "" && !current.expired:
			return leader.ErrConflict
		case current.expired:
			err = c.deleteValue(path, current)
		default:
			if err = c.makeRoot(); err == nil {
				err = c.multi(&zk.CreateRequest{Path: c.store.root + "/" + valuesName, Acl: acl}).wait().err
			}
		}
		if err != nil && !isConflict(err) {
			return err
		}
	}
	return leader.ErrConflict
}

// readValue returns the zero value if there is none.
func (c *conn) readValue(path string) (value, error) {
	r := c.get(path, false).wait()
	v, err := parseReply(path, r, parseValue)
	if v.keep > 0 {
		c.refreshClock()
		v.expired = c.age(r.stat) >= v.keep
	}
	return v, err
}

func (c *conn) deleteValue(path string, v value) error {
	return c.multi(
		&zk.DeleteRequest{Path: path + "/" + v.Version, Version: anyVersion},
		&zk.DeleteRequest{Path: path, Version: anyVersion},
	).wait().err
}
