package allocator_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/cudaext/sim"
)

// story is a program on a device that ends in a request that is too much.
type story struct {
	capacity int64
	conf     string
	device   []sim.Option
	before   func(r rig)
	request  int64

	cause allocator.Cause
	fix   string
	says  []string
	omits []string
}

func (s story) play(t *testing.T, moreConf string) error {
	t.Helper()
	dev := sim.New(s.capacity, s.device...)
	r := newRigOn(t, dev, dev, allocator.WithConf(s.conf), allocator.WithConf(moreConf))
	if s.before != nil {
		s.before(r)
	}
	_, err := r.Alloc(s.request, legacy)
	return err
}

func (s story) fail(t *testing.T) *allocator.OOMError {
	t.Helper()
	err := s.play(t, "")
	e, ok := errors.AsType[*allocator.OOMError](err)
	if !ok {
		t.Fatalf("got %v, want out of memory", err)
	}
	wantErr(t, err, cudaext.ErrOutOfMemory)
	return e
}

func (r rig) labelled(label string, size int64, s allocator.Stream) allocator.Buffer {
	buf := r.alloc(size, s)
	must(r.t, buf.SetLabel(label))
	return buf
}

func holding(size int64) func(rig) { return func(r rig) { r.labelled("weights", size, legacy) } }

// pinning leaves a small result in a large idle segment.
func pinning(segment, pin int64) func(rig) {
	return func(r rig) {
		r.free(r.alloc(segment, legacy))
		r.labelled("result", pin, legacy)
	}
}

// fillThenFree pins a segment that was nearly full when it was split, which no guard can foresee.
func fillThenFree(r rig) {
	r.free(r.alloc(10*gib, legacy))
	scratch := r.alloc(10*gib-100*mib, legacy)
	r.labelled("result", 100*mib, legacy)
	r.free(scratch)
}

// crumbs fills so many bytes, but for the ends of two small segments.
func crumbs(bytes int64) func(rig) {
	return func(r rig) {
		r.alloc(bytes-4*mib, legacy)
		for range 12 {
			r.alloc(300<<10, legacy)
		}
	}
}

func trainer(bytes int64) sim.Option {
	return sim.OtherProcesses(cudaext.Process{PID: 4242, Name: "python3", Bytes: bytes})
}

const (
	oversized, limit, external = allocator.CauseOversized, allocator.CauseLimit, allocator.CauseExternal
	fragmentation, exhausted   = allocator.CauseFragmentation, allocator.CauseExhausted

	slack = "segment_slack:0.03"
)

