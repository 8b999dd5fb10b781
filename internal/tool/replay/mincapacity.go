package replay

import "github.com/cualloc/cualloc/internal/format/trace"

// MinCapacity returns a capacity at which t completes and 2 MiB below which it
// does not, or 0 if t fails at cfg.Capacity.
func MinCapacity(t *trace.Trace, cfg Config) (int64, error) {
	err := cfg.Check()
	cfg.Logger = nil // every try would repeat the same warnings
	completes := func(capacity int64) bool {
		if err != nil || capacity == 0 || capacity-cfg.Outside < t.PeakLive {
			return false
		}
		var r *Result
		cfg.Capacity = capacity
		r, err = Run(t, cfg, nil)
		return err == nil && r.OOM == nil
	}
	top := cfg.Capacity / granule * granule
	if !completes(top) {
		return 0, err
	}
	least := Bisect(top, completes)
	if err != nil {
		return 0, err
	}
	return least, nil
}

// Bisect returns a capacity, at most top, that completes while 2 MiB less does not.
// top must complete. More memory can make a trace fail, so the answer depends on the search: this
// is the peer's, in units of 2 MiB with midpoints rounded down.
func Bisect(top int64, completes func(capacity int64) bool) int64 {
	fails, works := int64(0), top/granule
	for works-fails > 1 {
		middle := (fails + works) / 2
		if completes(middle * granule) {
			works = middle
		} else {
			fails = middle
		}
	}
	return works * granule
}
