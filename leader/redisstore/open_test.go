package redisstore_test

import (
	"context"
	"errors"
	"net"
	"path/filepath"
	"strings"
	"testing"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader/redisstore"
)

func TestOpenTakesURLsAsPeopleTypeThem(t *testing.T) {
	t.Parallel()
	for _, form := range []string{
		"redis://:p%40ss@HOST/3", " REDIS://:p%40ss@HOST/3/ \n", "Redis://default:p@ss@HOST?db=3", "redis://:p%40ss@HOST//3?protocol=2",
		"Valkey://:p%40ss@HOST/3",
	} {
		server := miniredis.RunT(t)
		server.RequireAuth("p@ss")
		elect(t, open(t, strings.Replace(form, "HOST", server.Addr(), 1)), "a")
		testenv.Eventually(t, "a record through "+form, func() bool { return server.DB(3).Exists(stateKey) })
	}
}

func TestOpenReachesSocketsAndTLS(t *testing.T) {
	t.Parallel()
	socket, secure := filepath.Join(t.TempDir(), "s"), testenv.FreeAddr(t)
	testenv.StartRedis(t, append(tlsArgs(t, secure), "--unixsocket", socket, "--requirepass", "s3cret")...)
	pair(t, open(t, "UNIX://:s3cret@"+socket+"?db=2"), open(t, "valkeys://:s3cret@"+secure+"/2?skip_verify=true"))
}

// It does not run in parallel, because it replaces the resolver.
func TestOpenLooksUpNoName(t *testing.T) {
	defer func(old *net.Resolver) { net.DefaultResolver = old }(net.DefaultResolver)
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		t.Error("Open asked the resolver")
		return nil, errors.New("no DNS in this test")
	}}
	for _, url := range []string{"redis://redis.invalid", "valkey+sentinel://redis.invalid/main", "valkeys+cluster://redis.invalid"} {
		testenv.Must(t, open(t, url).Close())
	}
}

func TestWrongKindOfURLNamesTheCause(t *testing.T) {
	t.Parallel()
	secure, sentinel := testenv.FreeAddr(t), testenv.FreeAddr(t)
	plain := testenv.StartRedis(t, tlsArgs(t, secure)...).Addr
	testenv.StartSentinel(t, sentinel)
	for url, want := range map[string]string{
		"rediss://" + plain:         "use redis:// and not rediss://",
		"rediss+cluster://" + plain: "use redis:// and not rediss://",
		"redis://" + secure:         "use rediss://",
		"redis://" + sentinel:       "use redis+sentinel://",
	} {
		wantError(t, elect(t, open(t, url), "misled"), want)
	}
}

func TestOpenTakesUnusualPasswords(t *testing.T) {
	t.Parallel()
	const password = "^<|é+&"
	server := miniredis.RunT(t)
	server.RequireAuth(password)
	elect(t, open(t, "redis://:"+password+"@"+server.Addr()), "a")
	testenv.Eventually(t, "a record", func() bool { return server.Exists(stateKey) })
	open(t, "redis+sentinel://"+server.Addr()+"/main?password=99999999999")
}

func TestNumbersInRangeWorkOrAreRefused(t *testing.T) {
	t.Parallel()
	for _, name := range strings.Fields(`max_retries dialer_retries read_buffer_size write_buffer_size pool_size
		min_idle_conns max_idle_conns max_active_conns max_concurrent_dials pipeline_pool_size pipeline_min_idle_conns
		pipeline_read_buffer_size pipeline_write_buffer_size dial_timeout read_timeout pool_timeout conn_max_lifetime`) {
		for _, n := range []string{"-1", "1048576"} {
			t.Run(name+"="+n, func(t *testing.T) {
				server := miniredis.RunT(t)
				store, err := redisstore.Open("redis://" + server.Addr() + "?" + name + "=" + n)
				if err != nil {
					if n != "-1" && !strings.Contains(name, "min_idle") || !strings.Contains(err.Error(), name) {
						t.Fatal(err)
					}
					return
				}
				testenv.CloseLater(t, store)
				elect(t, store, "a")
				testenv.Eventually(t, "a record", func() bool { return server.Exists(stateKey) })
			})
		}
	}
}

