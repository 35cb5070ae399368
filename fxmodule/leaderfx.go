// Package leaderfx gives an fx application a [leader.Elector] that starts and
// stops with it:
//
//	fx.New(
//		fx.Provide(newRedisClient, leaderfx.Module),
//		fx.Invoke(serve),
//		leaderfx.Campaign,
//	)
//
// Start-up never waits for the store or for an election, and leadership does not
// depend on the start-up context. Like every constructor, [Module] runs only if
// something asks for its result, as [Campaign] does. An Elector stops for good, so
// the application cannot be started a second time.
package leaderfx

import (
	"cmp"
	"errors"
	"fmt"
	"runtime/debug"
	"strings"
	"time"

	"go.uber.org/fx"

	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/redisstore"
	"github.com/tenure/tenure/shard"
)

const defaultName = "master"

// Config describes this node. Supply it by value, or not at all; a field that is
// left out has its default. One that arrives with no field set fails start-up, because
// that is how fx reports a constructor that it could not call.
type Config struct {
	Name    string        // of the election; the default is "master"
	ID      string        // see [leader.WithID]
	Address string        // see [leader.WithAddress]
	TTL     time.Duration // see [leader.WithTTL]

	// Options are applied after the fields above.
	Options []leader.Option
	// StoreOptions configure the store that is made from a Redis client. A Sentinel
	// client needs [redisstore.WithSentinels] here.
	StoreOptions []redisstore.Option
}

func (c Config) isEmpty() bool {
	return c.Name == "" && c.ID == "" && c.Address == "" && c.TTL == 0 && c.Options == nil && c.StoreOptions == nil
}

// Result is what [Module] gives to the application.
type Result struct {
	fx.Out

	Elector   *leader.Elector
	Candidacy *candidacy `group:"leaderfx"` // for Campaign
}

// Module is a constructor for [fx.Provide]. Its Elector starts before whatever
// depends on it and stops after that, unless the application lists [Campaign].
//
// Without a [Config.Name], the election belongs to the program that leads it. A different
// program on the same store neither stands nor follows, and its [leader.Status] says why.
func Module(p Params) (Result, error) {
	e, c, err := provide(p, func(store leader.Store) (*leader.Elector, error) {
		opts := p.options(nil)
		e, err := leader.New(store, cmp.Or(p.Config.Name, defaultName), opts...)
		// An observer may well follow another program, and only an Elector can tell whether
		// the options make it one.
		if err != nil || p.Config.Name != "" || e.Status().Role == leader.RoleObserver {
			return e, err
		}
		build, _ := debug.ReadBuildInfo() // nil if there is none
		if self, known := identify(build); known {
			return leader.New(self.reserve(store), defaultName, opts...)
		}
		return e, nil
	})
	return Result{Elector: e, Candidacy: c}, err
}

// Named provides the Elector of a further election, under the tag `name:"NAME"`.
// It is made like that of [Module], which it does not need, and from the same
// [Config], but with this name and with opts applied last.
func Named(name string, opts ...leader.Option) fx.Option {
	if name = strings.TrimSpace(name); name == "" {
		return fx.Error(errors.New("leaderfx: Named needs the name of an election"))
	}
	return fx.Provide(fx.Annotate(
		func(p Params) (*leader.Elector, *candidacy, error) {
			return provide(p, func(store leader.Store) (*leader.Elector, error) { return leader.New(store, name, p.options(opts)...) })
		},
		fx.ResultTags(fmt.Sprintf("name:%q", name), `group:"leaderfx"`),
	))
}

// Shards provides a [shard.Group] that starts and stops with the application, as the
// Elector of [Module] does. It takes the same store and [Config], then its own name,
// number of shards and opts. It does not need Module.
func Shards(name string, shards int, opts ...leader.Option) fx.Option {
	return fx.Provide(fx.Annotate(
		func(p Params) (*shard.Group, *candidacy, error) {
			return provide(p, func(store leader.Store) (*shard.Group, error) {
				return shard.New(store, name, shards, p.options(opts)...)
			})
		},
		fx.ResultTags("", `group:"leaderfx"`),
	))
}

// provide makes a candidate on the application's store, and ties it to the lifecycle.
func provide[C candidate](p Params, construct func(leader.Store) (C, error)) (C, *candidacy, error) {
	var none C
	if err := p.check(); err != nil {
		return none, nil, err
	}
	store, made, err := p.store()
	if err != nil {
		return none, nil, err
	}
	c := &candidacy{store: store, ownsStore: made}
	result, err := construct(store)
	if err != nil {
		return none, nil, errors.Join(err, c.closeStore())
	}
	c.candidate = result
	p.Lifecycle.Append(fx.StartStopHook(c.startUnlessDeferred, c.stop))
	return result, c, nil
}
