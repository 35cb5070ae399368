package metrics_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/memstore"
	"github.com/tenure/tenure/leader/metrics"
	"github.com/tenure/tenure/shard"
)

// lead returns an elector that leads.
func lead(name string) *leader.Elector {
	e, err := leader.New(memstore.New(), name)
	if err != nil {
		log.Fatal(err)
	}
	if err := e.Start(); err != nil {
		log.Fatal(err)
	}
	if _, err := e.WaitForLeader(context.Background()); err != nil {
		log.Fatal(err)
	}
	return e
}

// show scrapes h, and prints one metric.
func show(h http.Handler, metric string) {
	reply := httptest.NewRecorder()
	h.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(reply.Body.String()) {
		if strings.HasPrefix(line, metric) {
			fmt.Print(line)
		}
	}
}

func Example() {
	e, mux := lead("billing"), http.NewServeMux()
	defer e.Stop(context.Background())

	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.New(e))
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))

	show(mux, "tenure_leading")
	// Output: tenure_leading{election="billing"} 1
}

func ExampleCollector_Add() {
	registry := prometheus.NewRegistry()
	electors := []*leader.Elector{lead("billing"), lead("reports")}

	collector := metrics.New()
	registry.MustRegister(collector)
	for _, e := range electors {
		if err := collector.Add(e); err != nil {
			log.Fatal(err)
		}
	}

	show(promhttp.HandlerFor(registry, promhttp.HandlerOpts{}), "tenure_terms_begun_total")
	for _, e := range electors {
		e.Stop(context.Background())
	}
	// Output:
	// tenure_terms_begun_total{election="billing"} 1
	// tenure_terms_begun_total{election="reports"} 1
}

func ExampleCollector_AddGroup() {
	g, err := shard.New(memstore.New(), "tenants", 64)
	if err != nil {
		log.Fatal(err)
	}
	registry, collector := prometheus.NewRegistry(), metrics.New()
	registry.MustRegister(collector)

	if err := collector.AddGroup(g); err != nil {
		log.Fatal(err)
	}

	show(promhttp.HandlerFor(registry, promhttp.HandlerOpts{}), "tenure_shards{")
	// Output: tenure_shards{group="tenants"} 64
}
