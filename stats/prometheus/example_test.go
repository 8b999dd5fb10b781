package prometheus_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext/sim"
	cuprom "github.com/cualloc/cualloc/stats/prometheus"
)

func ExampleHandler() {
	a, err := allocator.New(sim.New(8<<30), allocator.WithoutEnvironment()) // on a GPU: allocator.Default(0)
	if err != nil {
		log.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.Handle("/metrics", cuprom.Handler(a))

	scrape := httptest.NewRecorder()
	mux.ServeHTTP(scrape, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(scrape.Body.String()) {
		if strings.HasPrefix(line, "cualloc_device_capacity_bytes") {
			fmt.Print(strings.Replace(line, a.Reading().DeviceUUID, "GPU-…", 1))
		}
	}
	// Output:
	// cualloc_device_capacity_bytes{allocator="0",device="0",uuid="GPU-…"} 8.589934592e+09
}

func ExampleRegister() {
	a, err := allocator.New(sim.New(8 << 30))
	if err != nil {
		log.Fatal(err)
	}
	if _, err := cuprom.Register(prometheus.DefaultRegisterer, a); err != nil {
		log.Fatal(err)
	}
	http.Handle("/metrics", promhttp.Handler())
	log.Fatal(http.ListenAndServe("127.0.0.1:2112", nil))
}

func ExampleWriteText() {
	a, err := allocator.New(sim.New(8<<30), allocator.WithoutEnvironment())
	if err != nil {
		log.Fatal(err)
	}
	if _, err := a.Scope("weights").Alloc(4096, allocator.Stream{}); err != nil {
		log.Fatal(err)
	}
	var text strings.Builder
	if err := cuprom.WriteText(&text, a); err != nil {
		log.Fatal(err)
	}
	for line := range strings.Lines(text.String()) {
		if strings.Contains(line, "weights") {
			fmt.Print(strings.Replace(line, a.Reading().DeviceUUID, "GPU-…", 1))
		}
	}
	// Output:
	// cualloc_allocated_by_label_bytes{allocator="0",device="0",label="weights",uuid="GPU-…"} 4096
}
