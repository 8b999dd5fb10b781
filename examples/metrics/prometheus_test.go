package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"sync"
	"testing"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/examples/internal/promtest"
	"github.com/cualloc/cualloc/internal/testenv"
)

const capacity, outside = 4 << 30, 512 << 20

// One server does for all of it, since Prometheus takes five seconds to scrape at all.
func TestWithPrometheus(t *testing.T) {
	program := testenv.Program(t, "prometheus")
	a, err := allocator.New(sim.New(capacity, sim.Outside(outside)), allocator.WithConf(conf), allocator.WithoutEnvironment())
	must(t, err)
	defer func() { must(t, a.Close()) }()
	must(t, a.Scope("tenant").SetLimit(1<<20)) // for the panels and alerts of quotas
	address, stopServer, err := expose(a, 0)
	must(t, err)
	defer func() { must(t, stopServer()) }()
	server := promtest.Start(t, program, address)

	ctx, cancel := context.WithCancel(t.Context())
	served := make(chan error, 1)
	go func() { served <- serve(ctx, a) }()
	stopServing := sync.OnceFunc(func() {
		cancel()
		must(t, <-served)
	})
	defer stopServing()
	server.Await(t, `increase(cualloc_waits_total[5m]) > 0 and increase(cualloc_retries_total[5m]) > 0`)

	t.Run("every scrape under load is consistent", func(t *testing.T) {
		for _, difference := range []string{
			`sum(cualloc_reserved_bytes) - sum(cualloc_allocated_bytes + cualloc_pending_bytes + cualloc_idle_bytes)`,
			`sum(cualloc_allocated_bytes) - sum(cualloc_allocated_by_label_bytes)`,
			`clamp_min(sum(cualloc_allocated_bytes) - sum(cualloc_allocated_peak_bytes), 0)`,
		} {
			expect(t, server, fmt.Sprintf("max_over_time(abs(%s)[1m:100ms])", difference), 0)
		}
	})
	t.Run("dashboard", server.CheckDashboard)
	t.Run("alerts use metrics that exist", func(t *testing.T) {
		rules, err := os.ReadFile("../../monitoring/alerts.yml")
		must(t, err)
		for _, name := range regexp.MustCompile(`cualloc_\w+`).FindAllString(string(rules), -1) {
			if len(server.Vector(t, name)) == 0 {
				t.Errorf("no metric %s", name)
			}
		}
	})
	stopServing()
	t.Run("queries give what Stats gives", func(t *testing.T) { checkFigures(t, server, a) })
}

func checkFigures(t *testing.T, server promtest.Server, a *allocator.Allocator) {
	held := a.Scope("held \"by\"\n\xff")
	defer func() { must(t, held.Close()) }()
	for _, size := range []int64{1000, 30<<20 + 1} {
		_, err := held.Alloc(size, allocator.Stream{})
		must(t, err)
	}
	if _, err := a.Alloc(2*capacity, allocator.Stream{}); !errors.As(err, new(*allocator.OOMError)) {
		t.Fatalf("got %v, want out of memory", err)
	}
	server.AwaitScrape(t)

	s := a.Stats()
	for expr, want := range map[string]int64{
		`sum(cualloc_requested_bytes)`:                    s.RequestedBytes.All.Current,
		`sum(cualloc_allocated_bytes)`:                    s.AllocatedBytes.All.Current,
		`cualloc_allocated_bytes{pool="small"}`:           s.AllocatedBytes.Small.Current,
		`sum(cualloc_active_bytes)`:                       s.ActiveBytes.All.Current,
		`sum(cualloc_reserved_bytes)`:                     s.ReservedBytes.All.Current,
		`sum(cualloc_idle_bytes)`:                         s.IdleBytes(),
		`sum(cualloc_pending_bytes)`:                      s.PendingBytes(),
		`sum(cualloc_inactive_split_bytes)`:               s.InactiveSplitBytes.All.Current,
		`sum(cualloc_buffers)`:                            s.Allocations.All.Current,
		`sum(cualloc_segments)`:                           s.Segments.All.Current,
		`max_over_time(cualloc_allocated_peak_bytes[1h])`: s.AllocatedBytes.All.Peak,
		`max_over_time(cualloc_reserved_peak_bytes[1h])`:  s.ReservedBytes.All.Peak,
		`cualloc_cache_hits_total`:                        s.Hits,
		`cualloc_cache_misses_total`:                      s.Misses,
		`cualloc_retries_total`:                           s.Retries,
		`cualloc_waits_total`:                             s.Waits,
		`round(cualloc_wait_seconds_total * 1e9)`:         int64(s.WaitTime),
		`sum(cualloc_out_of_memory_total)`:                s.Failures,
		`cualloc_out_of_memory_total{cause="oversized"}`:  1,
		`cualloc_driver_calls_total{call="alloc"}`:        s.Driver.Alloc,
		`cualloc_request_size_bytes_count`:                s.Allocations.All.Added,
		`cualloc_request_size_bytes_sum`:                  s.RequestedBytes.All.Added,
		`cualloc_limit_bytes`:                             1 << 30,
		`cualloc_device_capacity_bytes`:                   capacity,
		`cualloc_outside_bytes`:                           outside,

		`cualloc_allocated_by_label_bytes{label="held \"by\"\\n\\xff"}`: s.AllocatedBytes.All.Current,
	} {
		expect(t, server, expr, want)
	}
}

func expect(t *testing.T, server promtest.Server, expr string, want int64) {
	t.Helper()
	if got := server.Vector(t, expr); len(got) != 1 || float64(got[0].Value) != float64(want) {
		t.Errorf("%s: got %v, want %d", expr, got, want)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
