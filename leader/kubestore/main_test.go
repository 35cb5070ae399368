package kubestore_test

import (
	"log/slog"
	"net/http"
	"path"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/leaks"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/kubestore"
)

func TestMain(m *testing.M) { leaks.Main(m) }

// TestOnARealServer runs every test that needs an API server, so that they can share one.
func TestOnARealServer(t *testing.T) {
	k := testenv.StartKubernetes(t)
	enterPod(t, k.Addr)
	// These two would disturb the others.
	t.Run("RestartOfTheServer", func(t *testing.T) { restartOfTheServer(t, k) })
	t.Run("HundredCandidates", func(t *testing.T) { hundredCandidates(t, k, longTTL) })
	for name, test := range map[string]func(*testing.T, *testenv.Kubernetes){
		"StoreSuite":                      storeSuite,
		"LeaseShowsTheLeader":             leaseShowsTheLeader,
		"OtherNamesAndPrefixes":           otherNamesAndPrefixes,
		"AdoptedLeaseKeepsItsMetadata":    adoptedLeaseKeepsItsMetadata,
		"UnusedLeasesGoAway":              unusedLeasesGoAway,
		"InClusterRereadsItsToken":        inClusterRereadsItsToken,
		"WeakRolesStillElect":             weakRolesStillElect,
		"OneLeaseCanBeInspected":          oneLeaseCanBeInspected,
		"WidenedRoleIsNoticed":            widenedRoleIsNoticed,
		"ErrorsNameWhatIsMissing":         errorsNameWhatIsMissing,
		"RequestsAtRest":                  requestsAtRest,
		"DeletedLeaseKeepsItsLeader":      deletedLeaseKeepsItsLeader,
		"DeletedLeaseGivesNoSecondLeader": deletedLeaseGivesNoSecondLeader,
		"TooManyRequests":                 tooManyRequests,
		"ExpiredWatch":                    expiredWatch,
		"DeadConnection":                  deadConnection,
		"SlowLink":                        slowLink,
		"LatecomerNamesNoDeadLeader":      latecomerNamesNoDeadLeader,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, k)
		})
	}
}

const (
	// election is the name to which tests limit a Role.
	election = "billing"
	// ttl is the default.
	ttl = 5 * time.Second
	// longTTL outlasts any stall. After an error a node tries again within a twentieth of it.
	longTTL = 3 * time.Minute

	allVerbs = "verbs: [get, list, watch, create, update, delete]"
	oneLease = allVerbs + "\n    resourceNames: [billing]"
)

var (
	// steady is for a node that must keep its term, and polls as often as by default.
	steady = []leader.Option{leader.WithTTL(longTTL), leader.WithRenewInterval(ttl / 3)}
	// patient leaves announcements as the only way to learn of a change in time.
	patient = []leader.Option{leader.WithTTL(longTTL), leader.WithRenewInterval(2 * time.Minute)}
)

// A node is a store with a connection of its own, whose requests can be counted
// and tampered with.
type node struct {
	*kubestore.Store
	t    *testing.T
	log  testenv.Buffer
	base http.RoundTripper

	mu     sync.Mutex
	sent   []string // as "METHOD lease?query"
	tamper tamperer
}

type tamperer func(r *http.Request, send http.RoundTripper) (*http.Response, error)

func newNode(t *testing.T, ns *testenv.Namespace, opts ...kubestore.Option) *node {
	return newNodeVia(t, ns, ns.Server.Addr, opts...)
}

func newNodeVia(t *testing.T, ns *testenv.Namespace, addr string, opts ...kubestore.Option) *node {
	t.Helper()
	n := &node{t: t, base: ns.Client().Transport}
	opts = append(opts, kubestore.WithLogger(slog.New(slog.NewTextHandler(&n.log, nil))))
	var err error
	n.Store, err = kubestore.New(&http.Client{Transport: n}, "https://"+addr, ns.Name, opts...)
	testenv.Must(t, err)
	testenv.CloseLater(t, n)
	return n
}

func (n *node) RoundTrip(r *http.Request) (*http.Response, error) {
	n.mu.Lock()
	n.sent = append(n.sent, r.Method+" "+path.Base(r.URL.Path)+"?"+r.URL.RawQuery)
	tamper := n.tamper
	n.mu.Unlock()
	if tamper != nil {
		return tamper(r, n.base)
	}
	return n.base.RoundTrip(r)
}

func (n *node) setTamper(f tamperer) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.tamper = f
}

// requests counts those so far that hold text.
func (n *node) requests(text string) (count int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, request := range n.sent {
		if strings.Contains(request, text) {
			count++
		}
	}
	return count
}

func (n *node) stand(id string, opts ...leader.Option) *leader.Elector {
	n.t.Helper()
	return testenv.StartElector(n.t, n.Store, election, append([]leader.Option{leader.WithID(id), leader.WithTTL(ttl)}, opts...)...)
}

// readyNamespace returns a namespace whose first election need not wait one TTL.
func readyNamespace(t *testing.T, k *testenv.Kubernetes, roleEdits ...string) *testenv.Namespace {
	t.Helper()
	ns := k.Namespace(t, roleEdits...)
	testenv.Hold(t, newNode(t, ns).Store, election, time.Second)()
	return ns
}

// pair starts a leader on one node and a follower on the other, and returns the token too.
func pair(t *testing.T, first, second *node, opts ...leader.Option) (a, b *leader.Elector, token int64) {
	t.Helper()
	a = first.stand("a", opts...)
	testenv.Leads(t, a)
	b = second.stand("b", opts...)
	return a, b, testenv.Follows(t, b, a)
}

func wantTerm(t *testing.T, e *leader.Elector, token int64) {
	t.Helper()
	if info, _ := e.Leader(); !e.IsLeader() || info.Token != token {
		t.Fatalf("%s has lost term %d: %+v", e.ID(), token, e.Status())
	}
}

// A lease is what kubectl shows.
type lease struct {
	Metadata struct {
		Name, UID           string
		Labels, Annotations map[string]string
		OwnerReferences     []struct{ Name string }
	}
	Spec struct {
		HolderIdentity                         string
		LeaseDurationSeconds, LeaseTransitions int
	}
}

// leases returns the namespace's Leases that match a label selector, by name.
func leases(t *testing.T, ns *testenv.Namespace, selector string) map[string]lease {
	t.Helper()
	var list struct{ Items []lease }
	ns.Server.Call(t, http.MethodGet, ns.Leases()+"?labelSelector="+selector, "", &list)
	byName := map[string]lease{}
	for _, l := range list.Items {
		byName[l.Metadata.Name] = l
	}
	return byName
}
