// Service is an application to start from: fx, Gin, asynq, a schedule, probes,
// metrics, and a stop that loses nothing.
//
//	go run ./examples/service
//	curl -X POST 127.0.0.1:8080/invoices
//	curl 127.0.0.1:8081/status
//
// For several replicas, give each the same -redis and its own ports:
//
//	go run ./examples/service -redis redis://127.0.0.1:6379 -listen 127.0.0.1:8090 -admin 127.0.0.1:8091
//
// The election is on that Redis too, unless -store names another place:
//
//	-store zk://127.0.0.1:2181/tenure
//	-store postgres://billing@127.0.0.1/billing
//	-store kube://NAMESPACE
//
// Outside a pod the last one needs kubectl proxy. kubernetes.yaml and role.yaml run
// the service in a cluster.
package main

import (
	"cmp"
	"flag"
	"log"
	"log/slog"
	"os"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/fx"
	"go.uber.org/fx/fxevent"

	"github.com/tenure/tenure/examples/internal/demo"
	"github.com/tenure/tenure/examples/internal/redisurl"
	leaderfx "github.com/tenure/tenure/fxmodule"
	"github.com/tenure/tenure/ginmw"
	"github.com/tenure/tenure/internal/openstore"
	"github.com/tenure/tenure/leader"
)

type settings struct {
	election      leaderfx.Config
	listen, admin string
	redis, store  string
	schedule      string
	linger        time.Duration
}

func parseFlags() settings {
	var s settings
	flag.StringVar(&s.listen, "listen", "127.0.0.1:8080", "`address` of the API")
	flag.StringVar(&s.admin, "admin", "127.0.0.1:8081", "`address` of the probes, status and metrics; keep it private")
	flag.StringVar(&s.election.Address, "advertise", "", "`address` at which other replicas reach the API (default: that of -listen)")
	flag.StringVar(&s.redis, "redis", "", "`URL` of the Redis for tasks (default: $REDIS_URL, or else an embedded one)")
	flag.StringVar(&s.store, "store", "", "`URL` of the election's Redis, ZooKeeper, PostgreSQL or Kubernetes (default: $TENURE_STORE, or else that of -redis)")
	flag.StringVar(&s.election.Name, "name", "billing", "`name` of the election")
	flag.StringVar(&s.election.ID, "id", "", "`name` of this replica (default: the host name and a random suffix)")
	flag.DurationVar(&s.election.TTL, "ttl", 5*time.Second, "length of a lease")
	flag.StringVar(&s.schedule, "schedule", "@every 10s", "cron `spec` of the report")
	flag.DurationVar(&s.linger, "linger", 2*time.Second, "how long to go on serving after SIGTERM, for the load balancer to notice")
	flag.Parse()
	if flag.NArg() > 0 {
		log.Fatal("unexpected argument: see -help")
	}
	s.election.Address = cmp.Or(s.election.Address, s.listen)
	// The variables keep passwords off the command line.
	s.redis, s.store = cmp.Or(s.redis, os.Getenv("REDIS_URL")), cmp.Or(s.store, os.Getenv("TENURE_STORE"))
	s.linger = max(s.linger, 0)
	return s
}

func main() {
	s := parseFlags()
	slog.SetDefault(slog.New(slog.NewJSONHandler(os.Stdout, nil)))

	// Things start in this order, and stop in the reverse.
	fx.New(
		fx.WithLogger(fxLogger),
		fx.StopTimeout(s.linger+20*time.Second),
		fx.Supply(s, s.election, new(readiness)),
		fx.Provide(newRedis, newStore, leaderfx.Module, ginmw.New, newBilling),
		fx.Invoke(serveAdmin, runTasks, serveAPI),
		leaderfx.Campaign,
		fx.Invoke(joinLoadBalancer),
	).Run()
}

func fxLogger() fxevent.Logger {
	logger := &fxevent.SlogLogger{Logger: slog.Default()}
	logger.UseLogLevel(slog.LevelDebug) // errors still show
	return logger
}

type redisURL string

func newRedis(lc fx.Lifecycle, s settings) (*redis.Client, redisURL, error) {
	url, stop, err := demo.Redis(s.redis)
	if err != nil {
		return nil, "", err
	}
	if s.redis == "" {
		slog.Warn("using an embedded Redis, which no other replica shares: pass -redis")
	}
	lc.Append(fx.StopHook(stop))
	rdb, err := redisurl.Client(url)
	if err != nil {
		return nil, "", err
	}
	lc.Append(fx.StopHook(rdb.Close))
	return rdb, redisURL(url), nil
}

// newStore lets the election live elsewhere than the tasks. Without it,
// leaderfx.Module would make a store from the Redis client. A program of your own
// calls the one that it uses, such as pgstore.New or kubestore.InCluster.
func newStore(lc fx.Lifecycle, s settings, tasks redisURL) (leader.Store, error) {
	store, err := openstore.Open(cmp.Or(s.store, string(tasks)), "")
	if err != nil {
		return nil, err
	}
	lc.Append(fx.StopHook(store.Close))
	return store, nil
}
