package kubestore_test

import (
	"fmt"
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
		"OneLease":     {allVerbs + "\n    resourceNames: [billing]", []string{noLine, noValues}},
		"ForClientGo":  {"verbs: [get, create, update]", []string{noWatch, noLine}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ns := readyNamespace(t, k, allVerbs, c.rule)
			follower := newNode(t, ns)
			a, b, token := pair(t, newNode(t, ns), follower)
			for _, loss := range c.losses {
				testenv.Eventually(t, "a warning of "+loss, func() bool { return strings.Contains(follower.log.String(), loss) })
			}
			time.Sleep(ttl) // long enough for each to be refused again
			wantTerm(t, a, token)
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
