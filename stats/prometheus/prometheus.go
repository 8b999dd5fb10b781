// Package prometheus exports allocators' counters as Prometheus metrics. They are
// listed in docs/monitoring.md. The package opens no port: serve the registry as
// the program serves its other metrics.
//
// # Design
//
// Each allocator gets a collector of its own, whose constant labels are the
// device's ordinal and UUID and the allocator's number on that device. The registry
// refuses a second collector with the same labels, so trying numbers until it
// accepts one keeps series distinct with no state in this package.
//
// # Invariants
//
//   - A scrape takes one reading of each allocator, and derives every series from it.
//     It walks no blocks. Only free and outside bytes are read a moment earlier.
//   - The series of one metric never include their own total, so they can be summed.
//   - The number of series is bounded, whatever labels the program uses.
//   - No counter is negative.
//   - Buffers that overflowed count in the overflow series, by label and as misses.
//     Those that sleep count in the sleeping series, by label and toward quotas. Neither
//     kind counts as allocated or reserved.
package prometheus

import (
	"errors"
	"fmt"
	"io"
	"reflect"
	"sync"

	prom "github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/expfmt"

	"github.com/cualloc/cualloc/stats"
)

// Source is what is measured: an *allocator.Allocator.
type Source interface {
	Reading() stats.Reading
}

// Register adds a collector for each source to registry, or none if it fails. It may
// be called again with other sources. Those on one device are told apart by the
// label "allocator", which is the lowest number that is free in the registry. A source
// that the registry already has gives a [prom.AlreadyRegisteredError].
//
// The registry keeps the sources reachable until unregister is called.
func Register(registry prom.Registerer, sources ...Source) (unregister func(), err error) {
	return registerAll(registry, sources, func(source Source) func(int) prom.Collector {
		reading := source.Reading()
		return func(number int) prom.Collector { return newCollector(source, &reading, number) }
	})
}

// registerAll registers each source. prepare returns what makes its collector for a number.
func registerAll[S any](registry prom.Registerer, sources []S, prepare func(S) func(int) prom.Collector) (unregister func(), err error) {
	if isNil(registry) {
		return nil, errors.New("cualloc: registering metrics: the registry is nil")
	}
	added := &registration{registry: registry}
	for i, source := range sources {
		err := added.claim(source)
		if err == nil {
			err = added.add(prepare(source))
		}
		if err != nil {
			added.remove()
			return nil, fmt.Errorf("cualloc: registering metrics of source %d: %w", i, err)
		}
	}
	// Once only: later, the same labels may be another allocator's.
	return sync.OnceFunc(added.remove), nil
}

// WriteText writes the sources' metrics once, in Prometheus's text format.
func WriteText(w io.Writer, sources ...Source) error {
	registry := prom.NewRegistry()
	if _, err := Register(registry, sources...); err != nil {
		return err
	}
	families, err := registry.Gather()
	if err != nil {
		return fmt.Errorf("cualloc: gathering metrics: %w", err)
	}
	for _, family := range families {
		if _, err := expfmt.MetricFamilyToText(w, family); err != nil {
			return fmt.Errorf("cualloc: writing metrics: %w", err)
		}
	}
	return nil
}

type registration struct {
	registry   prom.Registerer
	collectors []prom.Collector
}

func (r *registration) claim(source any) error {
	if isNil(source) {
		return errors.New("it is nil")
	}
	if reflect.ValueOf(source).Kind() != reflect.Pointer {
		return nil
	}
	address := prom.Labels{"address": fmt.Sprintf("%p", source)}
	return r.register(claim{prom.NewDesc("cualloc_source", "Never collected.", nil, address)})
}

// add registers a collector with the lowest number that none of ours has.
func (r *registration) add(numbered func(int) prom.Collector) error {
	for number := 0; ; number++ {
		c := numbered(number)
		err := r.register(c)
		var taken prom.AlreadyRegisteredError
		if !errors.As(err, &taken) || reflect.TypeOf(taken.ExistingCollector) != reflect.TypeOf(c) {
			return err
		}
	}
}

func (r *registration) register(c prom.Collector) error {
	err := r.registry.Register(c)
	if err == nil {
		r.collectors = append(r.collectors, c)
	}
	return err
}

func (r *registration) remove() {
	for _, c := range r.collectors {
		r.registry.Unregister(c)
	}
}

func isNil(x any) bool {
	v := reflect.ValueOf(x)
	return !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil()
}

// claim has no series. It makes a registry refuse a source that it already has, which
// would otherwise get a second number and be counted twice.
type claim struct{ desc *prom.Desc }

func (c claim) Describe(out chan<- *prom.Desc) { out <- c.desc }
func (claim) Collect(chan<- prom.Metric)       {}
