//go:build amd64 || arm64

package cudaext_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/mockcuda"
	"github.com/cualloc/cualloc/internal/testenv"
)

// absentPID is past the largest PID that Linux gives out.
const absentPID = 1<<22 + 1

// sharedCard is a mock GPU that the mock NVML lists second.
type sharedCard struct {
	cudaext.Device
	nvml *mockcuda.NVML
	t    *testing.T
}

func openShared(t *testing.T, omit ...string) sharedCard {
	t.Helper()
	mockcuda.Load(t)
	cudaext.PlayContainer(t, false)
	c := sharedCard{open(t, 0), mockcuda.LoadNVML(t, omit...), t}
	c.nvml.AddProcess("GPU-ffffffff-ffff-ffff-ffff-ffffffffffff", mockcuda.Compute, absentPID+99, mib, "elsewhere")
	return c
}

func (c sharedCard) add(kind mockcuda.ProcessKind, pid int, bytes int64, name string) {
	c.nvml.AddProcess(c.Info().UUID, kind, pid, bytes, name)
}

func (c sharedCard) want(want ...cudaext.Process) {
	c.t.Helper()
	if got, err := c.Processes(); err != nil || !slices.Equal(got, want) {
		c.t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
}

// wantFailure requires the text, and kind alone among the kinds of error.
func wantFailure(t *testing.T, dev cudaext.Device, kind error, text string) {
	t.Helper()
	list, err := dev.Processes()
	if list != nil || err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %+v, %v; want an error that says %q", list, err, text)
	}
	for _, other := range []error{errors.ErrUnsupported, fs.ErrPermission, cudaext.ErrOutOfMemory, cudaext.ErrInvalidContext} {
		if got := errors.Is(err, other); got != errors.Is(kind, other) {
			t.Errorf("%q wraps %q: %v", err, other, got)
		}
	}
}

func TestProcesses(t *testing.T) {
	type entry struct {
		kind  mockcuda.ProcessKind
		pid   int
		bytes int64
		name  string
	}
	const compute, graphics = mockcuda.Compute, mockcuda.Graphics
	me := os.Getpid()
	ours, self := entry{compute, me, mib, "/opt/bin/serve"}, cudaext.Process{PID: me, Name: "serve", Bytes: mib, Self: true}
	for _, c := range []struct {
		name      string
		container bool
		entries   []entry
		want      []cudaext.Process
	}{
		{"nobody", false, nil, nil},
		{"compute and graphics", false,
			[]entry{ours, {compute, absentPID, 70 << 30, "python3"}, {graphics, absentPID + 1, 5, "/usr/lib/Xorg"}},
			[]cudaext.Process{self, {PID: absentPID, Name: "python3", Bytes: 70 << 30}, {PID: absentPID + 1, Name: "Xorg", Bytes: 5}}},
		{"in both lists", false,
			[]entry{ours, {graphics, me, mib, ""}, {compute, absentPID, 7, ""}, {graphics, absentPID, 9, ""}},
			[]cudaext.Process{self, {PID: absentPID, Bytes: 9}}},
		{"clients of MPS", false,
			[]entry{{compute, absentPID, 30, "mps-server"}, {mockcuda.MPS, me, mib, "serve"}, {mockcuda.MPS, absentPID + 1, 5, "train"}},
			[]cudaext.Process{{PID: absentPID, Name: "mps-server", Bytes: 30}, self, {PID: absentPID + 1, Name: "train", Bytes: 5}}},
		{"a client of MPS in both lists", false,
			[]entry{ours, {mockcuda.MPS, me, mib, ""}, {compute, 0, 2, ""}, {mockcuda.MPS, 0, 2, ""}},
			[]cudaext.Process{self, {Bytes: 2}}},
		{"size not available", false,
			[]entry{ours, {graphics, me, -1, ""}, {compute, absentPID, -1, "game"}},
			[]cudaext.Process{self, {PID: absentPID, Name: "game", Bytes: -1}}},
		{"a title, not a path", false,
			[]entry{ours, {compute, absentPID, 1, "worker 1/4 \xff"}},
			[]cudaext.Process{self, {PID: absentPID, Name: "worker 1/4 \uFFFD", Bytes: 1}}},
		{"container, the host's PIDs", true,
			[]entry{{compute, absentPID, 1, "wrong"}, {compute, os.Getppid(), 2, "wrong"}},
			[]cudaext.Process{{PID: absentPID, Bytes: 1}, {PID: os.Getppid(), Bytes: 2}}},
		{"container, our number by chance", true,
			[]entry{ours, {compute, absentPID, 2, "wrong"}},
			[]cudaext.Process{{PID: me, Bytes: mib}, {PID: absentPID, Bytes: 2}}},
		{"container, our number among graphics", true,
			[]entry{{graphics, me, 1, "wrong"}},
			[]cudaext.Process{{PID: me, Bytes: 1}}},
		{"container, its own PIDs", true,
			[]entry{ours, {compute, os.Getppid(), 2, "parent"}},
			[]cudaext.Process{self, {PID: os.Getppid(), Name: "parent", Bytes: 2}}},
		{"container, hidden PIDs", true,
			[]entry{ours, {compute, 0, 2, "wrong"}, {compute, 0, 2, ""}, {graphics, 0, 2, ""}},
			[]cudaext.Process{self, {Bytes: 2}, {Bytes: 2}}},
	} {
		t.Run(c.name, func(t *testing.T) {
			card := openShared(t)
			cudaext.PlayContainer(t, c.container)
			card.nvml.AddDevice(card.Info().UUID)
			for _, e := range c.entries {
				card.add(e.kind, e.pid, e.bytes, e.name)
			}
			card.want(c.want...)
		})
	}
}

