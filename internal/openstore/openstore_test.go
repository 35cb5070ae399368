package openstore

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/alicebob/miniredis/v2"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
)

func TestSchemeChoosesTheStore(t *testing.T) {
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	addr := testenv.FreeAddr(t)
	for rawURL, want := range map[string]string{
		" REDIS://ADDR/ ":                 "*redisstore.Store",
		"valkeys://ADDR":                  "*redisstore.Store",
		"redis+sentinel://ADDR/main":      "*redisstore.Store",
		"zk://ADDR/root":                  "*zkstore.Store",
		"Postgres://me@ADDR/db":           "*pgstore.Store",
		"postgresql://me@ADDR/db":         "*pgstore.Store",
		"kube://prod?server=http://ADDR":  "*kubestore.Store",
		"Kube://Prod/?server=http://ADDR": "*kubestore.Store",
	} {
		store, err := Open(strings.Replace(rawURL, "ADDR", addr, 1), "")
		testenv.Must(t, err)
		if got := fmt.Sprintf("%T", store); got != want {
			t.Errorf("%q opens a %s, want a %s", rawURL, got, want)
		}
		testenv.Must(t, store.Close())
	}
}

func TestBadURLsAreRefused(t *testing.T) {
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	for rawURL, want := range map[string]string{
		"":                            "does not begin with a scheme",
		"me:hunter2@127.0.0.1":        "does not begin with a scheme",
		"etcd://me:hunter2@127.0.0.1": `unknown scheme "etcd"`,
		"zk://me:hunter2@127.0.0.1":   "takes no prefix",
		"kube://":                     "names no namespace",
		"kube://me:hunter2@prod":      "write it like kube://NAMESPACE",
		"kube://prod?token=hunter2":   "write it like kube://NAMESPACE",
		"kube://prod?server=%hunter2": "write it like kube://NAMESPACE",
		"kube://prod?server=http://me:hunter2@127.0.0.1": "neither credentials",
	} {
		store, err := Open(rawURL, "staging-")
		if text := fmt.Sprint(err); store != nil || !strings.Contains(text, want) || strings.Contains(text, "hunter2") {
			t.Errorf("%q: got %v and %v, want %q and no secret", rawURL, store, err, want)
		}
	}
}

// Without the port InCluster stops before it reads any file.
func TestInAPodKubernetesUsesTheServiceAccount(t *testing.T) {
	t.Setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
	t.Setenv("KUBERNETES_SERVICE_PORT", "")
	if _, err := Open("kube://", ""); !strings.Contains(fmt.Sprint(err), "KUBERNETES_SERVICE_PORT") {
		t.Errorf("got %v, want the error of InCluster", err)
	}
}

func TestAMissingProxyIsNamed(t *testing.T) {
	store, err := Open("kube://prod?server=http://"+testenv.FreeAddr(t), "")
	testenv.Must(t, err)
	defer store.Close()
	if _, err := store.(leader.Inspector).Elections(t.Context()); !strings.Contains(fmt.Sprint(err), "is kubectl proxy running?") {
		t.Errorf("got %v", err)
	}
}

func TestPrefixReachesTheStore(t *testing.T) {
	open := func(rawURL, prefix string) leader.ValueStore {
		store, err := Open(rawURL, prefix)
		testenv.Must(t, err)
		testenv.CloseLater(t, store)
		return store.(leader.ValueStore)
	}
	for prefix, want := range map[string]string{"": "leader:", "staging:": "staging:"} {
		redis := miniredis.RunT(t)
		_, err := open("redis://"+redis.Addr(), prefix).SwapValue(t.Context(), "key", "", []byte("x"), 0)
		if keys := redis.Keys(); err != nil || len(keys) == 0 || !strings.Contains(keys[0], want) {
			t.Errorf("prefix %q gives the keys %q (%v)", prefix, keys, err)
		}
	}

	kubernetes := httptest.NewServer(http.NotFoundHandler())
	defer kubernetes.Close()
	_, err := open("kube://prod?server="+url.QueryEscape(kubernetes.URL), "staging-").Value(t.Context(), "key")
	if text := fmt.Sprint(err); !strings.Contains(text, "Lease staging-key.") || !strings.Contains(text, "namespace prod") {
		t.Errorf("got %v", err)
	}
}

func FuzzKubernetesURL(f *testing.F) {
	f.Add("prod", "?server=http://127.0.0.1:1")
	f.Setenv("KUBERNETES_SERVICE_HOST", "")
	f.Fuzz(func(t *testing.T, namespace, rest string) {
		store, err := Open("kube://"+namespace+rest, "")
		if (store == nil) == (err == nil) {
			t.Fatalf("got %v and %v", store, err)
		}
		if store != nil {
			testenv.Must(t, store.Close())
		}
	})
}
