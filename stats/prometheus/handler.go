package prometheus

import (
	"net/http"

	prom "github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// Handler serves the sources' metrics, and no others. A program that already serves a registry
// calls [Register] instead. If a source is nil or given twice, every request fails with status 500
// and says so.
func Handler(sources ...Source) http.Handler {
	registry := prom.NewRegistry()
	if _, err := Register(registry, sources...); err != nil {
		return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		})
	}
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}