func TestProcessesOfMIGInstance(t *testing.T) {
	card := openShared(t)
	wantFailure(t, card, nil, "NVML does not list "+card.Info().UUID)
	card.nvml.AddProcess(strings.Replace(card.Info().UUID, "GPU-", "MIG-", 1), mockcuda.Compute, absentPID, 1, "")
	card.want(cudaext.Process{PID: absentPID, Bytes: 1})
}

func TestProcessListGrowsBetweenCalls(t *testing.T) {
	card := openShared(t)
	card.add(mockcuda.Compute, os.Getpid(), mib, "")
	card.nvml.Grow(1, 3)
	grown := must(card.Processes())
	if len(grown) < 100 || !grown[0].Self || grown[len(grown)-1].Bytes != 1 {
		t.Errorf("got %+v", grown)
	}
	card.want(grown...)
	card.nvml.Grow(1, 1000)
	wantFailure(t, card, nil, "outgrew its room")
	card.nvml.Grow(1<<20, 1)
	wantFailure(t, card, nil, "the limit is 65536")
}

func TestFailuresOfNVML(t *testing.T) {
	card := openShared(t)
	card.add(mockcuda.Compute, os.Getpid(), mib, "serve")
	for _, c := range []struct {
		call   string
		result int32
		kind   error
		text   string
	}{
		{"nvmlDeviceGetHandleByUUID", 17, fs.ErrPermission, "cgroup"},
		{"nvmlDeviceGetCompute", 4, fs.ErrPermission, "nvmlDeviceGetComputeRunningProcesses_v2: permission denied"},
		{"nvmlDeviceGetCompute", 3, errors.ErrUnsupported, "not supported"},
		{"nvmlDeviceGetCompute", 2, nil, "NVML error 2"}, // in CUDA, 2 is out of memory
		{"nvmlDeviceGetMPS", 4, fs.ErrPermission, "permission denied"},
		{"nvmlDeviceGetGraphics", 4, fs.ErrPermission, "permission denied"},
	} {
		card.nvml.Fail(c.call, c.result)
		wantFailure(t, card, c.kind, c.text)
	}
	for _, list := range []string{"nvmlDeviceGetGraphics", "nvmlDeviceGetMPS"} {
		card.nvml.Fail(list, 3)
		card.want(cudaext.Process{PID: os.Getpid(), Name: "serve", Bytes: mib, Self: true})
	}
	card.nvml.Fail("nvmlSystemGetProcessName", 4)
	card.want(cudaext.Process{PID: os.Getpid(), Bytes: mib, Self: true})
	ok(t, card.Close())
	wantFailure(t, card, cudaext.ErrInvalidContext, "closed")
}

func TestNVMLIsStartedOnceAndAFailedStartTriedAgain(t *testing.T) {
	if !testenv.InChild(t) {
		return
	}
	card := openShared(t)
	card.add(mockcuda.Compute, absentPID, 1, "")
	card.nvml.Fail("nvmlInit", 18)
	wantFailure(t, card, nil, "different versions")
	card.nvml.Fail("nvmlInit", 0)
	var wg sync.WaitGroup
	for range 16 {
		wg.Go(func() { card.want(cudaext.Process{PID: absentPID, Bytes: 1}) })
	}
	wg.Wait()
	if n := card.nvml.Starts(); n != 1 {
		t.Errorf("NVML was started %d times", n)
	}
}

func TestNVMLWithOneVersionOfTheLists(t *testing.T) {
	for _, omit := range []string{"v2.c", "v3.c"} {
		t.Run("without_"+omit[:2], func(t *testing.T) {
			if testenv.InChild(t) {
				card := openShared(t, omit)
				card.add(mockcuda.Compute, absentPID, 1, "")
				card.add(mockcuda.Graphics, absentPID+1, 2, "")
				card.want(cudaext.Process{PID: absentPID, Bytes: 1}, cudaext.Process{PID: absentPID + 1, Bytes: 2})
			}
		})
	}
}

func TestNVMLWithoutTheLists(t *testing.T) {
	if testenv.InChild(t) {
		card := openShared(t, "v2.c", "v3.c")
		card.nvml.AddDevice(card.Info().UUID)
		wantFailure(t, card, errors.ErrUnsupported, "lacks the function")
	}
}

func TestNoNVML(t *testing.T) {
	// A file that cannot be loaded stops the search, also where NVML is installed.
	dir := t.TempDir()
	ok(t, os.WriteFile(filepath.Join(dir, mockcuda.NVMLLibraryName), nil, 0o644))
	if testenv.InChild(t, "LD_LIBRARY_PATH="+dir) {
		mockcuda.Load(t)
		wantFailure(t, open(t, 0), errors.ErrUnsupported, mockcuda.NVMLLibraryName)
	}
}
