package kubestore

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const (
	serviceAccountDir = "/var/run/secrets/kubernetes.io/serviceaccount"
	dialTimeout       = 10 * time.Second
)

// InCluster returns a store that acts as the pod's service account, in the pod's
// namespace. It fails at once outside a pod, and makes no request.
func InCluster(opts ...Option) (*Store, error) { return inCluster(serviceAccountDir, opts) }

func inCluster(dir string, opts []Option) (*Store, error) {
	c, err := newConfig(opts)
	if err != nil {
		return nil, fmt.Errorf("kubestore: %w", err)
	}
	host, port := os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT")
	if host == "" || port == "" {
		return nil, errors.New("kubestore: this process is not in a Kubernetes pod, as KUBERNETES_SERVICE_HOST or KUBERNETES_SERVICE_PORT is not set: outside a cluster, use kubestore.New")
	}
	account, err := newServiceAccount(dir)
	if err == nil && c.namespace == "" {
		c.namespace, err = podNamespace(dir)
	}
	if err != nil {
		return nil, fmt.Errorf("kubestore: %w", err)
	}
	return newStore(&http.Client{Transport: account}, "https://"+net.JoinHostPort(host, port), c, account.transport.CloseIdleConnections)
}

func podNamespace(dir string) (string, error) {
	text, err := readMounted(dir, "namespace")
	if err != nil {
		return "", err
	}
	return cleanNamespace(text)
}

// A serviceAccount is a transport with the credentials that are mounted in a pod.
type serviceAccount struct {
	dir       string
	transport *http.Transport
}

func newServiceAccount(dir string) (*serviceAccount, error) {
	if _, err := readMounted(dir, "token"); err != nil {
		return nil, err
	}
	authority, err := readMounted(dir, "ca.crt")
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM([]byte(authority)) {
		return nil, fmt.Errorf("%s holds no certificate", filepath.Join(dir, "ca.crt"))
	}
	return &serviceAccount{dir, &http.Transport{
		DialContext:         (&net.Dialer{Timeout: dialTimeout}).DialContext,
		TLSClientConfig:     &tls.Config{RootCAs: roots},
		TLSHandshakeTimeout: dialTimeout,
		IdleConnTimeout:     90 * time.Second,
		ForceAttemptHTTP2:   true,
	}}, nil
}

// RoundTrip reads the token each time, because the kubelet replaces it. The file is
// in memory.
func (a *serviceAccount) RoundTrip(r *http.Request) (*http.Response, error) {
	token, err := readMounted(a.dir, "token")
	if err != nil {
		return nil, err
	}
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+token)
	return a.transport.RoundTrip(r)
}

func readMounted(dir, name string) (string, error) {
	path := filepath.Join(dir, name)
	data, err := os.ReadFile(path)
	if err != nil {
		return "", fmt.Errorf("reading the pod's service account (is automountServiceAccountToken off?): %w", err)
	}
	text := strings.TrimSpace(string(data))
	if text == "" {
		return "", fmt.Errorf("%s is empty", path)
	}
	return text, nil
}
