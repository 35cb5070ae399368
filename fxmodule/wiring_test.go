package leaderfx_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/fx"

	leaderfx "github.com/tenure/tenure/fxmodule"
	"github.com/tenure/tenure/ginmw"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/kubestore"
	"github.com/tenure/tenure/leader/memstore"
	"github.com/tenure/tenure/leader/pgstore"
	"github.com/tenure/tenure/leader/redisstore"
	"github.com/tenure/tenure/leader/zkstore"
)

type (
	settings struct{}
	secrets  struct{}
)

func TestMistakesFailStartUpAndNameTheCause(t *testing.T) {
	rdb := redis.NewClient(&redis.Options{Addr: testenv.FreeAddr(t)})
	testenv.CloseLater(t, rdb)
	client, store := fx.Supply(rdb), on(memstore.New())
	prefix := func(p string) fx.Option {
		return fx.Supply(leaderfx.Config{StoreOptions: []redisstore.Option{redisstore.WithPrefix(p)}})
	}
	for want, opts := range map[string][]fx.Option{
		"provide a leader.Store, redis.UniversalClient, *redis.Client or *redis.ClusterClient": {},
		"under exactly that type": {fx.Provide(memstore.New)},

		// fx would leave each of these out without a word.
		"leader.Store arrived empty": {client, fx.Module("stores", fx.Provide(
			func(*secrets) settings { return settings{} },
			fx.Annotate(func(settings) *memstore.Store { return nil }, fx.As(new(leader.Store)))))},
		"*redisstore.Store arrived empty": {client, private(settings{}), fx.Provide(func(settings) *redisstore.Store { return nil })},
		"*redis.Client arrived empty":     {fx.Provide(redis.NewClient)},
		"leaderfx.Config arrived empty": {
			store, private(settings{}), fx.Provide(func(settings) leaderfx.Config { return leaderfx.Config{Name: "billing"} })},
		"For the defaults, provide none":   {store, fx.Supply(leaderfx.Config{})},
		"*leaderfx.Config would go unused": {store, fx.Supply(&leaderfx.Config{Name: "billing"})},
		"*zkstore.Store would go unused":   {client, fx.Provide(func() *zkstore.Store { return nil })},
		"*pgstore.Store would go unused":   {client, fx.Provide(func() *pgstore.Store { return nil })},
		"*kubestore.Store would go unused": {fx.Provide(kubestore.InCluster)},
		"0 shards are out of range":        {store, leaderfx.Shards("tenants", 0)},
		"needs a group":                    {store, fx.Invoke(func(lc fx.Lifecycle) { lc.Append(leaderfx.WhileOwner(nil, nil)) })},
		"StoreOptions cannot apply":        {store, prefix("app:")},

		"prefix \"{\" is not usable": {client, prefix("{")},
		"TTL 5ns is out of range":    {client, fx.Supply(leaderfx.Config{TTL: 5})},
		"names no host":              {store, fx.Supply(leaderfx.Config{Address: ":8080"})},
		"an option is nil":           {store, fx.Supply(leaderfx.Config{Options: []leader.Option{nil}})},
		"Named needs the name":       {store, leaderfx.Named(" ")},
		"holds braces":               {store, leaderfx.Named("{a}")},
		"already provided":           {store, leaderfx.Named("a"), leaderfx.Named("a")},
		"Campaign is listed twice":   {store, leaderfx.Campaign},
		"one is nil":                 {store, fx.Invoke(func(lc fx.Lifecycle) { lc.Append(leaderfx.WhileLeader(nil, nil)) })},
	} {
		app := newApp(t, append(opts, leaderfx.Campaign)...)
		if err := app.Start(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
			_ = app.Stop(t.Context())
		}
	}
	if err := fx.New(fx.NopLogger, leaderfx.Campaign).Err(); err == nil || !strings.Contains(err.Error(), "fx.Provide(leaderfx.Module)") {
		t.Errorf("Campaign alone: %v", err)
	}
}

// private provides a value to a module that has nothing else.
func private[T any](value T) fx.Option {
	return fx.Module("private", fx.Provide(fx.Private, func() T { return value }), fx.Invoke(func(T) {}))
}

