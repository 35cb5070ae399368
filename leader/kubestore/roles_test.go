package kubestore_test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader/kubestore"
)

func weakRolesStillElect(t *testing.T, k *testenv.Kubernetes) {
	const noWatch, noLine, noValues = "only at their next poll", "do not stand in line", "cordons"
	for name, c := range map[string]struct {
		rule   string
		losses []string
	}{
		"Full":         {allVerbs, nil},
		"WithoutWatch": {"verbs: [get, list, create, update, delete]", []string{noWatch}},
		"OneLease":     {oneLease, []string{noLine, noValues}},
		"ForClientGo":  {"verbs: [get, create, update]", []string{noWatch, noLine}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ns := readyNamespace(t, k, allVerbs, c.rule)
			follower := newNode(t, ns)
			a, b, token := pair(t, newNode(t, ns), follower, steady...)
			for _, loss := range c.losses {
				testenv.Eventually(t, "a warning of "+loss, func() bool { return strings.Contains(follower.log.String(), loss) })
			}
			time.Sleep(ttl) // long enough for each to be refused again
			wantTerm(t, a, token)
			testenv.Eventually(t, "the renewals to work", func() bool { return a.Status().Err == nil })
			testenv.Must(t, a.Stop(t.Context()))
			testenv.Leads(t, b)

			log := follower.log.String()
			if strings.Count(log, "\n") != len(c.losses) || strings.Count(log, "cannot ") != len(c.losses) {
				t.Errorf("want one line that names the verb for each of %q:\n%s", c.losses, log)
			}
			testenv.Must(t, b.Stop(t.Context()))
			if seats := leases(t, ns, "tenure/kind=line"); len(seats) > 0 {
				t.Errorf("%d seats are left behind", len(seats))
			}
		})
	}
}

func oneLeaseCanBeInspected(t *testing.T, k *testenv.Kubernetes) {
	n := newNode(t, k.Namespace(t, allVerbs, oneLease))
	testenv.Hold(t, n.Store, election, time.Minute)
	found, lineErr := n.Inspect(t.Context(), election)
	if found.ID != "first" {
		t.Errorf("want the holder in spite of the line: %+v", found)
	}
	_, listErr := n.Elections(t.Context())
	_, valueErr := n.Value(t.Context(), "key")
	for _, err := range []error{lineErr, listErr, valueErr} {
		if !errors.Is(err, errors.ErrUnsupported) || !strings.Contains(err.Error(), "cannot ") {
			t.Errorf("got %v, want ErrUnsupported and the verb", err)
		}
	}
	if _, err := n.Inspect(t.Context(), "other"); err == nil || errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("got %v, but no election can do without its Lease", err)
	}
}

func widenedRoleIsNoticed(t *testing.T, k *testenv.Kubernetes) {
	ns := readyNamespace(t, k, allVerbs, oneLease)
	follower := newNode(t, ns)
	a, _, _ := pair(t, newNode(t, ns), follower)
	testenv.Eventually(t, "a warning", func() bool { return follower.log.String() != "" })
	k.Call(t, http.MethodPatch, "/apis/rbac.authorization.k8s.io/v1/namespaces/"+ns.Name+"/roles/billing-elections",
		`{"rules":[{"apiGroups":["coordination.k8s.io"],"resources":["leases"],"verbs":["*"]}]}`, nil)
	testenv.Eventually(t, "the follower to stand in line", func() bool {
		line, _ := a.Candidates(t.Context())
		return len(line) == 1
	})
}

func errorsNameWhatIsMissing(t *testing.T, k *testenv.Kubernetes) {
	check := func(store *kubestore.Store, want string) {
		e := testenv.StartElector(t, store, election)
		testenv.Eventually(t, "an error that says "+want, func() bool { return strings.Contains(fmt.Sprint(e.Status().Err), want) })
		_ = e.Stop(t.Context()) // it cannot reach its Lease
	}
	for verb, rule := range map[string]string{"create": "verbs: [get, update]", "update": "verbs: [get, create]"} {
		check(newNode(t, k.Namespace(t, allVerbs, rule)).Store, "cannot "+verb+` resource "leases"`)
	}
	elsewhere := k.Namespace(t)
	elsewhere.Name = "default"
	check(newNode(t, elsewhere).Store, `cannot get resource "leases" in API group "coordination.k8s.io" in the namespace "default"`)

	store, err := kubestore.New(k.Admin, k.URL(), "absent")
	testenv.Must(t, err)
	testenv.CloseLater(t, store)
	check(store, `namespaces "absent" not found`)
}
