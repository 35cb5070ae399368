package redisstore

import (
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

const addSentinels = "redisstore.New(rdb, redisstore.WithSentinels(failoverOptions))"

// A plainClient is a *redis.Client, or a type that embeds one.
type plainClient interface {
	redis.UniversalClient
	Options() *redis.Options
	WithTimeout(time.Duration) *redis.Client
}

// adopt sets the store up for the kind of client that rdb is, or embeds.
//
// Under Sentinel and Cluster only the client's settings are used, and the store
// dials the voted primary itself. The client's own routing may stay with an old
// primary for a minute, may subscribe on a replica, and lets one silent node hold
// up a pipeline to all.
func (s *Store) adopt(rdb redis.UniversalClient, f *redis.FailoverOptions) error {
	switch client := rdb.(type) {
	case interface{ Options() *redis.RingOptions }:
		return errors.New("a redis.Ring moves keys whenever one process thinks that a shard is down, so two could lead: pass a client of one shard")

	case plainClient:
		o := client.Options()
		s.db, s.usesTLS = o.DB, o.TLSConfig != nil
		if f != nil {
			s.dial = dialer(redis.NewClient, redis.Options{
				Dialer: f.Dialer, TLSConfig: o.TLSConfig, OnConnect: o.OnConnect, Protocol: o.Protocol, DB: o.DB,
				Username: o.Username, Password: o.Password, AuthEmptyPassword: o.AuthEmptyPassword, CredentialsProvider: o.CredentialsProvider,
				CredentialsProviderContext: o.CredentialsProviderContext, StreamingCredentialsProvider: o.StreamingCredentialsProvider,
				ClientName: o.ClientName, DialTimeout: o.DialTimeout,
			})
			return s.adoptSentinels(f)
		}
		if o.Addr == "FailoverClient" {
			return errors.New("a failover client hides its Sentinels, which must confirm the primary: write " + addSentinels)
		}
		s.single = s.newServer(client)
		return nil

	case interface{ Options() *redis.ClusterOptions }:
		c := client.Options()
		s.usesTLS = c.TLSConfig != nil
		o := redis.Options{
			Dialer: c.Dialer, TLSConfig: c.TLSConfig, OnConnect: c.OnConnect, Protocol: c.Protocol,
			Username: c.Username, Password: c.Password, AuthEmptyPassword: c.AuthEmptyPassword, CredentialsProvider: c.CredentialsProvider,
			CredentialsProviderContext: c.CredentialsProviderContext, StreamingCredentialsProvider: c.StreamingCredentialsProvider,
			ClientName: c.ClientName, DialTimeout: c.DialTimeout,
		}
		switch {
		case c.ClusterSlots != nil && f != nil:
			s.db, o.DB = f.DB, f.DB
			s.dial = dialer(c.NewClient, o)
			return s.adoptSentinels(f)
		case c.ClusterSlots != nil:
			return errors.New("this client gets its slots from a function, which hides who confirms the primary: " +
				"if it comes from NewFailoverClusterClient, write " + addSentinels + ", and otherwise leave ClusterSlots unset")
		case f != nil:
			return errors.New("a Cluster has no Sentinels: leave out WithSentinels")
		}
		seeds, err := cleanAddrs("ClusterOptions.Addrs", c.Addrs)
		s.dial = dialer(c.NewClient, o)
		s.quorum = (&quorum{what: "Cluster's nodes", dial: s.dial, ask: askNode}).init(s.tasks, seeds)
		return err
	}
	return fmt.Errorf("a %T does not show which servers it uses: pass the *redis.Client or *redis.ClusterClient inside it", rdb)
}

func (s *Store) adoptSentinels(f *redis.FailoverOptions) error {
	if f.MasterName == "" {
		return errors.New("FailoverOptions.MasterName is empty: give the name under which the Sentinels monitor the primary")
	}
	seeds, err := cleanAddrs("FailoverOptions.SentinelAddrs", f.SentinelAddrs)
	s.sentinels = &sentinels{name: f.MasterName, dial: s.dial, runIDs: map[report]string{}}
	dial := dialer(redis.NewClient, redis.Options{
		Dialer: f.Dialer, TLSConfig: f.TLSConfig, OnConnect: f.OnConnect, ClientName: f.ClientName, DialTimeout: f.DialTimeout,
		Username: f.SentinelUsername, Password: f.SentinelPassword, AuthEmptyPassword: f.SentinelAuthEmptyPassword,
	})
	s.quorum = (&quorum{what: "Sentinels", seedsVote: true, dial: dial, ask: s.sentinels.ask}).init(s.tasks, seeds)
	return err
}

func cleanAddrs(field string, addrs []string) (clean []string, err error) {
	for i, addr := range addrs {
		if addr = strings.ToLower(strings.TrimSpace(addr)); addr == "" {
			continue
		}
		// The entry is not shown: it may be a URL with a password.
		if _, _, err := net.SplitHostPort(addr); err != nil || strings.ContainsAny(addr, "@/") {
			return nil, fmt.Errorf("%s[%d] is not of the form host:port", field, i)
		}
		clean = append(clean, addr)
	}
	if len(clean) == 0 {
		return nil, fmt.Errorf("%s is empty: list the addresses", field)
	}
	return clean, nil
}

// dialer makes clients that try once, since the next try may belong on another
// server, and that skip the optional round trips of go-redis's handshake.
func dialer(newClient func(*redis.Options) *redis.Client, template redis.Options) func(addr string) *redis.Client {
	return func(addr string) *redis.Client {
		o := template
		o.Addr, o.ContextTimeoutEnabled, o.MaxRetries, o.DialerRetries = addr, true, -1, 1
		o.DisableIdentity, o.MaintNotificationsConfig = true, noMaintenanceNotices()
		return newClient(&o)
	}
}

// noMaintenanceNotices also keeps go-redis from looking up the host when it makes a client.
func noMaintenanceNotices() *maintnotifications.Config {
	return &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
}
