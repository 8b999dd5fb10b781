package main

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/internal/units"
)

// recordedOn4GiB begins a trace of format 2.
const recordedOn4GiB = "# cualloc trace, format 2\ndevice 4294967296\n"

func (o outcome) says(t *testing.T, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(o.stdout, part) {
			t.Errorf("no %q in:\n%.2000s%s", part, o.stdout, o.stderr)
		}
	}
}

func TestTheWarningOfOverflowIsOneSentence(t *testing.T) {
	for _, command := range [][]string{{"replay"}, {"report", "-o", "-"}} {
		o := cualloc("a 1 3221225472 0\na 2 2147483648 0\n", append(command, "--capacity", "4GiB", "--conf", "host_overflow:2GiB", "-")...)
		if !strings.HasPrefix(o.stderr, "cualloc: warning: the device is full") || strings.Contains(o.stderr, `\n`) || strings.Count(o.stderr, "\n") != 1 {
			t.Errorf("%s: %s", command[0], o.stderr)
		}
	}
}

func TestAPackingSaysThatItStillOverflows(t *testing.T) {
	const pinned = "a 1 3221225472 0\nf 1\na 2 524288000 0\na 3 3221225472 0\na 4 1073741824 0\n"
	cualloc(pinned, "replay", "--capacity", "4GiB", "--conf", pytorchRules+",host_overflow:1GiB", "-").
		says(t, "500.00 MiB more than", "Set expandable_segments:auto", "still needs its host_overflow: up to 1.00 GiB")
}

func TestAFailureOfTheReplayAloneIsCalledSo(t *testing.T) {
	const pinned = recordedOn4GiB + "a 1 3221225472 0\nf 1\na 2 524288000 0\na 3 3221225472 0 "
	page := filepath.Join(t.TempDir(), "page.html")
	for flag, caveat := range map[string]string{"": "in this replay, but not in the run", "wait": "in this replay, where the program would have waited"} {
		cualloc(pinned+flag+"\nstop\n", "replay", "-").says(t, "Advice:    This is a failure "+caveat)
		cualloc(pinned+flag+"\nstop\n", "report", "-o", page, "-").says(t, "Out of memory (fragmentation) "+caveat)
	}
	cualloc(pinned+"failed\nf 3\nstop\n", "report", "-o", page, "-").says(t, "Out of memory (fragmentation)\n")
}

func TestTheLeastCardLeavesOutWhatOthersTookInTheRun(t *testing.T) {
	const crowded = recordedOn4GiB + "a 1 524288000 0\noutside 3145728000\na 2 1048576000 0 failed\nf 2\nstop\n"
	cualloc(crowded, "replay", "--min-capacity", "-").says(t, "(--capacity 1500MiB)")
	cualloc(crowded, "tune", "-").says(t, "(--capacity 1500MiB)", "what others held of the device rose")
}

func TestReplayTellsOfAQuotasRefusal(t *testing.T) {
	const refused = recordedOn4GiB + "scope 1 0 \"alice\"\nlimit 1 1048576\nask 2097152 0 1 quota\nstop\n"
	cualloc(refused, "replay", "-").says(t, "refused 1 request")
}

func TestWhatAGraphKeepsIsNoFragmentation(t *testing.T) {
	dir, device := t.TempDir(), sim.New(4*units.GiB)
	file := filepath.Join(dir, "oom.pickle")
	a, err := allocator.New(device, allocator.WithConf("history:100"))
	if err != nil {
		t.Fatal(err)
	}
	pool, noPool := a.NewPool("graph", allocator.Segments)
	stream, noStream := a.NewStream()
	err = pool.Capturing(func() error {
		scratch, err := a.Alloc(3*units.GiB, stream)
		return errors.Join(err, scratch.Free())
	}, stream)
	_, full := a.Alloc(2*units.GiB, stream)
	if err := errors.Join(noPool, noStream, err, a.Snapshot().WriteFile(file), pool.Close(), a.Close()); err != nil || full == nil {
		t.Fatal(err, full)
	}
	cualloc("", "report", "-o", filepath.Join(dir, "page.html"), file).says(t, "Out of memory, with 3.00 GiB idle in the pools of graphs")
	cualloc(full.Error(), "explain").says(t, "Graphs keep 3.00 GiB")
}

func TestExplainOffersTheRoomBeyondALimit(t *testing.T) {
	const message = "CUDA out of memory. Tried to allocate 2.00 MiB (GPU 0; 24.00 GiB total capacity; 2.26 GiB already allocated; " +
		"19.10 GiB free; 2.40 GiB allowed; 2.40 GiB reserved in total by PyTorch)"
	cualloc(message, "explain").says(t, "19.10 GiB free, which only the limit forbids", "set_per_process_memory_fraction")
}
