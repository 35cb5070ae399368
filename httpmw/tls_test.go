package httpmw_test

import (
	"context"
	"crypto/tls"
	"runtime/pprof"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tenure/tenure/httpmw"
	"github.com/tenure/tenure/internal/testenv"
)

func TestLeaderThatFailsTheHandshakeGetsNothing(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		change func(*tls.Config) *tls.Config
		logged string
	}{
		"the default roots": {func(*tls.Config) *tls.Config { return nil }, "failed to verify certificate"},
		"another name": {func(c *tls.Config) *tls.Config {
			c.ServerName = "other.test"
			return c
		}, "not other.test"},
		"no client certificate": {func(c *tls.Config) *tls.Config {
			c.Certificates = nil
			return c
		}, "cannot be reached"},
	} {
		for way, body := range map[string]string{"small": "x", "large": pattern(70_000)} {
			t.Run(name+"/"+way, func(t *testing.T) {
				t.Parallel()
				c := newCluster(t, frameworks[0], http1TLS)
				c.election = shortTTL
				c.options = append(c.options, httpmw.WithTLS(test.change(c.tls.Clone())), httpmw.WithMaxWait(500*time.Millisecond))
				_, b := c.pair()
				testenv.Eventually(c, "the cause in the log", func() bool {
					c.want(c.post(b.url, body), 503, "no_leader")
					return c.log.count("cannot be reached") > 0
				})
				equal(c, "the log names "+test.logged, c.log.count(test.logged) > 0, true)
				c.wantRuns(0)
			})
		}
	}
}

func TestLeaderIsToldWhyItsCertificateWasRefused(t *testing.T) {
	t.Parallel()
	c := newCluster(t, frameworks[0], http1TLS)
	c.options = append(c.options, httpmw.WithTLS(nil), httpmw.WithMaxWait(0))
	_, b := c.pair()
	c.want(c.get(b.url), 503, "no_leader")
	testenv.Eventually(c, "the alert", func() bool { return c.log.count("remote error: tls: bad certificate") > 0 })
}

// The leader's session tickets follow the handshake, and are no stray bytes.
func TestSlowHandshakeHoldsNoRequestAndServesTheNext(t *testing.T) {
	// Not parallel, since it looks for its own goroutine among all.
	c := newCluster(t, frameworks[0], http1TLS)
	config, sessions := c.tls.Clone(), make(chan struct{}, 1)
	agent, wake := context.WithCancel(t.Context())
	defer wake()
	config.ClientSessionCache = tls.NewLRUClientSessionCache(1)
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		<-agent.Done()
		return &config.Certificates[0], nil
	}
	c.tls.WrapSession = func(tls.ConnectionState, *tls.SessionState) ([]byte, error) {
		select {
		case sessions <- struct{}{}:
		default:
		}
		return []byte("ticket"), nil
	}
	c.options = append(c.options, httpmw.WithTLS(config), httpmw.WithMaxWait(0))
	accepted, _ := c.countConns()
	a, b := c.pair()
	c.want(c.get(b.url), 503, "no_leader")
	wake()
	<-sessions
	testenv.Eventually(c, "the connection to be idle", func() bool { return !handshaking() })
	time.Sleep(5 * time.Millisecond) // a connection that was used just now is not looked at
	c.wantEcho(c.get(b.url), a, "")
	equal(c, "connections", accepted.Load(), 1)
}

// handshaking reports whether a follower has a handshake under way.
func handshaking() bool {
	var stacks strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&stacks, 1)
	return strings.Contains(stacks.String(), "(*pool).handshake")
}

func TestUsersTLSConfigIsLeftAlone(t *testing.T) {
	t.Parallel()
	c := newCluster(t, frameworks[0], http1TLS)
	protocols := slices.Clone(c.tls.NextProtos)
	a, b := c.pair()
	c.wantEcho(c.get(b.url), a, "")
	equal(c, "ServerName", c.tls.ServerName, "")
	equal(c, "NextProtos are the same", slices.Equal(c.tls.NextProtos, protocols), true)
}
