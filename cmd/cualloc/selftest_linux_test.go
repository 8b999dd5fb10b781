package main

import (
	"testing"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/mockcuda"
	"github.com/cualloc/cualloc/internal/testenv"
)

// Each test has a process of its own, since the mock is loaded for good.

func TestSelftestOnTheMock(t *testing.T) {
	if !testenv.InChild(t, "MOCKCUDA_BYTES=134217728") {
		return
	}
	driver := mockcuda.Load(t)
	got := cualloc("", "selftest")
	got.shows(t, exitDone, rowsOfEveryDevice...)
	got.shows(t, exitDone, `device +cuda:0 \(Mock GPU`, `driver +CUDA \d+`, `kernels/agree-with-twins +ok`,
		`overflow/patterns +ok`, `time/cuMemAllocAsync +info`, `time/cuMemFreeAsync +info`, `peer/pages +skip +needs a second GPU`, `PASS.* 6 skipped in`)
	if live := driver.Live(); live != 0 {
		t.Errorf("left %d objects in the driver", live)
	}
}

func TestSelftestFailsOnABrokenDevice(t *testing.T) {
	if !testenv.InChild(t, "MOCKCUDA_BYTES=33554432") {
		return
	}
	driver := mockcuda.Load(t)
	// One call fails, and a later one gives a sticky fault.
	driver.Fail("cuMemsetD8Async", 0, int32(cudaext.ErrInvalidHandle))
	driver.Fail("cuMemMap", 0, int32(cudaext.ErrIllegalAddress))
	cualloc("", "selftest", "--device", "cuda:0").shows(t, exitFailed,
		`alloc/aligned-and-disjoint +FAIL .*INVALID_HANDLE`, `copy/round-trip +ok`,
		`virtual/adjacent-pages +FAIL .*ILLEGAL_ADDRESS`, `Stopped with \d+ of \d+ checks not run`, `FAIL: \d+ passed, 2 failed`)
}

func TestSelftestWithoutAGPU(t *testing.T) {
	if !testenv.InChild(t, "MOCKCUDA_DEVICES=0") {
		return
	}
	mockcuda.Load(t)
	cualloc("", "selftest", "--device", "cuda:0").shows(t, exitFailed, `cualloc: device "cuda:0": .*no such CUDA device`)
	if testing.Short() {
		return // the rest is the whole self-test again
	}
	cualloc("", "selftest").shows(t, exitDone, `No GPU is tested: auto took the simulator, because .*no such CUDA device`, `device +sim:24GiB`)
}

func TestSelftestOnOldCards(t *testing.T) {
	if testing.Short() {
		t.Skip("runs the whole self-test twice more")
	}
	runs := []string{`kernels/agree-with-twins +ok`, `virtual/unmap-old-alias +ok`, `PASS.* 6 skipped in`}
	for name, c := range map[string]struct {
		capability, driver string
		want               []string
	}{
		"oldest that runs kernels": {"50", "11040", runs},
		"too old for kernels": {"37", "11040", []string{`compute +capability 3.7`,
			`kernels/grid-and-arguments +skip +the kernels need compute capability 5.0, and this card has 3.7`,
			`kernels/agree-with-twins +skip +the kernels need`, `virtual/unmap-old-alias +skip +the kernels need`,
			`driver/aliases-agree +skip +the kernels need`, `event/orders-streams +inconclusive .*this card has 3.7`,
			`patterns/pages +inconclusive`, `PASS: \d+ passed, 0 failed`}},
	} {
		t.Run(name, func(t *testing.T) {
			if !testenv.InChild(t, "MOCKCUDA_BYTES=100663296", "MOCKCUDA_COMPUTE_CAPABILITY="+c.capability, "MOCKCUDA_VERSION="+c.driver) {
				return
			}
			mockcuda.Load(t)
			cualloc("", "selftest", "--device", "cuda:0").shows(t, exitDone, c.want...)
		})
	}
}

func TestSelftestWithTwoGPUsAndATrace(t *testing.T) {
	if !testenv.InChild(t, "MOCKCUDA_BYTES=83886080", "MOCKCUDA_DEVICES=2") {
		return
	}
	driver := mockcuda.Load(t)
	const twoStreams = "a 1 16777216 0\na 2 8388608 7\nr 2 0\nf 2\na 3 0 0\nf 3\ns\ne\na 4 2097152 7\n"
	cualloc(twoStreams, "selftest", "--device", "cuda:1", "--trace", "-").shows(t, exitDone,
		`peer/allocation +ok`, `peer/pages +ok`, `peer/stream-is-refused +ok`, `trace/workload +info +24.00 MiB`, `trace/segments +info`, `trace/pages +info`,
		`trace/cuMemAllocAsync +info +24.00 MiB .* fall in free memory[^;]*$`)
	if live := driver.Live(); live != 0 {
		t.Errorf("left %d objects in the driver", live)
	}
}