var stories = map[string]story{
	"oversized": {capacity: 24 * gib, before: holding(gib), request: 30 * gib, cause: oversized, says: []string{"Check the shape"}},

	"limit": {capacity: 24 * gib, conf: "memory_limit:8GiB", before: holding(7 * gib), request: 2 * gib,
		cause: limit, fix: "memory_limit:11540MiB", says: []string{"limit of 8.00 GiB", "set in the program's code"}},
	"fraction": {capacity: 24 * gib, conf: "per_process_memory_fraction:0.25," + paged, before: holding(5 * gib), request: 2 * gib,
		cause: limit, fix: "per_process_memory_fraction:0.37", omits: []string{"expandable"}},
	"headroom": {capacity: 24 * gib, conf: "headroom:16GiB", before: holding(7 * gib), request: 2 * gib,
		cause: limit, fix: "headroom:13036MiB", says: []string{"headroom of 16.00 GiB"}},
	"all limits, to the last byte": {capacity: 8 * gib, conf: "headroom:1GiB,memory_limit:7GiB,per_process_memory_fraction:0.9", request: 8 * gib,
		cause: limit, fix: "per_process_memory_fraction:1,memory_limit:8GiB,headroom:off"},
	"limit and pieces": {capacity: 8 * gib, conf: pytorch + ",memory_limit:6GiB", before: pinning(5*gib, 2*gib), request: 5 * gib,
		cause: limit, fix: paged + ",memory_limit:8GiB"},
	"limit and pieces without pages": {capacity: 8 * gib, conf: pytorch + ",memory_limit:6GiB", device: []sim.Option{sim.NoVirtualMemory()},
		before: pinning(5*gib, 2*gib), request: 5 * gib, cause: limit, fix: slack + ",memory_limit:8GiB"},
	"limit and pieces that no setting joins": {capacity: 8 * gib, conf: pytorch + ",memory_limit:6GiB", device: []sim.Option{sim.NoVirtualMemory()},
		before: pinning(5*gib, 2*gib), request: 6 * gib, cause: limit, says: []string{"Lifting the limit is not enough"}},

	"external": {capacity: 24 * gib, device: []sim.Option{sim.Outside(400 * mib), trainer(20 * gib)}, before: holding(3 * gib), request: gib,
		cause: external, says: []string{"process 4242 (python3) holds 20.00 GiB", "Another process holds"}, omits: []string{"library"}},
	"another library": {capacity: 24 * gib, device: []sim.Option{sim.Outside(20 * gib), trainer(300 * mib)}, request: 5 * gib,
		cause: external, says: []string{"Another library"}, omits: []string{"Another process"}},
	"a process and a library": {capacity: 24 * gib, device: []sim.Option{sim.Outside(10 * gib), trainer(10 * gib)}, request: 5 * gib,
		cause: external, says: []string{"Another library", "Another process"}},
	"a process beside our context": {capacity: 2 * gib, device: []sim.Option{sim.Outside(450 * mib), trainer(400 * mib)}, request: 1500 * mib,
		cause: external, says: []string{"Another process"}, omits: []string{"library"}},
	"only our context": {capacity: 2 * gib, device: []sim.Option{sim.Outside(550 * mib), sim.OtherProcesses()}, request: 1800 * mib,
		cause: external, says: []string{"CUDA context"}, omits: []string{"library", "Another process"}},
	"no NVML": {capacity: 24 * gib, device: []sim.Option{sim.Outside(6 * gib)}, request: 20 * gib,
		cause: external, says: []string{"cannot tell", "nvidia-smi"}},
	"others and a limit": {capacity: 24 * gib, conf: "memory_limit:4GiB", device: []sim.Option{sim.Outside(20 * gib)}, request: 5 * gib,
		cause: external, says: []string{"must be lifted too"}},
	"others and pieces": {capacity: 24 * gib, conf: pytorch, device: []sim.Option{sim.Outside(18 * gib)}, before: pinning(5*gib, 500*mib), request: 5 * gib,
		cause: external, fix: paged},
	"a hostile name": {capacity: gib, device: []sim.Option{sim.OtherProcesses(cudaext.Process{PID: 1, Name: "a\x1b[2J\nb", Bytes: gib})}, request: 1,
		cause: external, omits: []string{"\x1b", "\nb"}},

	"fragmentation": {capacity: 16 * gib, before: fillThenFree, request: 10 * gib,
		cause: fragmentation, fix: paged, says: []string{"Policy:    changed to pages", "from before the change", "CUALLOC_CONF", "WithConf"}, omits: []string{"removing"}},
	"under PyTorch's rules": {capacity: 16 * gib, conf: pytorch, before: pinning(10*gib, 500*mib), request: 10 * gib,
		cause: fragmentation, fix: paged, omits: []string{"Policy:"},
		says: []string{"the largest piece is 9.51 GiB", `500.00 MiB in 1 buffer: "result"`, "removing expandable_segments"}},
	"pages that the default mapped": {capacity: 256 * mib, request: 24 * mib, cause: fragmentation,
		says: []string{"Policy:", "shares its pages"}, omits: []string{"expandable"},
		before: func(r rig) {
			r.alloc(192*mib, legacy)
			r.free(r.alloc(60*mib, legacy))
			r.free(r.alloc(64*mib, legacy)) // which the device refuses at first
			var bufs []allocator.Buffer
			for range 32 {
				r.alloc(mib, legacy)
				bufs = append(bufs, r.alloc(mib, legacy))
			}
			r.free(bufs...)
		}},
	"no pages": {capacity: 16 * gib, conf: pytorch, device: []sim.Option{sim.NoVirtualMemory()}, before: pinning(10*gib, 500*mib), request: 10 * gib,
		cause: fragmentation, fix: slack, omits: []string{"expandable"}},
	"no pages, and too little idle for slack": {capacity: 16 * gib, conf: pytorch, device: []sim.Option{sim.NoVirtualMemory()}, before: pinning(10*gib, 500*mib), request: 15400 * mib,
		cause: fragmentation, fix: "max_split_size_mb:8192", omits: []string{"expandable"}},
	"a pool of segments": {capacity: 16 * gib, conf: pytorch, request: 10 * gib, cause: fragmentation, fix: slack,
		before: func(r rig) {
			p := r.pool(allocator.Segments)
			r.free(allocIn(r.t, p, 10*gib, legacy))
			allocIn(r.t, p, 500*mib, legacy)
		}},
	"pages asked for in vain": {capacity: 16 * gib, conf: paged + ",segment_slack:off", device: []sim.Option{sim.NoVirtualMemory()}, before: pinning(10*gib, 500*mib), request: 10 * gib,
		cause: fragmentation, fix: slack, omits: []string{"expandable"}},
	"another stream": {capacity: gib, conf: pytorch, request: 800 * mib, cause: fragmentation, fix: paged, says: []string{"belongs to another stream"},
		before: func(r rig) {
			s := r.stream()
			r.free(r.alloc(900*mib, s))
			r.alloc(20*mib, s)
		}},
	"not split": {capacity: gib, conf: pytorch, request: 200 * mib, cause: fragmentation, fix: "max_split_size_mb:off", says: []string{"max_split_size_mb forbids"},
		before: func(r rig) {
			pinning(gib, 20*mib)(r)
			if r.setting("max_split_size_mb").Source == "default" {
				must(r.t, r.Configure("max_split_size_mb:100"))
			}
		}},
	"under pages": {capacity: 64 * mib, conf: paged, request: 8 * mib, cause: fragmentation, says: []string{"shares its pages"}, omits: []string{"expandable"},
		before: func(r rig) {
			var bufs []allocator.Buffer
			for range 32 {
				r.alloc(mib, legacy)
				bufs = append(bufs, r.alloc(mib, legacy))
			}
			r.free(bufs...)
		}},
	"too close to tell": {capacity: 100 * mib, conf: pytorch, before: pinning(60*mib, 50*mib), request: 48 * mib,
		cause: fragmentation, says: []string{"2.00 MiB to spare"}, omits: []string{"expandable"}},
	"no addresses": {capacity: 8 * gib, conf: paged, device: []sim.Option{sim.AddressSpace(gib)}, request: 2 * gib,
		cause: fragmentation, fix: "expandable_segments:False", says: []string{"addresses"}},
	"refused with room": {capacity: gib, conf: pytorch, request: 100 * mib, cause: fragmentation, says: []string{"Try again"},
		before: func(r rig) {
			for range 2 {
				r.dev.FailNext(sim.CallAlloc, cudaext.ErrOutOfMemory)
			}
		}},

	"exhausted": {capacity: 24 * gib, device: []sim.Option{sim.Outside(400 * mib)}, request: 2 * gib, cause: exhausted,
		says: []string{"No setting will help: free 1.39 GiB"},
		before: func(r rig) {
			r.labelled("weights", 7*gib, legacy)
			for range 8 {
				r.labelled("activations", 2*gib, legacy)
			}
		}},
	"crumbs": {capacity: 24 * gib, before: crumbs(24 * gib), request: 300 << 10, cause: exhausted,
		says: []string{"leave only 496.00 KiB idle"}, omits: []string{"expandable"}},
	"crumbs within a limit": {capacity: 24 * gib, conf: "memory_limit:8GiB", before: crumbs(8 * gib), request: 300 << 10,
		cause: limit, fix: "memory_limit:10264MiB"},
	"under a quarter outside": {capacity: 24*gib + 3, device: []sim.Option{trainer(6 * gib)}, request: 20 * gib,
		cause: exhausted, says: []string{"python3", "have another process free 2.00 GiB"}},
	"too much even alone": {capacity: 24 * gib, device: []sim.Option{sim.Outside(10 * gib)}, before: holding(10 * gib), request: 20 * gib,
		cause: exhausted, says: []string{"neither will freeing"}},
	"no addresses and no memory": {capacity: 8 * gib, conf: paged, device: []sim.Option{sim.AddressSpace(gib), sim.Outside(gib)}, request: 8 * gib,
		cause: exhausted, says: []string{"no live buffers"}, omits: []string{"addresses"}},
	"divisions": {capacity: 8 * gib, conf: "roundup_power2_divisions:2," + paged, before: holding(4100 * mib), request: 3 * gib,
		cause: exhausted, fix: "roundup_power2_divisions:off", says: []string{"Rounding takes 2.00 GiB"}},
	"unsplit blocks": {capacity: 8 * gib, conf: pytorch + ",max_split_size_mb:100,max_non_split_rounding_mb:4096", before: pinning(6*gib, 3*gib), request: 4 * gib,
		cause: exhausted, fix: paged, says: []string{"Rounding takes 3.00 GiB"}},
	"rounding that only just explains it": {capacity: 200 * mib, conf: "roundup_power2_divisions:2", before: holding(180 * mib), request: 16 * mib,
		cause: exhausted, says: []string{"Rounding takes 12.00 MiB"}, omits: []string{"No setting will help"}},
}

