package leader

import (
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/tenure/tenure/internal/steering"
)

const (
	defaultTTL   = 5 * time.Second
	defaultDrain = 5 * time.Second
	minTTL       = 100 * time.Millisecond
	maxTTL       = 24 * time.Hour
	maxText      = 256
)

// An Option configures an [Elector].
type Option func(*config) error

type config struct {
	self          Candidate
	renewInterval time.Duration
	drainTimeout  time.Duration
	steering      *steering.Control // nil unless the Elector is a shard's
	logger        *slog.Logger
	observe       bool
	clock         clock
}

// WithID sets the name under which others see this node. The default is the
// host name and a random suffix. Two nodes with one ID are still two candidates.
func WithID(id string) Option {
	return func(c *config) (err error) {
		c.self.ID, err = cleanText("ID", id)
		return err
	}
}

// WithAddress sets where the other nodes reach this one, as "https://host:port"
// or, for HTTP, "host:port". The default is none, and then followers can neither
// redirect nor forward to it.
func WithAddress(address string) Option {
	return func(c *config) (err error) {
		c.self.Address, err = cleanAddress(address)
		return err
	}
}

// WithTTL sets the length of a lease, from 100 ms to 24 h; the default is 5 s.
// A crashed leader is replaced after one TTL. A leader that cannot reach the
// store for more than about half of it may lose its term.
func WithTTL(ttl time.Duration) Option {
	return func(c *config) error {
		if ttl < minTTL || ttl > maxTTL {
			return fmt.Errorf("TTL %v is out of range: use %v to %v, such as 5*time.Second", ttl, minTTL, maxTTL)
		}
		c.self.TTL = ttl.Truncate(time.Millisecond)
		return nil
	}
}

// WithRenewInterval sets how often a leader renews and a follower polls, up to
// 80% of the TTL; the default is a third of it. A shorter interval rides out
// longer outages and costs more requests.
func WithRenewInterval(d time.Duration) Option {
	return func(c *config) error {
		if d < time.Millisecond {
			return fmt.Errorf("renew interval %v is too short: use at least 1ms", d)
		}
		c.renewInterval = d
		return nil
	}
}

// WithDrainTimeout sets how long a leader that steps down waits for its work
// before cancelling it; the default is 5 s. No node admits work meanwhile. Zero
// cancels the work at once, and any other timeout must be at least 1 ms.
func WithDrainTimeout(d time.Duration) Option {
	return func(c *config) error {
		if d < 0 {
			return fmt.Errorf("drain timeout %v is negative: use 0 to cancel work at once", d)
		}
		if d > 0 && d < time.Millisecond {
			return fmt.Errorf("drain timeout %v looks like a number without a unit: write it like %d*time.Second, or use 0 to cancel work at once", d, int64(d))
		}
		c.drainTimeout = min(d, never)
		return nil
	}
}

// WithPriority sets this node's place in line: higher is chosen first, and the
// default is 0. It never unseats a healthy leader.
func WithPriority(n int) Option {
	return func(c *config) error {
		if n < math.MinInt32 || n > math.MaxInt32 {
			return fmt.Errorf("priority %d is out of range: use %d to %d", n, math.MinInt32, math.MaxInt32)
		}
		c.self.Priority = int32(n)
		return nil
	}
}

// WithLogger sets the logger, which gets one line per change. The default, also
// for nil, is [slog.Default].
func WithLogger(l *slog.Logger) Option {
	return func(c *config) error {
		c.logger = l
		return nil
	}
}

// WithObserveOnly makes a node that follows the election and never stands.
func WithObserveOnly() Option {
	return func(c *config) error {
		c.observe = true
		return nil
	}
}

func newConfig(opts []Option) (config, error) {
	c := config{
		self:         Candidate{Nonce: rand.Text(), TTL: defaultTTL},
		drainTimeout: defaultDrain,
		clock:        &systemClock{time.Now()},
	}
	for _, opt := range opts {
		if opt == nil {
			return c, errors.New("an option is nil: leave it out")
		}
		if err := opt(&c); err != nil {
			return c, err
		}
	}
	if c.self.ID == "" {
		host, _ := os.Hostname() // without one, the suffix still tells nodes apart
		c.self.ID = host + "-" + strings.ToLower(c.self.Nonce[:8])
	}
	if c.renewInterval == 0 {
		c.renewInterval = c.self.TTL / 3
	}
	if most := c.self.TTL / 5 * 4; c.renewInterval > most {
		return c, fmt.Errorf("renew interval %v leaves no room within the TTL of %v: use at most %v", c.renewInterval, c.self.TTL, most)
	}
	if c.logger == nil {
		c.logger = slog.Default()
	}
	return c, nil
}

// cleanText trims s, so that a stray space cannot split one election in two.
func cleanText(what, s string) (string, error) {
	text := strings.TrimSpace(s)
	switch {
	case text == "":
		return "", fmt.Errorf("%s %q is empty: use 1 to %d bytes of text", what, s, maxText)
	case len(text) > maxText:
		return "", fmt.Errorf("%s %.32q... has %d bytes: use at most %d", what, text, len(text), maxText)
	case !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl):
		return "", fmt.Errorf("%s %q holds control characters or invalid UTF-8: remove them", what, s)
	}
	return text, nil
}

func cleanName(s string) (string, error) {
	name, err := cleanText("election name", s)
	if strings.ContainsAny(name, "{}") {
		return "", fmt.Errorf("election name %q holds braces, which Redis Cluster reads as a hash tag: remove them", s)
	}
	return name, err
}
