package leaderfx

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
	"go.uber.org/fx"

	"github.com/tenure/tenure/internal/linked"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/redisstore"
)

// Params is what [Module] takes from the application. Of the stores and clients it
// needs one, and uses the first that there is. It closes none of them.
type Params struct {
	fx.In

	Lifecycle     fx.Lifecycle
	Graph         fx.DotGraph
	Config        Config       `optional:"true"`
	ConfigPointer *Config      `optional:"true"` // only to report the mistake
	Logger        *slog.Logger `optional:"true"`

	Store           leader.Store          `optional:"true"`
	RedisStore      *redisstore.Store     `optional:"true"`
	UniversalClient redis.UniversalClient `optional:"true"`
	Client          *redis.Client         `optional:"true"`
	ClusterClient   *redis.ClusterClient  `optional:"true"`
}

const whyMissing = "its constructor lacks a dependency, or it or one of those is private to another module"

// provided reports whether any part of the application provides the type. fx leaves an
// optional parameter at zero both when nothing provides it and when its constructor
// lacks a dependency, and only the graph tells the two apart.
func (p Params) provided(typeName string) bool {
	return strings.Contains(string(p.Graph), fmt.Sprintf("%q [label=<", typeName))
}

// check refuses what the application meant for p, but fx did not put there. Going on
// would put this node in another election or another store than its peers, and so make
// a second leader.
func (p Params) check() error {
	if p.Config.isEmpty() {
		if p.provided("leaderfx.Config") {
			return errors.New("leaderfx: the application's leaderfx.Config arrived empty: " + whyMissing +
				`. For the defaults, provide none, or set Name to "master"`)
		}
		if p.ConfigPointer != nil {
			return errors.New("leaderfx: the application's *leaderfx.Config would go unused: provide it by value")
		}
	}
	if p.Store != nil {
		return nil
	}
	if p.provided("leader.Store") {
		return errors.New("leaderfx: the application's leader.Store arrived empty: " + whyMissing)
	}
	for _, name := range linked.Stores {
		if p.provided(name) {
			return fmt.Errorf("leaderfx: the application's %s would go unused: provide it, or the store that you want instead, "+
				"as leader.Store, with fx.As(new(leader.Store))", name)
		}
	}
	if p.RedisStore == nil && p.provided("*redisstore.Store") {
		return errors.New("leaderfx: the application's *redisstore.Store arrived empty: " + whyMissing)
	}
	return nil
}

// store returns the application's store, or else makes one.
func (p Params) store() (store leader.Store, made bool, err error) {
	store = p.Store
	if store == nil && p.RedisStore != nil {
		store = p.RedisStore
	}
	if store != nil {
		if len(p.Config.StoreOptions) > 0 {
			return nil, false, errors.New("leaderfx: Config.StoreOptions cannot apply to the store that the application provides: give them to its constructor")
		}
		return store, false, nil
	}
	rdb, err := p.client()
	if err != nil {
		return nil, false, err
	}
	if store, err = redisstore.New(rdb, p.Config.StoreOptions...); err != nil {
		return nil, false, fmt.Errorf("leaderfx: making a store with Config.StoreOptions: %w", err)
	}
	return store, true, nil
}

// client returns the first client that has arrived. One that is provided and has not
// arrived is no error while there is another, since a module may well keep a client to itself.
func (p Params) client() (redis.UniversalClient, error) {
	var missing string
	for _, c := range []struct {
		name    string
		client  redis.UniversalClient
		arrived bool
	}{
		{"redis.UniversalClient", p.UniversalClient, p.UniversalClient != nil},
		{"*redis.Client", p.Client, p.Client != nil},
		{"*redis.ClusterClient", p.ClusterClient, p.ClusterClient != nil},
	} {
		if c.arrived {
			if missing != "" {
				cmp.Or(p.Logger, slog.Default()).Warn("leaderfx: electing on the " + c.name + ", because " + missing)
			}
			return c.client, nil
		}
		if p.provided(c.name) {
			missing = fmt.Sprintf("the application's %s arrived empty: %s", c.name, whyMissing)
		}
	}
	return nil, errors.New("leaderfx: " + cmp.Or(missing,
		"no store: provide a leader.Store, redis.UniversalClient, *redis.Client or *redis.ClusterClient, under exactly that type and without a name"))
}

// options returns those of the logger and the Config, and then last.
func (p Params) options(last []leader.Option) []leader.Option {
	opts := []leader.Option{leader.WithLogger(p.Logger), leader.WithAddress(p.Config.Address)}
	if p.Config.ID != "" {
		opts = append(opts, leader.WithID(p.Config.ID))
	}
	if p.Config.TTL != 0 {
		opts = append(opts, leader.WithTTL(p.Config.TTL))
	}
	return slices.Concat(opts, p.Config.Options, last)
}
