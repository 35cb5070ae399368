// Package openstore opens whichever store a URL names, for the command and the
// examples. Its errors never show a password.
package openstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/kubestore"
	"github.com/tenure/tenure/leader/pgstore"
	"github.com/tenure/tenure/leader/redisstore"
	"github.com/tenure/tenure/leader/zkstore"
)

const (
	schemes = "redis://, valkey://, zk://, postgres:// or kube://"
	// kubectlProxy is where kubectl proxy listens by default.
	kubectlProxy = "http://127.0.0.1:8001"
)

var (
	// schemePattern leaves out the topology, as in redis+sentinel.
	schemePattern = regexp.MustCompile(`^([a-z][a-z0-9]{0,31})(\+[a-z]+)?://`)
	kubePattern   = regexp.MustCompile(`(?i)^kube://([a-z0-9-]*)/?(?:\?server=([^&]+))?$`)
)

// Open returns the store at rawURL. It makes no request.
//
//	redis://…, rediss://…, valkey://…, valkeys://…, unix://…   see [redisstore.Open]
//	zk://…, zks://…                                            see [zkstore.Open]
//	postgres://…, postgresql://…                               see [pgstore.Open]
//	kube://[namespace][?server=URL]
//
// In a pod, kube:// acts as the pod's service account, by default in its namespace.
// Elsewhere, or with a server, it sends no credentials and relies on kubectl proxy.
//
// A prefix is passed to the store's WithPrefix, and an empty one leaves the default.
// ZooKeeper has none: the path of its URL does that job.
func Open(rawURL, prefix string) (leader.Store, error) {
	rawURL = strings.TrimSpace(rawURL)
	scheme := schemePattern.FindStringSubmatch(strings.ToLower(rawURL))
	if scheme == nil {
		return nil, errors.New("the store's URL does not begin with a scheme: use " + schemes)
	}
	switch scheme[1] {
	case "redis", "rediss", "valkey", "valkeys", "unix":
		if prefix == "" {
			return asStore(redisstore.Open(rawURL))
		}
		return asStore(redisstore.Open(rawURL, redisstore.WithPrefix(prefix)))
	case "zk", "zks":
		if prefix != "" {
			return nil, errors.New("ZooKeeper takes no prefix: put the root in the URL, as in zk://host:2181/root")
		}
		return asStore(zkstore.Open(rawURL))
	case "postgres", "postgresql":
		return asStore(pgstore.Open(rawURL, pgstore.WithPrefix(prefix)))
	case "kube":
		return asStore(openKubernetes(rawURL, prefix))
	}
	return nil, fmt.Errorf("the store's URL has the unknown scheme %q: use %s", scheme[1], schemes)
}

// asStore keeps a nil pointer from becoming a Store that is not nil.
func asStore[S leader.Store](store S, err error) (leader.Store, error) {
	if err != nil {
		return nil, err
	}
	return store, nil
}

func openKubernetes(rawURL, prefix string) (*kubestore.Store, error) {
	errForm := errors.New("the Kubernetes URL is not valid: write it like kube://NAMESPACE or kube://NAMESPACE?server=" + kubectlProxy)
	parts := kubePattern.FindStringSubmatch(rawURL)
	if parts == nil {
		return nil, errForm
	}
	server, err := url.PathUnescape(parts[2])
	if err != nil {
		return nil, errForm
	}
	namespace, opts := parts[1], []kubestore.Option{kubestore.WithPrefix(prefix)}
	if server == "" && os.Getenv("KUBERNETES_SERVICE_HOST") != "" {
		if namespace != "" {
			opts = append(opts, kubestore.WithNamespace(namespace))
		}
		return kubestore.InCluster(opts...)
	}
	if namespace == "" {
		return nil, errors.New("the Kubernetes URL names no namespace, which only a pod may leave out: write it like kube://NAMESPACE, and run kubectl proxy")
	}
	transport := &http.Transport{DialContext: dialProxy, MaxIdleConnsPerHost: 16, IdleConnTimeout: time.Minute}
	return kubestore.New(&http.Client{Transport: transport}, cmp.Or(server, kubectlProxy), namespace, opts...)
}

func dialProxy(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return nil, fmt.Errorf("%w: is kubectl proxy running?", err)
	}
	return conn, nil
}
