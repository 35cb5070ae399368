package httpmw_test

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"slices"
	"testing"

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
				c.election = quickRenewals
				c.options = append(c.options, httpmw.WithTLS(test.change(c.tls.Clone())))
				holding, endHold := context.WithCancel(c.Context())
				defer endHold()
				c.server = func(s *http.Server) { s.BaseContext = func(net.Listener) context.Context { return holding } }
				_, b := c.pair()
				got := later(func() reply { return c.post(b.url, body) })
				testenv.Eventually(c, "the cause in the log", func() bool { return c.log.count("cannot be reached") > 0 })
				endHold()
				c.want(<-got, 503, "no_leader")
				equal(c, "the log names "+test.logged, c.log.count(test.logged) > 0, true)
				c.wantRuns(0)
			})
		}
	}
}

func TestLeaderIsToldWhyItsCertificateWasRefused(t *testing.T) {
	t.Parallel()
	c := newCluster(t, frameworks[0], http1TLS)
	c.options = append(c.options, httpmw.WithTLS(nil))
	_, b := c.pair()
	later(func() reply { return c.get(b.url) })
	testenv.Eventually(c, "the alert", func() bool { return c.log.count("remote error: tls: bad certificate") > 0 })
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
