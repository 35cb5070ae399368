//go:build soak

package soak

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"net/url"
	"os"
	"testing"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/kubestore"
)

func init() {
	topologies["Kubernetes"] = kubernetes
	openers["kube"] = openKubernetes
}

func kubernetes(t *testing.T) topology {
	server := testenv.StartKubernetes(t)
	ns := server.Namespace(t)
	query := url.Values{"namespace": {ns.Name}, "token": {ns.Token}, "ca": {server.CAFile}}.Encode()
	return topology{
		linkedSeats(t, func(addrs ...string) string { return "kube://" + addrs[0] + "?" + query }, server.Addr),
		withLoss(ns.DeleteLeases, map[string]fault{
			"API server killed": func(*seat) func() { server.Kill(); return server.Restart },
			"API server paused": func(*seat) func() { server.Pause(); return server.Resume },
			"etcd paused":       func(*seat) func() { server.Etcd.Pause(); return server.Etcd.Resume },
		}),
	}
}

// openKubernetes connects as a pod would, with a token over HTTP/2.
func openKubernetes(rawURL string) (leader.Store, error) {
	u, err := url.Parse(rawURL)
	if err != nil {
		return nil, err
	}
	authority, err := os.ReadFile(u.Query().Get("ca"))
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authority)
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true}
	client := &http.Client{Transport: testenv.Bearer{Token: u.Query().Get("token"), Base: transport}}
	return kubestore.New(client, "https://"+u.Host, u.Query().Get("namespace"))
}