func (r rig) setting(key string) allocator.Setting {
	for _, s := range r.Settings() {
		if s.Key == key {
			return s
		}
	}
	r.t.Fatalf("there is no setting %s", key)
	return allocator.Setting{}
}

func wantText(t *testing.T, e error, says, omits []string) {
	t.Helper()
	for _, text := range says {
		if !strings.Contains(e.Error(), text) {
			t.Errorf("want %q in:\n%v", text, e)
		}
	}
	for _, text := range omits {
		if strings.Contains(e.Error(), text) {
			t.Errorf("want no %q in:\n%v", text, e)
		}
	}
}

func TestErrorsNameTheCauseAndAdviceThatWorks(t *testing.T) {
	for name, s := range stories {
		t.Run(name, func(t *testing.T) {
			e := s.fail(t)
			t.Log(e)
			equal(t, "cause", e.Cause, s.cause)
			equal(t, "fix", e.Fix, s.fix)
			wantText(t, e, append([]string{e.Fix}, s.says...), s.omits)
			if e.Fix != "" {
				must(t, s.play(t, e.Fix))
			}
		})
	}
}

func TestAdviceInAPoolNamesThePolicyThatWorks(t *testing.T) {
	convert := func(policy allocator.Policy, inPool bool) error {
		r := newRig(t, 16*gib, "", sim.BookkeepingOnly())
		p := r.pool(policy)
		r.free(allocIn(t, p, 10*gib, legacy))
		scratch := allocIn(t, p, 10*gib-100*mib, legacy)
		allocIn(t, p, 100*mib, legacy)
		r.free(scratch)
		alloc := r.Alloc
		if inPool {
			alloc = p.Alloc
		}
		_, err := alloc(11*gib, legacy)
		return err
	}
	for _, inPool := range []bool{true, false} {
		e := oomOf(t, convert(allocator.Segments, inPool))
		equal(t, "fix", e.Fix, "")
		wantText(t, e, []string{"allocator.Pages"}, []string{"expandable"})
		must(t, convert(allocator.Pages, inPool))
	}
}

