package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/testenv"
)

func TestMain(m *testing.M) {
	// The tests must not reach a developer's own servers.
	os.Unsetenv("REDIS_URL")
	os.Unsetenv("TENURE_STORE")
	testenv.Main(m, main)
}

// A replica is the service as a process, through all of its restarts.
type replica struct {
	*testenv.Process
	t              *testing.T
	id, api, admin string
	args           []string
	runs           []*testenv.Process
}

func newReplica(t *testing.T, id string, args ...string) *replica {
	return &replica{t: t, id: id, api: testenv.FreeAddr(t), admin: testenv.FreeAddr(t), args: args}
}

func (r *replica) launch() {
	flags := []string{"-id", r.id, "-listen", r.api, "-admin", r.admin, "-ttl", "3s", "-linger", "1s", "-schedule", "@every 1s"}
	r.Process = testenv.StartMain(r.t, append(flags, r.args...)...)
	r.runs = append(r.runs, r.Process)
}

func (r *replica) start() *replica {
	r.launch()
	r.await("/readyz", "")
	return r
}

// await waits until an admin route answers 200 with text in its body.
func (r *replica) await(path, text string) {
	r.t.Helper()
	testenv.Eventually(r.t, r.id+path+" "+text, func() bool {
		code, body := call(http.MethodGet, r.admin+path)
		return code == http.StatusOK && strings.Contains(body, text)
	})
}

func (r *replica) passes(probe string) bool {
	code, _ := call(http.MethodGet, r.admin+probe)
	return code == http.StatusOK
}

// Without keep-alive the client repeats no request by itself.
var client = &http.Client{Timeout: testenv.Patience, Transport: &http.Transport{DisableKeepAlives: true}}

// call returns the status and body, or 0 and an error.
func call(method, url string) (int, string) {
	req, _ := http.NewRequest(method, "http://"+url, nil)
	resp, err := client.Do(req)
	if err != nil {
		return 0, err.Error()
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return 0, err.Error()
	}
	return resp.StatusCode, string(body)
}

// An event is a reply of the API, or a line of the log.
type event struct {
	Msg, Node string
	Invoice   json.Number
	Token     int64
	Tick      time.Time
}

func logged(msg string, replicas ...*replica) (events []event) {
	for _, r := range replicas {
		for _, run := range r.runs {
			for line := range strings.Lines(run.Output()) {
				var e event
				if strings.Contains(line, `"msg":"`+msg+`"`) && json.Unmarshal([]byte(line), &e) == nil {
					events = append(events, e)
				}
			}
		}
	}
	return events
}

func awaitLogged(t *testing.T, n int, msg string, replicas ...*replica) []event {
	t.Helper()
	var events []event
	testenv.Eventually(t, fmt.Sprintf("%d times %q", n, msg), func() bool {
		time.Sleep(50 * time.Millisecond) // reading the logs is costly
		events = logged(msg, replicas...)
		return len(events) >= n
	})
	return events
}

func createInvoice(r *replica) (e event, err error) {
	code, body := call(http.MethodPost, r.api+"/invoices")
	if code != http.StatusCreated {
		return e, fmt.Errorf("POST to %s: %d %s", r.id, code, body)
	}
	err = json.Unmarshal([]byte(body), &e)
	return e, err
}

// load acts as a load balancer with clients: it posts to each replica for as long
// as that is ready, and never retries. Its result stops it and returns the replies.
func load(t *testing.T, replicas []*replica) func() []event {
	ctx, cancel := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	replies := make([][]event, len(replicas))
	for i, r := range replicas {
		clients.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
				if !r.passes("/readyz") {
					continue
				}
				reply, err := createInvoice(r)
				if err != nil {
					t.Error(err)
					return
				}
				replies[i] = append(replies[i], reply)
			}
		})
	}
	t.Cleanup(clients.Wait)
	return func() []event {
		cancel()
		clients.Wait()
		return slices.Concat(replies...)
	}
}

func TestRollingRestartLosesNothing(t *testing.T) {
	t.Parallel()
	for name, store := range map[string]func(*testing.T) string{
		"Redis":      func(*testing.T) string { return "" },
		"ZooKeeper":  func(t *testing.T) string { return testenv.StartZooKeeper(t, "forceSync=no").URL() },
		"PostgreSQL": func(t *testing.T) string { return testenv.StartPostgres(t).URL() },
		"Kubernetes": func(t *testing.T) string {
			ns := testenv.StartKubernetes(t).Namespace(t)
			checkManifest(t, ns)
			return ns.URL()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tasks, store := testenv.StartRedis(t), store(t)
			var all []*replica
			for _, id := range []string{"a", "b", "c"} {
				all = append(all, newReplica(t, id, "-redis", tasks.URL(), "-store", store).start())
			}
			for _, r := range all {
				r.await("/status", `"leader":{`)
			}
			if onRedis := tasks.Client().Exists(t.Context(), "leader:billing").Val() == 1; onRedis != (store == "") {
				t.Errorf("the election is on Redis: %v", onRedis)
			}
			stop := load(t, all)
			awaitLogged(t, 1, "reported", all...)
			// Each restart hits a leader that has done work. The order is not fixed, since a
			// successor that is slow to take up its term is passed over.
			served := awaitTermAfter(t, 0, all)
			for range all {
				r := all[slices.IndexFunc(all, func(r *replica) bool { return r.id == served.Node })]
				r.Terminate()
				r.start()
				served = awaitTermAfter(t, served.Token, all)
			}
			awaitLogged(t, len(logged("reported", all...))+1, "reported", all...)
			replies := stop()
			awaitLogged(t, len(replies), "billed", all...)
			checkTicks(t, all)
			checkInvoices(t, replies, all)
		})
	}
}

