package testenv

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"
)

// serviceAccount is the one that examples/service/role.yaml makes.
const serviceAccount = "billing"

// A Namespace is one test's part of a [Kubernetes].
type Namespace struct {
	Server *Kubernetes
	Name   string
	Token  string // of a service account with the Role of examples/service

	tb testing.TB
}

// Namespace makes a namespace, and applies examples/service/role.yaml to it. The
// edits are pairs of old and new text, to weaken the Role with.
func (k *Kubernetes) Namespace(tb testing.TB, edits ...string) *Namespace {
	tb.Helper()
	n := &Namespace{Server: k, Name: "test-" + strings.ToLower(rand.Text()[:8]), tb: tb}
	k.Call(tb, http.MethodPost, "/api/v1/namespaces", "metadata: {name: "+n.Name+"}", nil)
	_, thisFile, _, _ := runtime.Caller(0)
	role, err := os.ReadFile(filepath.Join(filepath.Dir(thisFile), "..", "..", "examples", "service", "role.yaml"))
	Must(tb, err)
	n.Apply(strings.NewReplacer(edits...).Replace(string(role)))
	var issued struct{ Status struct{ Token string } }
	k.Call(tb, http.MethodPost, "/api/v1/namespaces/"+n.Name+"/serviceaccounts/"+serviceAccount+"/token", "spec: {}", &issued)
	n.Token = issued.Status.Token

	// The server learns of a new Role a moment after it has stored it.
	review := fmt.Sprintf(`spec: {user: "system:serviceaccount:%s:%s", resourceAttributes: {namespace: %[1]s, verb: get, group: coordination.k8s.io, resource: leases, name: billing}}`,
		n.Name, serviceAccount)
	Eventually(tb, "the Role to take effect", func() bool {
		var reply struct{ Status struct{ Allowed bool } }
		k.Call(tb, http.MethodPost, "/apis/authorization.k8s.io/v1/subjectaccessreviews", review, &reply)
		return reply.Status.Allowed
	})
	return n
}

var manifestHead = regexp.MustCompile(`(?m)^apiVersion: (\S+)\nkind: (\w+)$`)

// Apply creates the objects in a YAML manifest. An unknown field fails the test.
func (n *Namespace) Apply(manifest string) {
	n.tb.Helper()
	for object := range strings.SplitSeq(manifest, "\n---\n") {
		head := manifestHead.FindStringSubmatch(object)
		if head == nil {
			n.tb.Fatalf("want apiVersion and then kind in:\n%s", object)
		}
		api := "/apis/" + head[1]
		if head[1] == "v1" {
			api = "/api/v1"
		}
		path := api + "/namespaces/" + n.Name + "/" + strings.ToLower(head[2]) + "s?fieldValidation=Strict"
		n.Server.Call(n.tb, http.MethodPost, path, object, nil)
	}
}

// Client returns a new client that acts as the service account.
func (n *Namespace) Client() *http.Client { return n.Server.Client(n.tb, n.Token) }

// Leases returns the path of the namespace's Leases.
func (n *Namespace) Leases() string {
	return "/apis/coordination.k8s.io/v1/namespaces/" + n.Name + "/leases"
}

// DeleteLeases deletes every Lease in the namespace.
func (n *Namespace) DeleteLeases() {
	n.tb.Helper()
	n.Server.Call(n.tb, http.MethodDelete, n.Leases(), "", nil)
}

// Proxy does what kubectl proxy does: it serves the API over plain HTTP, as the
// service account. It returns its address.
func (n *Namespace) Proxy() string {
	server := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite:      func(r *httputil.ProxyRequest) { r.SetURL(&url.URL{Scheme: "https", Host: n.Server.Addr}) },
		Transport:    n.Client().Transport,
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
	})
	n.tb.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return server.Listener.Addr().String()
}

// URL returns a kube:// URL that reaches the namespace through a new [Namespace.Proxy].
func (n *Namespace) URL() string { return "kube://" + n.Name + "?server=http://" + n.Proxy() }
