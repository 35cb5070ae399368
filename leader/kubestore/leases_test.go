package kubestore_test

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/kubestore"
	"github.com/tenure/tenure/leader/storetest"
)

func storeSuite(t *testing.T, k *testenv.Kubernetes) {
	storetest.Run(t, func(t *testing.T) storetest.Backend {
		ns := k.Namespace(t)
		return storetest.Backend{
			Open: func() (leader.Store, error) { return kubestore.New(ns.Client(), k.URL(), ns.Name) },
			Lose: func(string) error { ns.DeleteLeases(); return nil },
		}
	})
}

func leaseShowsTheLeader(t *testing.T, k *testenv.Kubernetes) {
	ns := readyNamespace(t, k)
	a, b, _ := pair(t, newNode(t, ns), newNode(t, ns), leader.WithTTL(60500*time.Millisecond))
	first := leases(t, ns, "")[election].Spec
	if !strings.HasPrefix(first.HolderIdentity, "a_") || first.LeaseDurationSeconds != 62 {
		t.Errorf("want a to hold the Lease for 62 s: %+v", first)
	}
	testenv.Must(t, a.Stop(t.Context()))
	testenv.Leads(t, b)
	if second := leases(t, ns, "")[election].Spec; !strings.HasPrefix(second.HolderIdentity, "b_") || second.LeaseTransitions != first.LeaseTransitions+1 {
		t.Errorf("want b to hold the Lease, one transition after %+v: %+v", first, second)
	}
	testenv.Must(t, b.Stop(t.Context()))
	if last := leases(t, ns, "")[election].Spec; last.HolderIdentity != "" {
		t.Errorf("want no holder: %+v", last)
	}
	if seats := leases(t, ns, "tenure/kind=line"); len(seats) > 0 {
		t.Errorf("nodes that stopped have left %v", slices.Collect(maps.Keys(seats)))
	}
}

func otherNamesAndPrefixes(t *testing.T, k *testenv.Kubernetes) {
	ns := k.Namespace(t)
	plain, staging := newNode(t, ns), newNode(t, ns, kubestore.WithPrefix(" staging-"))
	names := []string{"a-b-c", "a_b:c", "Billing", "billing", "日本"}
	for _, name := range names {
		testenv.Hold(t, plain.Store, name, ttl)
	}
	testenv.Hold(t, staging.Store, "billing", ttl)

	got := slices.Sorted(maps.Keys(leases(t, ns, "")))
	// These names are a stored format.
	want := []string{
		"a-b-c", "a-b-c.record.eabab56be002b440ba5ac5f7a4877059", "billing", "billing.record.5993a252c50e7458da417a90880c4b66",
		"staging-billing", "tenure.record.e3aebe346c92d136a53358b46797b429",
	}
	if !slices.Equal(got, want) {
		t.Errorf("the Leases are\n%q, want\n%q", got, want)
	}
	listed, err := staging.Elections(t.Context())
	testenv.Must(t, err)
	if len(listed) != 1 || listed[0].Name != "billing" {
		t.Errorf("the store with a prefix lists %+v", listed)
	}
}

// A chart may create the Lease, for a Role that is limited to it.
func adoptedLeaseKeepsItsMetadata(t *testing.T, k *testenv.Kubernetes) {
	ns := k.Namespace(t)
	ns.Apply(`apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: billing
  labels: {app.kubernetes.io/managed-by: Helm}
  annotations: {note: ours}
  ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: owner, uid: "1"}]`)
	n := newNode(t, ns)
	testenv.Hold(t, n.Store, election, ttl)()
	n.setTamper(laterBy(49 * time.Hour))
	testenv.Must(t, n.Sweep(t.Context()))
	m := leases(t, ns, "")[election].Metadata
	if m.Labels["app.kubernetes.io/managed-by"] != "Helm" || m.Annotations["note"] != "ours" || len(m.OwnerReferences) != 1 {
		t.Errorf("the Lease now has %+v", m)
	}
}

// laterBy moves the server's clock forward.
func laterBy(d time.Duration) tamperer {
	return func(r *http.Request, send http.RoundTripper) (*http.Response, error) {
		resp, err := send.RoundTrip(r)
		if err == nil {
			resp.Header.Set("Date", time.Now().Add(d).UTC().Format(http.TimeFormat))
		}
		return resp, err
	}
}

func unusedLeasesGoAway(t *testing.T, k *testenv.Kubernetes) {
	ns := k.Namespace(t)
	ns.Apply("apiVersion: coordination.k8s.io/v1\nkind: Lease\nmetadata: {name: not-ours}")
	n := newNode(t, ns)
	testenv.Hold(t, n.Store, election, time.Minute)
	testenv.LeaveSeat(t, n.Store, election, time.Minute)
	_, err := n.SwapValue(t.Context(), "cursor", "", []byte("1"), 24*time.Hour)
	testenv.Must(t, err)

	for _, step := range []struct {
		after time.Duration
		want  string // the kinds that remain, in the order of their Leases' names
	}{{0, "record line value "}, {time.Hour, "record value "}, {25 * time.Hour, "record "}, {49 * time.Hour, ""}} {
		n.setTamper(laterBy(step.after))
		testenv.Must(t, n.Sweep(t.Context()))
		all := leases(t, ns, "")
		var kinds []string
		for _, name := range slices.Sorted(maps.Keys(all)) {
			kinds = append(kinds, all[name].Metadata.Labels["tenure/kind"])
		}
		if _, kept := all["not-ours"]; !kept || strings.Join(kinds, " ") != step.want {
			t.Errorf("after %v there are %q, want %q and the other program's Lease", step.after, kinds, step.want)
		}
	}
}

func deletedLeaseKeepsItsLeader(t *testing.T, k *testenv.Kubernetes) {
	ns := readyNamespace(t, k)
	a, b, token := pair(t, newNode(t, ns), newNode(t, ns), steady...)
	for _, damage := range []func(){
		ns.DeleteLeases,
		// client-go can blank another's Lease when it releases.
		func() { k.Call(t, http.MethodPatch, ns.Leases()+"/"+election, `{"spec":{"holderIdentity":""}}`, nil) },
	} {
		damage()
		testenv.Eventually(t, "the leader to restore the Lease", func() bool {
			return strings.HasPrefix(leases(t, ns, "")[election].Spec.HolderIdentity, "a_")
		})
	}
	wantTerm(t, a, token)
	testenv.Follows(t, b, a)
}

func deletedLeaseGivesNoSecondLeader(t *testing.T, k *testenv.Kubernetes) {
	ns, link := readyNamespace(t, k), testenv.NewLink(t, k.Addr)
	a, b, token := pair(t, newNodeVia(t, ns, link.Addr), newNode(t, ns))
	link.Blackhole()
	defer link.Heal()
	ns.DeleteLeases()
	if next := testenv.Leads(t, b); a.IsLeader() || next <= token {
		t.Errorf("b leads with token %d, while a has %+v", next, a.Status())
	}
}

func latecomerNamesNoDeadLeader(t *testing.T, k *testenv.Kubernetes) {
	ns := k.Namespace(t)
	testenv.Hold(t, newNode(t, ns).Store, election, time.Second)
	time.Sleep(3 * time.Second) // the TTL, and the two that the server's whole seconds can hide
	e := newNode(t, ns).stand("late")
	testenv.Eventually(t, "the latecomer to lead", func() bool {
		if info, _ := e.Leader(); info.ID == "first" {
			t.Fatal("it names the dead leader")
		}
		return e.IsLeader()
	})
}
