package allocator

import (
	"runtime"
	"runtime/metrics"
	"time"
)

// finalizerTimeout ends the wait for a finalizer that is blocked, as on a lock that the caller holds.
const finalizerTimeout = time.Second

// RunFinalizers is a pressure callback for a framework that frees its memory from finalizers or
// cleanups of its own:
//
//	a.OnPressure(allocator.RunFinalizers)
//
// The Go collector cannot see that the device is full. So this runs it, and waits until the
// finalizers and cleanups that it found have run, or for a second at most. A [Collected] buffer
// needs no such callback.
func RunFinalizers(int64) {
	runtime.GC()
	due := readFinalizers("queued")
	deadline := time.Now().Add(finalizerTimeout)
	for pause := 10 * time.Microsecond; time.Now().Before(deadline); pause = min(2*pause, time.Millisecond) {
		if done := readFinalizers("executed"); done[0] >= due[0] && done[1] >= due[1] {
			return
		}
		time.Sleep(pause)
	}
}

// readFinalizers returns how many finalizers, and how many cleanups, have ever reached a state.
func readFinalizers(state string) (counts [2]uint64) {
	samples := []metrics.Sample{{Name: "/gc/finalizers/" + state + ":finalizers"}, {Name: "/gc/cleanups/" + state + ":cleanups"}}
	metrics.Read(samples)
	for i, s := range samples {
		if s.Value.Kind() == metrics.KindUint64 {
			counts[i] = s.Value.Uint64()
		}
	}
	return counts
}
