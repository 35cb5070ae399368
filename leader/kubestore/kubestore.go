// Package kubestore keeps elections in Kubernetes Leases.
//
// The promise of package leader holds when the API server restarts, stalls or is
// out of reach, and when a Lease is deleted or its holder is changed. Nothing shows a
// restore from a backup, so it assumes that none happens within one TTL of a renewal.
// A crashed leader is replaced when its lease has run out.
//
// An election whose name is a valid Lease name uses that Lease, and can share it
// with nodes that run client-go or controller-runtime. Those have no token, and one
// of them can begin to lead too early if the Lease is deleted.
//
// The package speaks to the API server over plain net/http, and does not import
// client-go. docs/kubernetes.md has the Role that it needs.
package kubestore

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/tenure/tenure/internal/storeurl"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/kvstore"
)

const (
	exampleServer = "https://host:6443"
	maxPrefix     = 100
)

var namespacePattern = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$`)

// An Option configures a [Store].
type Option func(*config) error

type config struct {
	namespace string
	prefix    string
	logger    *slog.Logger
}

// WithNamespace makes [InCluster] use another namespace than the pod's own.
func WithNamespace(namespace string) Option {
	return func(c *config) (err error) {
		c.namespace, err = cleanNamespace(namespace)
		return err
	}
}

// WithPrefix sets what stands before an election's name in the name of its Lease,
// such as "staging-". The default is none.
func WithPrefix(prefix string) Option {
	return func(c *config) error {
		c.prefix = strings.TrimSpace(prefix)
		if len(c.prefix) > maxPrefix || !utf8.ValidString(c.prefix) || strings.ContainsFunc(c.prefix, unicode.IsControl) {
			return fmt.Errorf("prefix %.120q is not up to %d bytes of text: use one like \"staging-\"", prefix, maxPrefix)
		}
		return nil
	}
}

// WithLogger sets the logger, which is told once of each thing that the Role does
// not allow. The default, also for nil, is [slog.Default].
func WithLogger(l *slog.Logger) Option {
	return func(c *config) error {
		c.logger = l
		return nil
	}
}

func newConfig(opts []Option) (config, error) {
	var c config
	for _, opt := range opts {
		if opt == nil {
			return c, errors.New("an option is nil: leave it out")
		}
		if err := opt(&c); err != nil {
			return c, err
		}
	}
	if c.logger == nil {
		c.logger = slog.Default()
	}
	return c, nil
}

func cleanNamespace(s string) (string, error) {
	namespace := strings.ToLower(strings.TrimSpace(s))
	if !namespacePattern.MatchString(namespace) {
		return "", fmt.Errorf("namespace %.64q is not valid: use 1 to 63 letters, digits and inner hyphens", s)
	}
	return namespace, nil
}

// A Store serves any number of elections in one namespace. It is a
// [leader.ValueStore] and a [leader.Inspector]. Where its Role does not allow values,
// the line or listing, the error names the verb and is an [errors.ErrUnsupported].
type Store struct {
	*kvstore.Store
	register  *register
	closeIdle func() // closes the connections, if they are the store's own
}

var (
	_ leader.ValueStore = (*Store)(nil)
	_ leader.Inspector  = (*Store)(nil)
)

// New returns a store on the API server at the given URL. It does no I/O.
//
// The client brings the credentials, like one from client-go's rest.HTTPClientFor.
// It stays the caller's, and may be shared. The store ignores its Timeout, and
// follows no redirects.
func New(client *http.Client, server, namespace string, opts ...Option) (*Store, error) {
	c, err := newConfig(append([]Option{WithNamespace(namespace)}, opts...))
	if err != nil {
		return nil, fmt.Errorf("kubestore: %w", err)
	}
	return newStore(client, server, c, func() {})
}

func newStore(client *http.Client, server string, c config, closeIdle func()) (*Store, error) {
	if client == nil {
		return nil, errors.New("kubestore: the HTTP client is nil: pass one from rest.HTTPClientFor, or use InCluster")
	}
	base, err := parseServer(server)
	if err != nil {
		return nil, fmt.Errorf("kubestore: %w", err)
	}
	r := newRegister(client, base, c)
	return &Store{Store: kvstore.New(r), register: r, closeIdle: closeIdle}, nil
}

// parseServer keeps a path, as a gateway to several clusters has one.
func parseServer(server string) (*url.URL, error) {
	u, err := storeurl.Parse(server, map[string]string{"https": "443", "http": "80"}, exampleServer)
	if err != nil {
		return nil, err
	}
	if u.User != nil || len(u.Query) > 0 || len(u.Hosts) > 1 {
		return nil, errors.New("the API server's URL takes one host, and neither credentials nor a query: write it like " + exampleServer)
	}
	return &url.URL{Scheme: u.Scheme, Host: u.Hosts[0], Path: "/" + u.Path}, nil
}

// Close ends the store's watches and goroutines. Stop the store's electors first,
// so that they can hand over.
func (s *Store) Close() error {
	err := s.Store.Close()
	s.register.close()
	s.closeIdle()
	return err
}
