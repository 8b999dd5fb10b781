package pinned_test

import (
	"errors"
	"math/rand/v2"
	"testing"

	"github.com/cualloc/cualloc/allocator/pinned"
	"github.com/cualloc/cualloc/cudaext/sim"
)

// hold allocates the sizes, which must all fit, until the test ends.
func (r rig) hold(t *testing.T, sizes ...int64) {
	t.Helper()
	for _, size := range sizes {
		buf, err := r.Alloc(size)
		must(t, err)
		t.Cleanup(func() { must(t, buf.Free()) })
	}
}

func TestBuffersBelowTheLimitFit(t *testing.T) {
	const limit = 33 * mib
	for name, c := range map[string]struct{ freed, least, most int64 }{
		"equal and large":      {0, 6656 * kib, 6656 * kib},
		"equal and middling":   {0, 700 * kib, 700 * kib},
		"equal and small":      {0, 100 * kib, 100 * kib},
		"middling":             {0, 512 * kib, mib},
		"any":                  {0, 1, 4 * mib},
		"after a larger one":   {10 * mib, 6656 * kib, 6656 * kib},
		"after the whole room": {limit, 6656 * kib, 6656 * kib},
	} {
		t.Run(name, func(t *testing.T) {
			r, _ := simRig(t, "pinned_limit:33MiB")
			must(t, r.alloc(c.freed, 1).Free())
			random := rand.New(rand.NewPCG(1, 2))
			for left := int64(limit - limit/100); left > 0; {
				size := min(c.least+random.Int64N(c.most-c.least+1), left)
				r.hold(t, size)
				left -= size
			}
		})
	}
}

func TestSmallBufferPinsNoLargeSegment(t *testing.T) {
	for _, freed := range []int64{20 * mib, 33 * mib} {
		r, _ := simRig(t, "pinned_limit:33MiB")
		must(t, r.alloc(freed, 1).Free())
		r.hold(t, 2*mib, 31*mib)
	}
}

func TestCaptureSplitsWhatItCannotRelease(t *testing.T) {
	r, _ := simRig(t, "pinned_limit:8MiB")
	must(t, r.alloc(8*mib, 1).Free())
	release, err := r.Capturing(func() error { return r.alloc(mib, 2).Free() })
	must(t, errors.Join(err, release()))
}

func TestVaryingSizesAtTheLimitRarelyRelease(t *testing.T) {
	const rounds = 2000
	r, dev := simRig(t, "pinned_limit:8MiB")
	random := rand.New(rand.NewPCG(1, 2))
	var last pinned.Buffer
	for range rounds {
		buf, err := r.Alloc(mib + random.Int64N(mib))
		must(t, errors.Join(err, last.Free()))
		last = buf
	}
	must(t, last.Free())
	if n := dev.Count(sim.CallHostFree); n > rounds/20 {
		t.Errorf("%d segments were released for %d buffers", n, rounds)
	}
}
