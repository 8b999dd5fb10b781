package prometheus

import (
	"flag"
	"strconv"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/stats"
)

func init() {
	_ = flag.Set("rapid.seed", "1") // the command line may override it
}

// fixed is a source that always reads the same.
type fixed stats.Reading

func (f fixed) Reading() stats.Reading { return stats.Reading(f) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newAllocator(t testing.TB, dev cudaext.Device) *allocator.Allocator {
	a, err := allocator.New(dev, allocator.WithoutEnvironment())
	must(t, err)
	t.Cleanup(func() { _ = a.Close() }) // tests leave buffers live
	return a
}

func alloc(t testing.TB, a *allocator.Allocator, label string, size int64) allocator.Buffer {
	buf, err := a.Alloc(size, allocator.Stream{})
	must(t, err)
	must(t, buf.SetLabel(label))
	return buf
}

func textOf(t testing.TB, sources ...Source) string {
	var out strings.Builder
	must(t, WriteText(&out, sources...))
	return out.String()
}

// valuesOf returns the values of the series of a metric whose line contains part.
func valuesOf(t testing.TB, text, name, part string) (values []float64) {
	for line := range strings.Lines(text) {
		if strings.HasPrefix(line, "cualloc_"+name+"{") && strings.Contains(line, part) {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndex(line, " "):]), 64)
			must(t, err)
			values = append(values, value)
		}
	}
	return values
}

func expect(t *testing.T, text, name, part string, want float64) {
	t.Helper()
	if got := valuesOf(t, text, name, part); len(got) != 1 || got[0] != want {
		t.Errorf("%s{%s}: got %v, want %v", name, part, got, want)
	}
}