// awaitTermAfter returns the latest bill, once that is of a term above token.
func awaitTermAfter(t *testing.T, token int64, all []*replica) (latest event) {
	t.Helper()
	testenv.Eventually(t, fmt.Sprint("a bill with a token above ", token), func() bool {
		latest = slices.MaxFunc(awaitLogged(t, 1, "billed", all...), func(a, b event) int { return cmp.Compare(a.Token, b.Token) })
		return latest.Token > token
	})
	return latest
}

// checkInvoices wants each invoice created once and billed once, both by leaders.
func checkInvoices(t *testing.T, replies []event, all []*replica) {
	leaders, served := map[int64]string{}, map[int64]bool{}
	for _, term := range logged("reconciling", all...) {
		leaders[term.Token] = term.Node
	}
	bills, times := logged("billed", all...), map[json.Number]int{}
	for _, e := range slices.Concat(replies, bills) {
		if served[e.Token] = true; leaders[e.Token] != e.Node {
			t.Errorf("%+v is not the work of a leader", e)
		}
	}
	for _, bill := range bills {
		times[bill.Invoice]++
	}
	for _, reply := range replies {
		if times[reply.Invoice] != 1 {
			t.Errorf("invoice %s was billed %d times", reply.Invoice, times[reply.Invoice])
		}
	}
	_, count := call(http.MethodGet, all[1].api+"/invoices")
	if want := fmt.Sprintf(`{"invoices":%d,"node":"b"}`, len(replies)); count != want || len(served) < 4 {
		t.Errorf("%s in %d terms, want %s in 4", count, len(served), want)
	}
	t.Logf("%d requests and %d tasks in %d terms", len(replies), len(bills), len(served))
}

// checkTicks wants each second once, from the first tick to the latest so far.
func checkTicks(t *testing.T, all []*replica) {
	ticks := func() (seconds []int64) {
		for _, e := range logged("reported", all...) {
			seconds = append(seconds, e.Tick.Unix())
		}
		slices.Sort(seconds)
		return seconds
	}
	seen := ticks()
	testenv.Eventually(t, fmt.Sprint("the gaps in ", seen, " to be filled"), func() bool { // ticks may run out of order
		if seen = ticks(); len(slices.Compact(slices.Clone(seen))) != len(seen) {
			t.Fatalf("a tick ran twice: %v", seen)
		}
		return seen[len(seen)-1]-seen[0] == int64(len(seen)-1)
	})
	t.Logf("%d ticks", len(seen))
}

func TestRunsOnAnEmbeddedRedis(t *testing.T) {
	t.Parallel()
	r := newReplica(t, "only").start()
	reply, err := createInvoice(r) // is held until the first election is over
	testenv.Must(t, err)
	if bill := awaitLogged(t, 1, "billed", r)[0]; bill.Invoice != "1" || bill.Token != reply.Token || reply.Token == 0 {
		t.Errorf("reply %+v, bill %+v", reply, bill)
	}
	awaitLogged(t, 1, "reported", r)
	r.await("/metrics", `tenure_leading{election="billing"} 1`)
	for _, private := range []string{"/status", "/metrics"} {
		if code, _ := call(http.MethodGet, r.api+private); code != http.StatusNotFound {
			t.Errorf("the API answers %s with %d", private, code)
		}
	}
	r.Terminate()
}

func TestIsReadyWhileRedisIsDownAndLeadsOnceItIsBack(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	server.Kill()
	r := newReplica(t, "early", "-redis", server.URL()).start()
	if !r.passes("/healthz") || r.passes("/leaderz") {
		t.Error("want it healthy, and no leader")
	}
	server.Restart()
	r.await("/leaderz", "")
	r.Terminate()
}

func TestBadFlagsAreRefused(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Must(t, err)
	defer taken.Close()
	for want, args := range map[string][]string{
		"the Redis URL is not valid": {"-redis", "redis://me:hunter2@127.0.0.1:port"},
		"unknown scheme":             {"-store", "etcd://me:hunter2@127.0.0.1"},
		"names no host":              {"-advertise", ":8080"},
		`entry \"report\"`:           {"-schedule", "daily"},
		"address already in use":     {"-listen", taken.Addr().String()},
		"unexpected argument":        {"redis://me:hunter2@127.0.0.1"},
	} {
		r := newReplica(t, "bad", args...)
		r.launch()
		if r.Wait() == nil || !strings.Contains(r.Output(), want) || strings.Contains(r.Output(), "hunter2") {
			t.Errorf("%q: want a failure that says %q, and no password", args, want)
		}
	}
}
