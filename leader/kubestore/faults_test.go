package kubestore_test

import (
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
)

// wantAnnouncedHandover shows an announcement if the electors are patient.
func wantAnnouncedHandover(t *testing.T, from, to *leader.Elector) {
	t.Helper()
	testenv.Must(t, from.Stop(t.Context()))
	testenv.Leads(t, to)
}

func restartOfTheServer(t *testing.T, k *testenv.Kubernetes) {
	ns, other := readyNamespace(t, k), readyNamespace(t, k)
	follower := newNode(t, ns)
	a, b, token := pair(t, newNode(t, ns), follower, patient...)
	hasty := newNode(t, other)
	c := hasty.stand("c", leader.WithTTL(time.Second))
	lost := testenv.Leads(t, c)

	began, before := time.Now(), hasty.requests("")
	k.Kill()
	testenv.Eventually(t, "the short lease to run out", func() bool { return !c.IsLeader() && c.Status().Err != nil })
	k.Restart()
	// The elector tries again after a twentieth of its TTL.
	if rate := float64(hasty.requests("")-before) / time.Since(began).Seconds(); rate > 25 {
		t.Errorf("%.0f requests a second during the outage", rate)
	}
	if next := testenv.Leads(t, c); next <= lost {
		t.Errorf("token %d after %d", next, lost)
	}
	wantTerm(t, a, token)
	wantAnnouncedHandover(t, a, b)
}

// overload has the server's own flow control answer the namespace's account with 429,
// for the given verbs, until e has seen that and the result is called.
func overload(t *testing.T, ns *testenv.Namespace, verbs string, e *leader.Elector) (relieve func()) {
	const levels, schemas = "/apis/flowcontrol.apiserver.k8s.io/v1/prioritylevelconfigurations", "/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas"
	ns.Server.Call(t, http.MethodPost, levels, fmt.Sprintf(`
metadata: {name: %s}
spec: {type: Limited, limited: {nominalConcurrencyShares: 0, borrowingLimitPercent: 0, limitResponse: {type: Reject}}}`, ns.Name), nil)
	ns.Server.Call(t, http.MethodPost, schemas, fmt.Sprintf(`
metadata: {name: %s}
spec:
  matchingPrecedence: 100
  priorityLevelConfiguration: {name: %[1]s}
  rules:
    - subjects: [{kind: ServiceAccount, serviceAccount: {namespace: %[1]s, name: "*"}}]
      resourceRules: [{verbs: [create, %s], apiGroups: ["*"], resources: ["*"], namespaces: ["*"]}]`, ns.Name, verbs), nil)

	// Such a level still serves one request at a time. A POST whose body does not come takes that place.
	var posts sync.WaitGroup
	var bodies []io.Closer
	client := ns.Client()
	endPosts := func() {
		for _, body := range bodies {
			_ = body.Close()
		}
		posts.Wait()
	}
	t.Cleanup(endPosts)
	testenv.Eventually(t, e.ID()+" to get a 429", func() bool {
		body, sender := io.Pipe()
		bodies = append(bodies, sender)
		posts.Go(func() {
			if resp, err := client.Post(ns.Server.URL()+ns.Leases(), "application/json", body); err == nil {
				_ = resp.Body.Close()
			}
		})
		time.Sleep(300 * time.Millisecond)
		return strings.Contains(fmt.Sprint(e.Status().Err), "429 Too Many Requests")
	})
	return func() {
		endPosts()
		ns.Server.Call(t, http.MethodDelete, schemas+"/"+ns.Name, "", nil)
		ns.Server.Call(t, http.MethodDelete, levels+"/"+ns.Name, "", nil)
	}
}

func tooManyRequests(t *testing.T, k *testenv.Kubernetes) {
	ns := readyNamespace(t, k)
	follower := newNode(t, ns)
	a, b, token := pair(t, newNode(t, ns), follower)

	relieve := overload(t, ns, "get, list", b)
	began, before := time.Now(), follower.requests("")
	time.Sleep(ttl)
	if sent, seconds := follower.requests("")-before, time.Since(began).Seconds(); float64(sent) > seconds+2 {
		t.Errorf("the follower sent %d requests in %.1f s, although it was told to wait", sent, seconds)
	}
	wantTerm(t, a, token) // its rejected reads of values do not hold back its renewals
	relieve()

	relieve = overload(t, ns, "get, list, update", a)
	testenv.Eventually(t, "the lease to run out", func() bool { return !a.IsLeader() })
	relieve()
	testenv.Eventually(t, "a new leader", func() bool { return a.IsLeader() || b.IsLeader() })
}