func TestValidApplicationsAreNotRefused(t *testing.T) {
	rdb := redis.NewClient(&redis.Options{Addr: testenv.FreeAddr(t)})
	testenv.CloseLater(t, rdb)
	store := on(memstore.New())
	for name, opt := range map[string]fx.Option{
		"a private *Config":  fx.Options(store, private(&leaderfx.Config{Name: "unrelated"})),
		"a private client":   fx.Options(fx.Supply(rdb), private[redis.UniversalClient](rdb)),
		"a Config by name":   fx.Options(store, fx.Supply(fx.Annotated{Name: "other", Target: leaderfx.Config{}})),
		"a second store":     fx.Options(store, fx.Provide(func() *pgstore.Store { return nil })),
		"no logger or Redis": fx.Options(store, fx.Provide(func() *slog.Logger { return nil }, func() *redis.Client { return nil })),
		"a broken bystander": fx.Options(store, fx.Provide(func(secrets) int { return 0 })),
		"a Config made from a pointer": fx.Options(store, fx.Supply(&leaderfx.Config{ID: "n1"}),
			fx.Provide(func(c *leaderfx.Config) leaderfx.Config { return *c })),
	} {
		var e *leader.Elector
		opts := fx.Options(fx.NopLogger, fx.Provide(leaderfx.Module), opt, fx.Populate(&e), leaderfx.Campaign)
		app := fx.New(opts)
		if err := errors.Join(fx.ValidateApp(opts), app.Start(t.Context()), app.Stop(t.Context())); err != nil || e.Name() != "master" {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestClientThatIsPassedOverIsLogged(t *testing.T) {
	rdb := redis.NewClient(&redis.Options{Addr: testenv.FreeAddr(t)})
	testenv.CloseLater(t, rdb)
	var logged testenv.Buffer
	start(t, fx.Supply(rdb), fx.Provide(func(settings) redis.UniversalClient { return nil }), fx.Replace(slog.New(slog.NewTextHandler(&logged, nil))))
	if !strings.Contains(logged.String(), "redis.UniversalClient arrived empty") {
		t.Errorf("the log is %q", logged.String())
	}
}

func TestOnlyRedisIsLinked(t *testing.T) {
	testenv.Long(t)
	deps, err := exec.Command("go", "list", "-deps", ".").Output()
	testenv.Must(t, err)
	if found := regexp.MustCompile(`pgx|zookeeper|kubestore|gin-gonic|asynq`).Find(deps); found != nil {
		t.Errorf("leaderfx links %s", found)
	}
}

func TestConfigReachesEveryElector(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const odd = "a \"b\" `c` \\"
		var logged bytes.Buffer
		var other *leader.Elector
		app, main := start(t, on(memstore.New()), fx.Replace(slog.New(slog.NewTextHandler(&logged, nil))),
			fx.Supply(leaderfx.Config{Name: "billing", ID: "n1", Address: "10.0.0.7:80", TTL: time.Minute}),
			leaderfx.Named(" "+odd, leader.WithTTL(time.Hour)), named(odd, &other))
		synctest.Wait()
		for e, want := range map[*leader.Elector]struct {
			name string
			ttl  time.Duration
		}{main: {"billing", time.Minute}, other: {odd, time.Hour}} {
			if s := e.Status(); e.Name() != want.name || s.TTL != want.ttl || s.Leader.ID != "n1" || s.Leader.Address != "http://10.0.0.7:80" {
				t.Errorf("%q: %+v, want %+v", e.Name(), s, want)
			}
		}
		testenv.Must(t, app.Stop(context.Background()))
		if !strings.Contains(logged.String(), "election=billing") {
			t.Errorf("the logger got %q", &logged)
		}
	})
}

func TestOptionsOverrideFields(t *testing.T) {
	_, e := start(t, on(memstore.New()), fx.Supply(leaderfx.Config{ID: "field", Options: []leader.Option{leader.WithID("option")}}))
	if e.ID() != "option" {
		t.Errorf("the ID is %q", e.ID())
	}
}

func TestNamedNeedsNoModule(t *testing.T) {
	var e *leader.Elector
	app := fx.New(fx.NopLogger, on(memstore.New()), leaderfx.Named("reports"), named("reports", &e), leaderfx.Campaign)
	testenv.Must(t, app.Start(t.Context()))
	testenv.Leads(t, e)
	testenv.Must(t, app.Stop(t.Context()))
}

func TestGinGuardIsProvidedAsItIs(t *testing.T) {
	var guard *ginmw.Guard
	if start(t, on(memstore.New()), fx.Provide(ginmw.New), fx.Populate(&guard)); guard == nil {
		t.Error("no guard")
	}
}
