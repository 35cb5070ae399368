package metrics_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/tenure/tenure/internal/leaks"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/memstore"
	"github.com/tenure/tenure/leader/metrics"
	"github.com/tenure/tenure/shard"
)

func TestMain(m *testing.M) { leaks.Main(m) }

const requests = "tenure_store_request_duration_seconds"

// A page is one scrape, by series.
type page map[string]float64

func handler(tb testing.TB, c *metrics.Collector) http.Handler {
	registry := prometheus.NewPedanticRegistry()
	testenv.Must(tb, registry.Register(c))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}

func scrape(t *testing.T, c *metrics.Collector) page {
	t.Helper()
	reply := httptest.NewRecorder()
	handler(t, c).ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/", nil))
	if reply.Code != http.StatusOK {
		t.Fatal(reply.Body)
	}
	p := page{}
	for line := range strings.Lines(reply.Body.String()) {
		if i := strings.LastIndex(line, " "); line[0] != '#' {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[i:]), 64)
			testenv.Must(t, err)
			p[line[:i]] = value
		}
	}
	return p
}

func (p page) has(t *testing.T, want page) {
	t.Helper()
	for series, value := range want {
		if got, ok := p[series]; !ok || got != value {
			t.Errorf("%s = %v (present: %v), want %v", series, got, ok, value)
		}
	}
}

func of(metric string) string { return "tenure_" + metric + `{election="a"}` }
func ended(why string) string { return `tenure_terms_ended_total{election="a",reason="` + why + `"}` }

func unstarted(tb testing.TB, name string) *leader.Elector {
	e, err := leader.New(memstore.New(), name, leader.WithLogger(slog.New(slog.DiscardHandler)))
	testenv.Must(tb, err)
	return e
}

func TestSeriesFollowTheElection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memstore.New()
		first := testenv.StartElector(t, store, "a", leader.WithID("first"))
		synctest.Wait()
		second := testenv.StartElector(t, store, "a")
		synctest.Wait()
		one, two := metrics.New(first), metrics.New(second)
		time.Sleep(time.Second)
		scrape(t, one).has(t, page{
			of("leading"): 1, of("leader_known"): 1, of("lease_remaining_seconds"): 3.75, of("terms_begun_total"): 1, of("store_errors_total"): 0,
			ended("resigned"): 0, ended("transferred"): 0, ended("stopped"): 0, ended("paused"): 0, ended("cordoned"): 0,
			ended("work_failed"): 0, ended("lease_expired"): 0, ended("superseded"): 0,
		})
		scrape(t, two).has(t, page{of("leading"): 0, of("leader_known"): 1, of("lease_remaining_seconds"): 0, of("terms_begun_total"): 0})

		testenv.Must(t, first.Resign(t.Context()))
		synctest.Wait()
		scrape(t, one).has(t, page{of("leading"): 0, of("leader_known"): 1, ended("resigned"): 1})
		scrape(t, two).has(t, page{of("leading"): 1, of("terms_begun_total"): 1})

		store.SetDown(true)
		time.Sleep(time.Minute)
		synctest.Wait()
		failures := float64(second.Stats().Errors)
		scrape(t, two).has(t, page{
			of("leading"): 0, of("leader_known"): 0, of("lease_remaining_seconds"): 0, ended("lease_expired"): 1, of("store_errors_total"): max(failures, 1),
		})
	})
}

func TestDrainingNodeHoldsALeaseButDoesNotLead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := testenv.StartElector(t, memstore.New(), "a")
		synctest.Wait()
		testenv.Must(t, e.Do(t.Context(), func(ctx context.Context) error {
			err := e.Resign(ctx)
			scrape(t, metrics.New(e)).has(t, page{of("leading"): 0, of("lease_remaining_seconds"): 4.75})
			return err
		}))
	})
}

// A slowStore takes a fixed time for each read, and fails it.
type slowStore struct {
	leader.Store
	delay time.Duration
}

type slowSession struct {
	leader.Session
	delay time.Duration
}

func (s slowStore) Join(string, leader.Candidate, leader.Listener) (leader.Session, error) {
	return slowSession{delay: s.delay}, nil
}
func (s slowSession) Close() {}
func (s slowSession) Read(context.Context, leader.Request) (leader.Snapshot, error) {
	time.Sleep(s.delay)
	return leader.Snapshot{}, errors.New("down")
}

func TestLatencyIsSummedOverElectionsAndNeverFalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := metrics.New()
		for _, delay := range []time.Duration{time.Millisecond, 3 * time.Millisecond, 10 * time.Second} {
			e := testenv.StartElector(t, slowStore{delay: delay}, delay.String(), leader.WithObserveOnly())
			testenv.Must(t, c.Add(e))
			synctest.Wait()
			testenv.Must(t, e.Stop(t.Context())) // after its first request, since it has no place in line to give up
		}
		for range 2 { // with the electors, and without
			scrape(t, c).has(t, page{
				requests + "_count": 3, requests + "_sum": 10.004,
				requests + `_bucket{le="0.0005"}`: 0, requests + `_bucket{le="0.001"}`: 1, requests + `_bucket{le="0.002"}`: 1,
				requests + `_bucket{le="0.004"}`: 2, requests + `_bucket{le="4.096"}`: 2, requests + `_bucket{le="+Inf"}`: 3,
			})
		}
	})
}

func TestStoppedElectorIsInOneMoreScrape(t *testing.T) {
	e := lead("a")
	c := metrics.New(e)
	testenv.Must(t, e.Stop(t.Context()))
	scrape(t, c).has(t, page{of("leading"): 0, ended("stopped"): 1})
	for series := range scrape(t, c) {
		if !strings.HasPrefix(series, requests) {
			t.Errorf("%s is still there", series)
		}
	}
}

