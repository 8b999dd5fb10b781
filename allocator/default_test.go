package allocator_test

import (
	"log/slog"
	"strings"
	"sync"
	"testing"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/internal/testenv"
)

func TestDefaultIsMadeOnceAndStaysOpen(t *testing.T) {
	if !testenv.InChild(t, "CUDA_VISIBLE_DEVICES=", "CUALLOC_CONF=memory_limit:50%") {
		return
	}
	for value, want := range map[string]string{
		"": "set CUALLOC_DEVICE=sim", "gpu": "want cuda, sim or sim:SIZE", "sim:lots": "CUALLOC_DEVICE: ", "sim:0": "capacity",
	} {
		t.Setenv("CUALLOC_DEVICE", value)
		if a, err := allocator.Default(0); a != nil || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", value, err, want)
		}
	}

	t.Setenv("CUALLOC_DEVICE", "sim:8GiB")
	var logged strings.Builder
	slog.SetDefault(slog.New(slog.NewTextHandler(&logged, nil)))
	var all [8]*allocator.Allocator
	var group sync.WaitGroup
	for i := range all {
		group.Go(func() { all[i], _ = allocator.Default(i % 2) })
	}
	group.Wait()
	for i, a := range all {
		equal(t, "the allocator", a, all[i%2])
		equal(t, "its ordinal", a.Device().Info().Ordinal, i%2)
		equal(t, "its limit", a.Reading().LimitBytes, 4*gib)
		must(t, a.Close())
		_, err := a.Alloc(1, legacy)
		must(t, err)
	}
	equal(t, "the warnings", logged.String(), "")
	_, err := allocator.Default(-1)
	equal(t, "an error for a negative ordinal", err != nil, true)
}
