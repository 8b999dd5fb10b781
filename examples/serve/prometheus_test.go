package main

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/examples/internal/promtest"
	"github.com/cualloc/cualloc/internal/testenv"
)

func TestOperatorSeesEachTenant(t *testing.T) {
	program := testenv.Program(t, "prometheus")
	s := start(t, sim.New(1<<30), options{awake: 1, quota: 16 * mib, checkpoints: checkpoints(t)})
	handler, err := s.handler()
	must(t, err)
	web := httptest.NewServer(handler)
	defer web.Close()
	prometheus := promtest.Start(t, program, web.Listener.Addr().String())
	ask := func(tenant string, status int) {
		t.Helper()
		body := `{"tenant":"` + tenant + `","model":"red","prompts":["Light"],"length":3}`
		response, err := http.Post(web.URL+"/generate", "application/json", strings.NewReader(body))
		must(t, err)
		if must(t, response.Body.Close()); response.StatusCode != status {
			t.Fatalf("%s got %s, want %d", tenant, response.Status, status)
		}
	}
	prometheus.AwaitScrape(t)

	_, err = s.tenants["bob"].Alloc(15*mib, allocator.Stream{}) // a leak
	must(t, err)
	ask("alice", http.StatusOK)
	ask("bob", http.StatusTooManyRequests)
	// These are pending. The tests of promtool show when they fire.
	prometheus.Await(t, `ALERTS{alertname="CuallocTenantNearQuota", label="bob"}`)
	prometheus.Await(t, `ALERTS{alertname="CuallocTenantRefused", label="bob"}`)
	if wrong := prometheus.Vector(t, `ALERTS{severity="critical"} or ALERTS{label="alice"}`); len(wrong) > 0 {
		t.Errorf("the refusal of bob gave %v", wrong)
	}

	must(t, s.memory.Configure("memory_limit:64MiB"))
	if _, err := s.memory.Alloc(128*mib, allocator.Stream{}); err == nil {
		t.Fatal("the limit refused nothing")
	}
	prometheus.Await(t, `ALERTS{alertname="CuallocOutOfMemory", alertstate="firing", cause="limit"}`)
	prometheus.Await(t, `cualloc_setting_info{key="memory_limit", value="64MiB", source="code"}`)
	prometheus.CheckDashboard(t)
}
