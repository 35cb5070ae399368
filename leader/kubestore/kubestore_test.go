package kubestore_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader/kubestore"
)

func TestNewRefusesBadInput(t *testing.T) {
	const server = "https://127.0.0.1:1"
	for _, c := range []struct {
		client            *http.Client
		server, namespace string
		option            kubestore.Option
		want              string
	}{
		{nil, server, "prod", kubestore.WithLogger(nil), "client is nil"},
		{&http.Client{}, "127.0.0.1:1", "prod", kubestore.WithLogger(nil), "has no scheme"},
		{&http.Client{}, "https://me:hunter2@127.0.0.1:1", "prod", kubestore.WithLogger(nil), "neither credentials"},
		{&http.Client{}, server + "?token=hunter2", "prod", kubestore.WithLogger(nil), "nor a query"},
		{&http.Client{}, server, "", kubestore.WithLogger(nil), `namespace "" is not valid`},
		{&http.Client{}, server, "a/../b", kubestore.WithLogger(nil), "is not valid"},
		{&http.Client{}, server, "prod", kubestore.WithPrefix("a\x00"), "prefix"},
		{&http.Client{}, server, "prod", nil, "option is nil"},
	} {
		_, err := kubestore.New(c.client, c.server, c.namespace, c.option)
		if text := fmt.Sprint(err); !strings.Contains(text, c.want) || strings.Contains(text, "hunter2") {
			t.Errorf("got %v, want %q and no secret", err, c.want)
		}
	}
}

// readFrom reads a value from a server that is not an API server.
func readFrom(t *testing.T, path string, handler http.HandlerFunc) error {
	server := httptest.NewServer(handler)
	defer server.Close()
	client := server.Client()
	client.Timeout = time.Nanosecond // which the store must ignore
	store, err := kubestore.New(client, " "+strings.ToUpper(server.URL)+path, " Prod ")
	testenv.Must(t, err)
	defer store.Close()
	_, err = store.Value(t.Context(), "key")
	return err
}

func TestServerMayHaveAPath(t *testing.T) {
	err := readFrom(t, "/k8s/clusters/c-1/", func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasPrefix(r.URL.Path, "/k8s/clusters/c-1/apis/coordination.k8s.io/v1/namespaces/prod/leases/key.value.") {
			t.Errorf("got a request for %s", r.URL)
		}
		http.Error(w, `{"details":{"kind":"leases"}}`, http.StatusNotFound)
	})
	testenv.Must(t, err)
}

func TestOtherServersAreNotBelieved(t *testing.T) {
	say := func(text string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, text) }
	}
	for want, handler := range map[string]http.HandlerFunc{
		"404 Not Found: is this a Kubernetes API server?": http.NotFound,
		"not a Lease: invalid character":                  say("<html>"),
		"not a Lease: it lacks a uid":                     say("{}"),
		// Following it would take the token along.
		"307 Temporary Redirect": func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, "/login", http.StatusTemporaryRedirect)
		},
	} {
		if err := readFrom(t, "", handler); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
