package selftest

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cualloc/cualloc/cudaext"
)

const (
	probeLength = 50 * time.Millisecond
	// A kernel under tooShort could not be told from a slow call.
	tooShort   = 2 * time.Millisecond
	probeTries = 3
)

// longKernel is one launch that keeps a stream busy. It touches no memory.
type longKernel struct {
	*trial
	stream cudaext.Stream
	takes  time.Duration
	seen   []sighting
}

// sighting is one call made after a launch.
type sighting struct {
	took     time.Duration
	overtook bool // the kernel was still running when the call returned
}

func (t *trial) longKernel() *longKernel {
	if t.standIn != "" {
		t.skip("%s has no clock: work runs only when it is waited for", t.standIn)
	}
	t.stallLength = probeLength
	k := &longKernel{trial: t, stream: t.stream()}
	if stall := t.stall(); t.ok() && stall.Unsupported() != nil {
		t.skip("%v", stall.Unsupported())
	}
	start := time.Now()
	k.holdUp(k.stream)
	k.do(k.long.Wait)
	if k.takes = time.Since(start); k.takes < tooShort {
		t.skip("a kernel of %s took only %s", formatTime(probeLength), formatTime(k.takes))
	}
	return k
}

// during makes the call while the kernel runs. It does so even after an error, since
// the call may be what gives a resource back.
func (k *longKernel) during(call func() error) {
	k.holdUp(k.stream)
	start := time.Now()
	err := call()
	took := time.Since(start)
	k.err = errors.Join(k.err, err)
	k.seen = append(k.seen, sighting{took, get(k.trial, k.long.Running)})
	k.do(k.long.Wait)
}

func (k *longKernel) report(name string) {
	if k.ok() {
		k.note(name, nil, "%s", verdict(k.seen, k.takes))
	}
}

// verdict says whether a call waits for a kernel: "no" if the kernel was still running, "yes" if
// it had finished and the call took half its time or more, "sometimes" if both were seen, and
// "unclear" if it had finished but the call was short.
func verdict(seen []sighting, kernel time.Duration) string {
	var times []time.Duration
	var overtook, waited int
	for _, s := range seen {
		times = append(times, s.took)
		if s.overtook {
			overtook++
		} else if s.took >= kernel/2 {
			waited++
		}
	}
	answer := "unclear"
	switch {
	case overtook > 0 && waited > 0:
		answer = "sometimes"
	case overtook > 0:
		answer = "no"
	case waited > 0:
		answer = "yes"
	}
	return fmt.Sprintf("%s: took %s to %s beside a kernel of %s", answer,
		formatTime(slices.Min(times)), formatTime(slices.Max(times)), formatTime(kernel))
}

func freeBlocks(t *trial) {
	k := t.longKernel()
	free, raw := rawFree(t.dev)
	if !raw {
		t.skip("the device hides cuMemFree behind a wait")
	}
	for range probeTries {
		if p := get(t, func() (cudaext.Ptr, error) { return t.dev.Alloc(timedSize) }); t.ok() {
			k.during(func() error { return free(p) })
		}
	}
	k.report("blocks/cuMemFree")
}

func unmapBlocks(t *trial) {
	p, k := t.page(1), t.longKernel()
	for range probeTries {
		if t.do(func() error { return p.vm.Map(p.base, p.size, p.handle) }); t.ok() {
			t.do(func() error { return p.vm.SetAccess(p.base, p.size) })
			k.during(func() error { return p.vm.Unmap(p.base, p.size) })
		}
	}
	k.report("blocks/cuMemUnmap")
}

func setAccessBlocks(t *trial) {
	p, k := t.page(1), t.longKernel()
	for range probeTries {
		if t.do(func() error { return p.vm.Map(p.base, p.size, p.handle) }); t.ok() {
			k.during(func() error { return p.vm.SetAccess(p.base, p.size) })
			t.err = errors.Join(t.err, p.vm.Unmap(p.base, p.size))
		}
	}
	k.report("blocks/cuMemSetAccess")
}