func TestNameIsFreeOnceItsElectorHasStopped(t *testing.T) {
	old, next := lead("a"), unstarted(t, "a")
	var c metrics.Collector
	testenv.Must(t, errors.Join(c.Add(old), c.Add(old)))
	if err := c.Add(next); err == nil || !strings.Contains(err.Error(), `"a"`) {
		t.Errorf("a second elector for one name: %v", err)
	}
	scrape(t, &c).has(t, page{of("leading"): 1})
	testenv.Must(t, errors.Join(old.Stop(t.Context()), c.Add(next)))
	scrape(t, &c).has(t, page{of("terms_begun_total"): 0, requests + "_count": float64(old.Stats().Requests)})
}

func TestBadArgumentsFailRegistration(t *testing.T) {
	for want, c := range map[string]*metrics.Collector{
		"is nil":           metrics.New(nil),
		"there already is": metrics.New(unstarted(t, "a"), unstarted(t, " a ")),
	} {
		if err := prometheus.NewRegistry().Register(c); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestTwoCollectorsShareARegistryUnderALabel(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	for _, store := range []string{"redis", "zookeeper"} {
		testenv.Must(t, prometheus.WrapRegistererWith(prometheus.Labels{"store": store}, registry).Register(metrics.New(unstarted(t, "a"))))
	}
	if n, err := testutil.GatherAndCount(registry, "tenure_leading", requests); n != 4 {
		t.Errorf("%d series, want 4: %v", n, err)
	}
}

func TestNameStaysText(t *testing.T) {
	scrape(t, metrics.New(unstarted(t, `é "x",y="\`))).has(t, page{`tenure_leading{election="é \"x\",y=\"\\"}`: 0})
}

func TestStoppedElectorsDoNotPileUpWithoutScrapes(t *testing.T) {
	c := metrics.New()
	var added []weak.Pointer[leader.Elector]
	for i := range 5000 {
		e := unstarted(t, strconv.Itoa(i))
		testenv.Must(t, errors.Join(c.Add(e), e.Stop(t.Context())))
		added = append(added, weak.Make(e))
	}
	runtime.GC()
	held := 0
	for _, e := range added {
		if e.Value() != nil {
			held++
		}
	}
	if runtime.KeepAlive(c); held > 1024 {
		t.Errorf("%d stopped electors are still held", held)
	}
}

func TestElectorsComeAndGoDuringScrapes(t *testing.T) {
	c, store := metrics.New(), memstore.New()
	var churn sync.WaitGroup
	sent := make([]uint64, 4)
	for i := range sent {
		churn.Go(func() {
			for range 50 {
				e, _ := leader.New(store, strconv.Itoa(i), leader.WithLogger(slog.New(slog.DiscardHandler)))
				err := errors.Join(c.Add(e), e.Start())
				_, noLeader := e.WaitForLeader(t.Context())
				if err := errors.Join(err, noLeader, e.Stop(t.Context())); err != nil {
					t.Error(err)
				}
				sent[i] += e.Stats().Requests
			}
		})
	}
	var last float64
	for range 50 {
		now := scrape(t, c)[requests+"_count"]
		if now < last {
			t.Errorf("the count fell from %v to %v", last, now)
		}
		last = now
	}
	churn.Wait()
	scrape(t, c).has(t, page{requests + "_count": float64(sent[0] + sent[1] + sent[2] + sent[3])})
}

func many(tb testing.TB, n int) *metrics.Collector {
	c := metrics.New()
	for i := range n {
		testenv.Must(tb, c.Add(unstarted(tb, fmt.Sprint("shard-", i))))
	}
	return c
}

func TestTenThousandElectionsTakeThirteenSeriesEach(t *testing.T) {
	ch := make(chan prometheus.Metric, 200_000)
	if many(t, 10_000).Collect(ch); len(ch) != 13*10_000+1 {
		t.Errorf("%d series", len(ch))
	}
}

func TestSeriesKeepToTheConventionsAndMatchTheManual(t *testing.T) {
	c := metrics.New(unstarted(t, "a"))
	g, err := shard.New(memstore.New(), "a", 1)
	testenv.Must(t, errors.Join(err, c.AddGroup(g)))
	if problems, err := testutil.CollectAndLint(c); err != nil || len(problems) > 0 {
		t.Error(problems, err)
	}
	manual, err := os.ReadFile("../../docs/metrics.md")
	testenv.Must(t, err)
	name := regexp.MustCompile(`tenure_\w+`)
	exported := map[string]bool{requests: true}
	for series := range scrape(t, c) {
		metric := name.FindString(series)
		if exported[metric] = true; !strings.HasPrefix(metric, requests) && !strings.Contains(string(manual), "| `"+metric+"`") {
			t.Errorf("the manual lacks %s", metric)
		}
	}
	for _, metric := range name.FindAllString(string(manual), -1) {
		if !exported[metric] {
			t.Errorf("the manual names %s, which is not exported", metric)
		}
	}
}

func BenchmarkScrape(b *testing.B) {
	for _, n := range []int{1, 100, 10_000} {
		b.Run(fmt.Sprint(n, " elections"), func(b *testing.B) {
			registry := prometheus.NewRegistry()
			registry.MustRegister(many(b, n))
			h := promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
			b.ReportAllocs()
			for b.Loop() {
				h.ServeHTTP(&httptest.ResponseRecorder{}, httptest.NewRequest(http.MethodGet, "/", nil)) // no Body, so nothing is kept
			}
		})
	}
}