func TestBadInputNamesTheCause(t *testing.T) {
	for url, want := range map[string]string{
		"":                                   "no scheme",
		"127.0.0.1:6379":                     `"127.0.0.1:6379" has no scheme`,
		"http://:s3cret@127.0.0.1":           `unknown scheme "http"`,
		"redis://:s3cret@":                   "host name",
		"redis://:s3cret@127.0.0.1:99999":    "port",
		"redis://:s3cret@127.0.0.1/zero":     "database is not a number",
		"redis://:s3cret@127.0.0.1/-1":       "database is not a number",
		"redis://:s3cret@127.0.0.1?color=no": "color",
		"redis://:s3cret/x@127.0.0.1":        "percent-encoded",
		"redis://:s3cret@127.0.0.1,[::1]":    "several hosts",

		"unix://:s3cret@redis.sock":    "absolute path and no host",
		"unix://":                      "absolute path and no host",
		"unix:///redis.sock?db=s3cret": `"db"`,

		"redis+sentinel://:s3cret@127.0.0.1":                           "name of the primary",
		"redis+sentinel://127.0.0.1/main/one?sentinel_password=s3cret": "database is not a number",
		"redis+sentinel://127.0.0.1/main?sentinel_pasword=s3cret":      "sentinel_pasword",
		"redis+sentinel://:s3cret@127.0.0.1,,127.0.0.2/main":           "host name",
		"redis+cluster://:s3cret@127.0.0.1/3":                          "no database but 0",
		"redis+cluster://:s3cret@127.0.0.1?color=no":                   "color",

		"redis://127.0.0.1/0&password=s3cret":                      "options begin with ?",
		"redis://127.0.0.1/0%3Fpassword%3Ds3cret":                  "database is not a number",
		"redis://127.0.0.1/0:s3cret":                               "database is not a number",
		"redis://127.0.0.1?db=0?password=s3cret":                   `"db"`,
		"redis://127.0.0.1?dial_timeout=1s,password=s3cret":        `"dial_timeout"`,
		"redis+sentinel://127.0.0.1/main;sentinel_password=s3cret": "options begin with ?",
		"redis+cluster://127.0.0.1?addr=s3cret":                    `"addr"`,

		"redis://127.0.0.1?pool_size=99999999999":                      "from -1 to",
		"redis://127.0.0.1?min_idle_conns=1001":                        "from -1 to 1000",
		"redis://127.0.0.1?max_idle_conns=-99999999999":                "from -1 to",
		"redis://127.0.0.1?conn_max_lifetime_jitter=2500000h":          "from -1 to",
		"redis+sentinel://127.0.0.1/main?max_active_conns=99999999999": "from -1 to",
		"redis+cluster://127.0.0.1?read_buffer_size=99999999999":       "from -1 to",
	} {
		_, err := redisstore.Open(url)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("Open(%q): %v, want an error with %s and no password", url, err, want)
		}
	}
	for _, rdb := range []redis.UniversalClient{nil, (*redis.Client)(nil)} {
		if _, err := redisstore.New(rdb); err == nil || !strings.Contains(err.Error(), "nil") {
			t.Errorf("New(%#v): %v", rdb, err)
		}
	}
	for _, prefix := range []string{"{app}:", "a\nb", strings.Repeat("p", 257)} {
		if _, err := redisstore.Open("redis://127.0.0.1", redisstore.WithPrefix(prefix)); err == nil || !strings.Contains(err.Error(), "prefix") {
			t.Errorf("prefix %q: %v", prefix, err)
		}
	}
}

func TestClientsThatCannotKeepThePromiseAreRefused(t *testing.T) {
	addrs := []string{testenv.FreeAddr(t)}
	failover := &redis.FailoverOptions{MasterName: "main", SentinelAddrs: addrs}
	type opaque struct{ redis.UniversalClient }
	for _, c := range []struct {
		rdb       redis.UniversalClient
		sentinels *redis.FailoverOptions
		want      string
	}{
		{redis.NewFailoverClient(failover), nil, "redisstore.New(rdb, redisstore.WithSentinels("},
		{redis.NewFailoverClusterClient(failover), nil, "redisstore.New(rdb, redisstore.WithSentinels("},
		{redis.NewFailoverClient(failover), &redis.FailoverOptions{SentinelAddrs: addrs}, "MasterName"},
		{redis.NewFailoverClient(failover), &redis.FailoverOptions{MasterName: "main"}, "SentinelAddrs is empty"},
		{redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs}), failover, "no Sentinels"},
		{redis.NewClusterClient(&redis.ClusterOptions{}), nil, "Addrs is empty"},
		{redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{"redis://:s3cret@" + addrs[0]}}), nil, "host:port"},
		{redis.NewRing(&redis.RingOptions{}), nil, "moves keys"},
		{opaque{redis.NewFailoverClient(failover)}, nil, "inside it"},
	} {
		_, err := redisstore.New(c.rdb, redisstore.WithSentinels(c.sentinels))
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("New(%T): %v, want an error with %s and no password", c.rdb, err, c.want)
		}
		testenv.Must(t, c.rdb.Close())
	}
}
