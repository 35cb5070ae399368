package redisstore

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tenure/tenure/internal/storeurl"
)

var defaultPorts = map[string]string{
	"redis": "6379", "redis+sentinel": "26379", "redis+cluster": "6379",
	"rediss": "6379", "rediss+sentinel": "26379", "rediss+cluster": "6379",
	"valkey": "6379", "valkey+sentinel": "26379", "valkey+cluster": "6379",
	"valkeys": "6379", "valkeys+sentinel": "26379", "valkeys+cluster": "6379",
	"unix": storeurl.NoHost,
}

// Open returns a store with a client of its own. It does no I/O.
//
//	redis://[user:password@]host[:port][/db]
//	redis+sentinel://[user:password@]host[:port],.../name[/db]
//	redis+cluster://[user:password@]host[:port],...
//	unix://[user:password@]/path/to/socket[?db=N]
//
// With rediss in the place of redis, all connections use TLS. The schemes valkey and
// valkeys mean the same as redis and rediss. The user and password
// are those of the data servers; the Sentinels' go in the query, as sentinel_username
// and sentinel_password. The query also takes the options of [redis.ParseURL],
// [redis.ParseFailoverURL] or [redis.ParseClusterURL]; under Sentinel and Cluster
// those for pools, retries and routing have no effect. A number there, or a time in
// seconds, must be from -1 to 1,048,576, and min_idle_conns at most 1,000.
func Open(rawURL string, opts ...Option) (*Store, error) {
	u, err := storeurl.Parse(rawURL, defaultPorts, "redis://user:password@host:6379/0")
	if err != nil {
		return nil, fmt.Errorf("redisstore: %w", err)
	}
	var rdb redis.UniversalClient
	var sentinels *redis.FailoverOptions
	example := "redis://host:6379/0"
	switch _, topology, _ := strings.Cut(u.Scheme, "+"); topology {
	case "sentinel":
		example = "redis+sentinel://h1:26379,h2:26379,h3:26379/mymaster"
		if sentinels, err = failoverOptions(u); err == nil {
			rdb = redis.NewFailoverClient(sentinels)
		}
	case "cluster":
		example = "redis+cluster://h1:6379,h2:6379"
		rdb, err = clusterClient(u)
	default:
		rdb, err = singleClient(u)
	}
	if err != nil {
		u.Path = "" // it may be what is wrong, and hold a misplaced password
		return nil, fmt.Errorf("redisstore: URL %s: %w: write it like %s", u, err, example)
	}
	s, err := newStore(rdb, true, append([]Option{WithSentinels(sentinels)}, opts...))
	if err != nil {
		return nil, errors.Join(err, rdb.Close())
	}
	return s, nil
}

const (
	// maxNumber bounds the numbers in a query. go-redis allocates by them, and
	// panics when they overflow.
	maxNumber = 1 << 20
	// maxIdle bounds the connections that go-redis is told to open in advance.
	maxIdle = 1000
)

var textOption = regexp.MustCompile(`(name|password|[sS]uffix)$`)

// readURL gives u to a parser of go-redis, with one host, and a database or socket as path.
// The parser's errors quote values, into which a password may have strayed. So each
// option is first tried alone, and only its name is shown.
func readURL[T any](parse func(string) (*T, error), u *storeurl.URL, path string) (*T, error) {
	scheme, _, _ := strings.Cut(strings.Replace(u.Scheme, "valkey", "redis", 1), "+")
	var host string
	if len(u.Hosts) > 0 {
		host = u.Hosts[0]
	}
	read := func(query url.Values) (*T, error) {
		return parse((&url.URL{Scheme: scheme, User: u.User, Host: host, Path: "/" + path, RawQuery: query.Encode()}).String())
	}
	if _, err := read(nil); err != nil {
		return nil, errors.New("the database is not a number from 0 up")
	}
	for _, name := range slices.Sorted(maps.Keys(u.Query)) {
		if _, err := read(url.Values{name: u.Query[name]}); err != nil {
			return nil, fmt.Errorf("the option %q is unknown or has a bad value", name)
		}
		limit := int64(maxNumber)
		if strings.HasSuffix(name, "min_idle_conns") {
			limit = maxIdle
		}
		for _, value := range u.Query[name] {
			n, _ := strconv.ParseInt(value, 10, 64) // 0 if it is no number
			if d, err := time.ParseDuration(value); err == nil {
				n = int64(d / time.Second)
			}
			if (n < -1 || n > limit) && !textOption.MatchString(name) {
				return nil, fmt.Errorf("the option %q is not from -1 to %d (for a time, in seconds)", name, limit)
			}
		}
	}
	return read(u.Query)
}

func singleClient(u *storeurl.URL) (redis.UniversalClient, error) {
	if len(u.Hosts) > 1 {
		return nil, errors.New("several hosts need the scheme redis+sentinel or redis+cluster")
	}
	o, err := readURL(redis.ParseURL, u, u.Path)
	if err != nil {
		return nil, err
	}
	o.ContextTimeoutEnabled, o.DisableIdentity, o.MaintNotificationsConfig = true, true, noMaintenanceNotices()
	return redis.NewClient(o), nil
}

func clusterClient(u *storeurl.URL) (redis.UniversalClient, error) {
	if u.Path != "" && u.Path != "0" {
		return nil, errors.New("a Cluster has no database but 0")
	}
	o, err := readURL(redis.ParseClusterURL, u, "")
	if err != nil {
		return nil, err
	}
	o.Addrs, o.Dialer = append(o.Addrs, u.Hosts[1:]...), tlsDialer(o.TLSConfig)
	return redis.NewClusterClient(o), nil
}

func failoverOptions(u *storeurl.URL) (*redis.FailoverOptions, error) {
	name, db, _ := strings.Cut(u.Path, "/")
	user, password := u.Query.Get("sentinel_username"), u.Query.Get("sentinel_password")
	u.Query.Del("sentinel_username")
	u.Query.Del("sentinel_password")
	o, err := readURL(redis.ParseFailoverURL, u, db)
	if err != nil {
		return nil, err
	}
	if o.MasterName = cmp.Or(strings.TrimSpace(name), o.MasterName); o.MasterName == "" {
		return nil, errors.New("the name of the primary is missing")
	}
	// go-redis takes the user and password before the hosts for the Sentinels'.
	o.Username, o.Password = cmp.Or(o.SentinelUsername, o.Username), cmp.Or(o.SentinelPassword, o.Password)
	o.SentinelUsername, o.SentinelPassword = user, password
	o.SentinelAddrs, o.Dialer = append(o.SentinelAddrs, u.Hosts[1:]...), tlsDialer(o.TLSConfig)
	o.RouteByLatency, o.RouteRandomly = false, false // they concern reads, and make NewFailoverClient panic
	return o, nil
}

// tlsDialer checks each server's certificate against the host that is dialled.
// Servers often announce IP addresses that their certificates lack, so for those
// it takes the URL's first host, if that is a name. Without TLS it returns nil.
func tlsDialer(config *tls.Config) func(ctx context.Context, network, addr string) (net.Conn, error) {
	if config == nil {
		return nil
	}
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		d := tls.Dialer{Config: config.Clone()}
		if host, _, _ := net.SplitHostPort(addr); net.ParseIP(host) == nil || net.ParseIP(config.ServerName) != nil {
			d.Config.ServerName = host
		}
		return d.DialContext(ctx, network, addr)
	}
}