// expiredWatch plays the two forms of a 410, since the store gives a server no cause for one.
func expiredWatch(t *testing.T, k *testenv.Kubernetes) {
	const gone = `{"kind":"Status","status":"Failure","message":"too old resource version: 1 (9)","reason":"Expired","code":410}`
	type reply struct {
		code int
		body string
	}
	replies := make(chan reply, 2)
	replies <- reply{http.StatusGone, gone}
	replies <- reply{http.StatusOK, `{"type":"ERROR","object":` + gone + "}\n"}
	ns := readyNamespace(t, k)
	follower := newNode(t, ns)
	follower.setTamper(func(r *http.Request, send http.RoundTripper) (*http.Response, error) {
		if !r.URL.Query().Has("watch") || len(replies) == 0 {
			return send.RoundTrip(r)
		}
		next := <-replies
		return &http.Response{StatusCode: next.code, Body: io.NopCloser(strings.NewReader(next.body))}, nil
	})
	began := time.Now()
	a, b, _ := pair(t, newNode(t, ns), follower, patient...)
	testenv.Eventually(t, "a third watch", func() bool { return follower.requests("watch=true") == 3 })
	if took := time.Since(began); took < 2*time.Second {
		t.Errorf("three watches in %v, want a pause before each", took)
	}
	wantAnnouncedHandover(t, a, b)
}

// deadConnection silences the leader's connection, while a new one would work.
func deadConnection(t *testing.T, k *testenv.Kubernetes) {
	ns, dying := readyNamespace(t, k), testenv.NewLink(t, k.Addr)
	front := testenv.NewLink(t, dying.Addr)
	first := newNodeVia(t, ns, front.Addr)
	a, b, token := pair(t, first, newNode(t, ns), leader.WithTTL(2*ttl))
	front.SetTarget(k.Addr)
	dying.Blackhole()
	time.Sleep(2 * ttl)
	wantTerm(t, a, token)
	if watches := first.requests("watch=true"); watches != 2 {
		t.Errorf("%d watches, want one on each connection", watches)
	}
	wantAnnouncedHandover(t, a, b)
}

func slowLink(t *testing.T, k *testenv.Kubernetes) {
	ns, link := readyNamespace(t, k), testenv.NewLink(t, k.Addr)
	link.SetDelay(ttl / 20) // each way
	a, b, token := pair(t, newNodeVia(t, ns, link.Addr), newNodeVia(t, ns, link.Addr))
	time.Sleep(2 * ttl)
	wantTerm(t, a, token)
	_ = a.Stop(t.Context()) // with three round trips, the release has little time to spare
	testenv.Leads(t, b)
}

func requestsAtRest(t *testing.T, k *testenv.Kubernetes) {
	ns := readyNamespace(t, k)
	nodes := []*node{newNode(t, ns), newNode(t, ns), newNode(t, ns)}
	a, _, _ := pair(t, nodes[0], nodes[1])
	testenv.Follows(t, nodes[2].stand("c"), a)
	time.Sleep(ttl / 2)
	began, before := time.Now(), []int{nodes[0].requests(""), nodes[1].requests(""), nodes[2].requests("")}
	time.Sleep(2 * ttl)
	for i, n := range nodes {
		rate := float64(n.requests("")-before[i]) / time.Since(began).Seconds()
		if t.Logf("node %d: %.1f requests a second", i, rate); rate > 2.5 {
			t.Error("want at most 2.5")
		}
	}
}

// hundredCandidates has all use the given TTL, and the leader renew often whatever that is.
func hundredCandidates(t *testing.T, k *testenv.Kubernetes, crowdTTL time.Duration) {
	ns := readyNamespace(t, k)
	head := newNode(t, ns).stand("head", leader.WithTTL(crowdTTL), leader.WithRenewInterval(ttl/3))
	token := testenv.Leads(t, head)
	// Only its next poll seats a follower whose first request ran out of time.
	poll := leader.WithRenewInterval(min(crowdTTL/3, testenv.Patience/2))
	var nodes []*node
	var followers []*leader.Elector
	defer func() {
		var stopping sync.WaitGroup
		for _, e := range followers {
			stopping.Go(func() { _ = e.Stop(t.Context()) }) // one after another would take long
		}
		stopping.Wait()
	}()
	for range 11 { // nine at a time, as in a rollout
		for range 9 {
			n := newNode(t, ns)
			nodes = append(nodes, n)
			followers = append(followers, n.stand(fmt.Sprint(len(followers)), leader.WithTTL(crowdTTL), poll, leader.WithLogger(slog.New(slog.DiscardHandler))))
		}
		for _, e := range followers {
			testenv.Follows(t, e, head)
		}
	}
	var line []leader.Candidate
	testenv.Eventually(t, "all to stand in line", func() bool {
		line, _ = head.Candidates(t.Context())
		return len(line) == len(followers)
	})
	time.Sleep(ttl)
	wantTerm(t, head, token)
	if slices.ContainsFunc(nodes, func(n *node) bool { return n.requests("PUT "+election+"?") > 0 }) {
		t.Error("a follower wrote the leader's Lease, which would make a renewal conflict")
	}

	testenv.Must(t, head.Stop(t.Context()))
	next := slices.IndexFunc(followers, func(e *leader.Elector) bool { return e.ID() == line[0].ID })
	testenv.Leads(t, followers[next])
}