func TestErrorShowsTheChangeToPages(t *testing.T) {
	for conf, want := range map[string]bool{"": true, pytorch: false, paged: false} {
		s := stories["pages that the default mapped"]
		s.conf, s.request = conf, 100*mib
		equal(t, "changed to pages with "+conf, s.fail(t).ChangedToPages, want)
	}
}

func TestErrorHasEveryFigure(t *testing.T) {
	t.Setenv("CUALLOC_CONF", pytorch+",memory_limit:700MiB,headroom:10MiB")
	dev := sim.New(gib, sim.Outside(24*mib))
	a, err := allocator.New(dev)
	must(t, err)
	r := rig{a, t, dev}
	pinning(600*mib, 100*mib)(r)
	e := r.oom(650*mib-1, legacy)
	equal(t, "figures",
		[...]int64{e.Requested, e.Rounded, e.Total, e.Free, e.Outside, e.Reserved, e.Allocated, e.Pending, e.Idle, e.LargestIdle, e.Limit, e.Headroom},
		[...]int64{650*mib - 1, 650 * mib, gib, 400 * mib, 24 * mib, 600 * mib, 100 * mib, 0, 500 * mib, 500 * mib, 700 * mib, 10 * mib})
	result := allocator.Holder{Label: "result", Buffers: 1, Bytes: 100 * mib}
	equal(t, "holder and pin", [2]allocator.Holder(append(e.Holders, e.Pins...)), [2]allocator.Holder{result, result})
	wantText(t, e, []string{"memory_limit is 700MiB, set in CUALLOC_CONF", "headroom is 10MiB, set in CUALLOC_CONF"}, nil)
}

func TestErrorWhenTheDriverWillNotSayWhatIsFree(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		r := newRig(t, 100*mib, conf, sim.Outside(20*mib))
		r.alloc(48*mib, legacy)
		r.dev.Intercept(func(c sim.Call) error {
			if c == sim.CallMemInfo {
				return cudaext.ErrInvalidValue
			}
			return nil
		})
		for _, c := range []struct {
			conf  string
			cause allocator.Cause
		}{{"", exhausted}, {"memory_limit:60MiB", limit}} {
			must(t, r.Configure(c.conf))
			e := r.oom(40*mib, legacy)
			equal(t, "cause", e.Cause, c.cause)
			equal(t, "fix", e.Fix, "")
			wantText(t, e, []string{"a guess"}, []string{"held by others", "No setting will help"})
		}

		// Headroom cannot be kept without the figure, so that is an error of its own.
		must(t, r.Configure("memory_limit:off,headroom:2MiB"))
		_, err := r.Alloc(20*mib, legacy)
		wantErr(t, err, cudaext.ErrInvalidValue)
		equal(t, "is out of memory", errors.Is(err, cudaext.ErrOutOfMemory), false)
	})
}
