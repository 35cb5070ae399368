package http_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tenure/tenure/internal/testenv"
)

// A deployment is three replicas behind a load balancer, under constant requests.
type deployment struct {
	*testing.T
	redis, journal string
	stopFirst      bool
	client         *http.Client
	replicas       [3]replica
	sent, served   atomic.Int64
	stopLoad       func()

	mu       sync.Mutex
	failures map[string]string // by the request's ID
}

type replica struct {
	*testenv.Process
	program          string
	addr, advertised string
	balance          sync.RWMutex // locked while the replica is out of rotation
}

const clients = 8

func deploy(t *testing.T, program string, stopFirst bool, inFront sidecar) *deployment {
	t.Parallel()
	transport := &http.Transport{MaxIdleConnsPerHost: clients}
	t.Cleanup(transport.CloseIdleConnections)
	d := &deployment{
		T: t, stopFirst: stopFirst, redis: testenv.StartRedis(t).URL(), journal: t.TempDir() + "/journal", failures: map[string]string{},
		client: &http.Client{Transport: transport, Timeout: testenv.Patience},
	}
	for i := range d.replicas {
		r := &d.replicas[i]
		r.addr = testenv.FreeAddr(t)
		r.advertised = inFront(t, r.addr)
		d.start(r, program)
	}
	var stopped atomic.Bool
	var load sync.WaitGroup
	for range clients {
		load.Go(func() {
			for !stopped.Load() {
				d.send()
			}
		})
	}
	d.stopLoad = func() {
		stopped.Store(true)
		load.Wait()
	}
	t.Cleanup(d.stopLoad)
	return d
}

func (d *deployment) start(r *replica, program string) {
	r.program = program
	r.Process = testenv.Start(d, exec.Command(program,
		"-redis", d.redis, "-listen", r.addr, "-advertise", r.advertised, "-journal", d.journal, fmt.Sprint("-stop-first=", d.stopFirst)))
	testenv.WaitForPort(d, r.addr)
}

// replace takes r out of the load balancer, ends it, and starts program at its address.
func (d *deployment) replace(r *replica, end func(*testenv.Process), program string) {
	d.serveMore()
	r.balance.Lock()
	defer r.balance.Unlock()
	d.client.CloseIdleConnections()
	end(r.Process)
	d.start(r, program)
}

// roll replaces each replica by program, and restarts the leader after each step.
func (d *deployment) roll(program string) {
	for i := range d.replicas {
		d.replace(&d.replicas[i], (*testenv.Process).Terminate, program)
		r := d.leader()
		d.replace(r, (*testenv.Process).Terminate, r.program)
	}
}

// crash kills the leader. Its replacement starts only once the others have taken over,
// or at once, at the address that they still take for the leader's.
func (d *deployment) crash(replaceAtOnce bool) {
	r := d.leader()
	d.replace(r, func(p *testenv.Process) {
		p.Kill()
		if !replaceAtOnce {
			d.serveMore()
		}
	}, r.program)
}

func (d *deployment) call(method, url, body string) string {
	r, _ := http.NewRequest(method, url, strings.NewReader(body))
	res, err := d.client.Do(r)
	if err != nil {
		return err.Error()
	}
	defer res.Body.Close()
	text, _ := io.ReadAll(res.Body)
	return fmt.Sprint(res.StatusCode, " ", string(text))
}

// send gives the request's ID as the body or, for a bodiless request, as the query.
func (d *deployment) send() {
	n := d.sent.Add(1)
	r, id := &d.replicas[n%3], strconv.FormatInt(n, 10)
	if !r.balance.TryRLock() {
		return
	}
	defer r.balance.RUnlock()
	url, body := "http://"+r.addr, id
	if n%4 == 0 {
		url, body = url+"?"+id, ""
	}
	if got := d.call(http.MethodPost, url, body); got == "200 "+id {
		d.served.Add(1)
	} else {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.failures[id] = got
	}
}

func (d *deployment) serveMore() {
	goal := d.served.Load() + 100
	testenv.Eventually(d, "requests to be served", func() bool { return d.served.Load() >= goal })
}

func (d *deployment) leader() (found *replica) {
	testenv.Eventually(d, "a leader", func() bool {
		for i := range d.replicas {
			if found = &d.replicas[i]; strings.Contains(d.call(http.MethodGet, "http://"+found.addr+"/status", ""), `"role":"leader"`) {
				return true
			}
		}
		return false
	})
	return found
}

// check ends the load. No request may have run twice, and only so many may have
// failed, each with 502.
func (d *deployment) check(mayFail int) {
	d.serveMore()
	d.stopLoad()
	journal, err := os.ReadFile(d.journal)
	testenv.Must(d, err)
	ran, good := map[string]bool{}, int64(0)
	for id := range strings.FieldsSeq(string(journal)) {
		if ran[id] {
			d.Errorf("request %s ran twice", id)
		}
		ran[id] = true
		if d.failures[id] == "" {
			good++
		}
	}
	if good != d.served.Load() {
		d.Errorf("%d requests were served, and the journal has %d of them", d.served.Load(), good)
	}
	d.Logf("%d served, %d failed", good, len(d.failures))
	for id, got := range d.failures {
		if len(d.failures) > mayFail || !strings.HasPrefix(got, "502 ") {
			d.Fatalf("request %s got %s", id, got)
		}
	}
}

func TestRestarts(t *testing.T) {
	current, released := testenv.Build(t, "replica"), testenv.BuildReleased(t, "replica")
	for order, stopFirst := range map[string]bool{"Stop first": true, "Shutdown first": false} {
		t.Run("an upgrade and its rollback fail no request/"+order, func(t *testing.T) {
			d := deploy(t, released, stopFirst, noSidecar)
			d.roll(current)
			d.roll(current)
			d.roll(released)
			d.check(0)
		})
		t.Run("behind HAProxy no request fails/"+order, func(t *testing.T) {
			d := deploy(t, current, stopFirst, haproxy)
			d.roll(current)
			d.check(0)
		})
	}
	// nginx sends the whole request, so one that arrives as the server closes is in doubt.
	t.Run("behind nginx only requests under way fail", func(t *testing.T) {
		d := deploy(t, current, true, nginx)
		d.roll(current)
		d.check(6 * clients)
	})
	for name, inFront := range map[string]sidecar{"directly": noSidecar, "behind HAProxy": haproxy, "behind nginx": nginx} {
		t.Run("a crash fails only requests under way/"+name, func(t *testing.T) {
			d := deploy(t, current, true, inFront)
			d.crash(true)
			d.crash(false)
			d.check(2 * clients)
		})
	}
}
