package kubestore_test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader/kubestore"
)

// enterPod sets the variables that the kubelet would, for an API server at addr.
func enterPod(t *testing.T, addr string) {
	host, port, _ := net.SplitHostPort(addr)
	t.Setenv("KUBERNETES_SERVICE_HOST", host)
	t.Setenv("KUBERNETES_SERVICE_PORT", port)
}

// mount writes the files of a service account, and returns their directory.
func mount(t *testing.T, caFile, namespace, token string) string {
	authority, err := os.ReadFile(caFile)
	testenv.Must(t, err)
	dir := t.TempDir()
	for name, text := range map[string]string{"ca.crt": string(authority), "namespace": namespace, "token": token} {
		replaceFile(t, filepath.Join(dir, name), text)
	}
	return dir
}

// replaceFile is atomic, as the kubelet's updates are.
func replaceFile(t *testing.T, path, text string) {
	testenv.Must(t, os.WriteFile(path+".new", []byte(text), 0o600))
	testenv.Must(t, os.Rename(path+".new", path))
}

func inClusterRereadsItsToken(t *testing.T, k *testenv.Kubernetes) {
	const expired = "expired-hunter2"
	ns, other := readyNamespace(t, k), readyNamespace(t, k)
	dir := mount(t, k.CAFile, ns.Name+"\n", expired)
	store, err := kubestore.InClusterAt(dir)
	testenv.Must(t, err)
	testenv.CloseLater(t, store)
	e := testenv.StartElector(t, store, election)
	testenv.Eventually(t, "a 401", func() bool {
		return strings.Contains(fmt.Sprint(e.Status().Err), "does not accept the client's credentials")
	})
	if err := e.Status().Err; strings.Contains(err.Error(), expired) {
		t.Errorf("the error shows the token: %v", err)
	}
	replaceFile(t, filepath.Join(dir, "token"), ns.Token+"\n")
	testenv.Leads(t, e)

	elsewhere, err := kubestore.InClusterAt(mount(t, k.CAFile, ns.Name, other.Token), kubestore.WithNamespace(other.Name))
	testenv.Must(t, err)
	testenv.CloseLater(t, elsewhere)
	testenv.Leads(t, testenv.StartElector(t, elsewhere, election))
}

func TestInClusterOutsideAPod(t *testing.T) {
	enterPod(t, "")
	if _, err := kubestore.InCluster(); !strings.Contains(fmt.Sprint(err), "not in a Kubernetes pod") {
		t.Errorf("got %v", err)
	}
}

func TestInClusterNamesABadFile(t *testing.T) {
	enterPod(t, testenv.FreeAddr(t))
	caFile, _, _ := testenv.Certificate(t)
	for _, name := range []string{"token", "ca.crt", "namespace"} {
		dir := mount(t, caFile, "prod", "hunter2")
		path := filepath.Join(dir, name)
		for _, damage := range []func(){func() { replaceFile(t, path, " \n") }, func() { testenv.Must(t, os.Remove(path)) }} {
			damage()
			if _, err := kubestore.InClusterAt(dir); !strings.Contains(fmt.Sprint(err), path) {
				t.Errorf("want an error that names %s: %v", path, err)
			}
		}
	}
	dir := mount(t, caFile, "prod", "hunter2")
	replaceFile(t, filepath.Join(dir, "ca.crt"), "not PEM")
	if _, err := kubestore.InClusterAt(dir); !strings.Contains(fmt.Sprint(err), "ca.crt holds no certificate") {
		t.Errorf("got %v", err)
	}
}
