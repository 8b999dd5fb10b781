//go:build amd64 || arm64

package allocator_test

import (
	"errors"
	"os"
	"testing"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/mockcuda"
	"github.com/cualloc/cualloc/internal/testenv"
)

func TestErrorNamesOthersThroughNVML(t *testing.T) {
	if !testenv.InChild(t) { // or later tests would take the mock for a GPU
		return
	}
	const context = 300 * mib
	for name, c := range map[string]struct {
		self, other int // PIDs; the other must exist, in case this is a container
		inLibrary   bool
		says        []string
	}{
		"process":   {os.Getpid(), os.Getppid(), false, []string{"(python3) holds", "Another process holds"}},
		"library":   {os.Getpid(), os.Getppid(), true, []string{"Another library"}},
		"container": {1<<22 + 1, 1<<22 + 2, false, []string{"cannot tell which process is this one", "nvidia-smi"}},
	} {
		t.Run(name, func(t *testing.T) {
			mockcuda.Load(t)
			nvml := mockcuda.LoadNVML(t)
			dev, err := cudaext.Open(0)
			must(t, err)
			a, err := allocator.New(dev, allocator.WithoutEnvironment())
			must(t, err)
			info := dev.Info()
			held := info.TotalBytes / 4 * 3
			p, err := dev.Alloc(held)
			must(t, err)
			t.Cleanup(func() { must(t, errors.Join(a.Close(), dev.Free(p), dev.Close())) })

			own := min(context, held/8)
			if c.inLibrary {
				own = held - own
			}
			nvml.AddProcess(info.UUID, mockcuda.Compute, c.self, own, "/bin/serve")
			nvml.AddProcess(info.UUID, mockcuda.Compute, c.other, held-own, "/bin/python3")
			e := rig{Allocator: a, t: t}.oom(info.TotalBytes/2, legacy)
			equal(t, "cause", e.Cause, external)
			wantText(t, e, c.says, nil)
		})
	}
}
