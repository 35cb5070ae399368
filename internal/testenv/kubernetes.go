package testenv

import (
	"cmp"
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// A Kubernetes is a real API server with RBAC, on an etcd of its own. It has no
// controllers and runs no pods. It is costly, so tests share one, and each takes a
// [Namespace].
type Kubernetes struct {
	*Process
	Etcd   *Process
	Addr   string
	CAFile string       // the certificate that clients must trust
	Admin  *http.Client // may do anything

	tb   testing.TB
	args []string
	tls  *tls.Config
}

// StartKubernetes starts an API server, and waits until it is ready. Its etcd does
// not wait for the disk.
func StartKubernetes(tb testing.TB) *Kubernetes {
	tb.Helper()
	Long(tb)
	etcd, peer := "http://"+FreeAddr(tb), "http://"+FreeAddr(tb)
	storage := Start(tb, kubernetesCommand("etcd", "--data-dir", tb.TempDir(), "--unsafe-no-fsync",
		"--listen-client-urls", etcd, "--advertise-client-urls", etcd,
		"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", "default="+peer))
	WaitForPort(tb, strings.TrimPrefix(etcd, "http://"))

	certFile, keyFile, client := Certificate(tb)
	adminToken, tokenFile := rand.Text(), filepath.Join(tb.TempDir(), "tokens.csv")
	Must(tb, os.WriteFile(tokenFile, []byte(adminToken+",admin,admin,system:masters\n"), 0o600))
	k := &Kubernetes{Etcd: storage, Addr: FreeAddr(tb), CAFile: certFile, tb: tb, tls: client}
	host, port, _ := net.SplitHostPort(k.Addr)
	k.args = []string{
		"--etcd-servers", etcd, "--bind-address", host, "--advertise-address", host, "--secure-port", port,
		"--tls-cert-file", certFile, "--tls-private-key-file", keyFile,
		"--authorization-mode", "RBAC", "--token-auth-file", tokenFile,
		"--service-account-key-file", keyFile, "--service-account-signing-key-file", keyFile,
		"--service-account-issuer", k.URL(), "--service-cluster-ip-range", "10.0.0.0/24",
		"--endpoint-reconciler-type", "none", // the default refuses a loopback address
	}
	k.Admin = k.Client(tb, adminToken)
	k.Restart()
	return k
}

// kubernetesCommand looks for the program where scripts/install-servers does.
func kubernetesCommand(program string, args ...string) *exec.Cmd {
	cache := cmp.Or(os.Getenv("XDG_CACHE_HOME"), filepath.Join(os.Getenv("HOME"), ".cache"))
	for _, path := range []string{
		filepath.Join(os.Getenv("KUBEBUILDER_ASSETS"), program),
		program,
		filepath.Join(cache, "tenure", "kubernetes", "bin", program),
	} {
		if found, err := exec.LookPath(path); err == nil {
			return exec.Command(found, args...)
		}
	}
	return exec.Command(program, args...) // Start says that it is missing
}

// Restart kills the API server if it runs, starts it again on the same data, and
// waits until it is ready.
func (k *Kubernetes) Restart() {
	k.tb.Helper()
	if k.Process != nil {
		k.Kill()
	}
	k.Process = Start(k.tb, kubernetesCommand("kube-apiserver", k.args...))
	// On a busy machine it takes longer to start than anything else that tests wait for.
	for deadline := time.Now().Add(4 * Patience); ; time.Sleep(100 * time.Millisecond) {
		_, err := k.call(http.MethodGet, "/readyz", "")
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			k.tb.Fatalf("the API server did not become ready: %v", err)
		}
	}
}

// URL returns the server's https:// URL.
func (k *Kubernetes) URL() string { return "https://" + k.Addr }

// Client returns a new client that speaks HTTP/2 and sends token.
func (k *Kubernetes) Client(tb testing.TB, token string) *http.Client {
	transport := &http.Transport{TLSClientConfig: k.tls.Clone(), ForceAttemptHTTP2: true}
	tb.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: Bearer{Token: token, Base: transport}}
}

// A Bearer is a transport that adds a token to each request.
type Bearer struct {
	Token string
	Base  http.RoundTripper
}

// RoundTrip implements [http.RoundTripper].
func (b Bearer) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+b.Token)
	return b.Base.RoundTrip(r)
}

// Call sends a request as the administrator, with a body in YAML or JSON. It
// decodes the reply into result, unless that is nil, and fails the test if the
// server refuses.
func (k *Kubernetes) Call(tb testing.TB, method, path, body string, result any) {
	tb.Helper()
	reply, err := k.call(method, path, body)
	Must(tb, err)
	if result != nil {
		Must(tb, json.Unmarshal(reply, result))
	}
}

func (k *Kubernetes) call(method, path, body string) ([]byte, error) {
	req, err := http.NewRequest(method, k.URL()+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/yaml")
	if method == http.MethodPatch {
		req.Header.Set("Content-Type", "application/merge-patch+json")
	}
	resp, err := k.Admin.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	reply, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s %s: %s: %s", method, path, resp.Status, reply)
	}
	return reply, err
}
