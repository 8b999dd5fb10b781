package allocator_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/stats"
)

// Check and Stats merge the parked blocks, so these tests call them seldom.

func TestWhichSettingsPark(t *testing.T) {
	for conf, parks := range map[string]bool{
		"": true, paged: true, pytorch: false, "max_split_size_mb:64": false, "segment_slack:0.03": false, "history:10": false,
	} {
		r := newRig(t, gib, conf)
		first, second := r.alloc(4096, legacy), r.alloc(4096, legacy)
		r.free(first, second)
		equal(t, conf+": the block freed last comes first", r.alloc(4096, legacy).Ptr() == second.Ptr(), parks)
	}
}

func TestNoCallerSeesAParkedBlock(t *testing.T) {
	looks := map[string]func(rig) any{
		"counters": func(r rig) any {
			s := r.Stats()
			return [2]int64{s.InactiveSplit.All.Current, s.InactiveSplitBytes.All.Current}
		},
		"a larger request": func(r rig) any {
			r.alloc(mib, legacy)
			r.alloc(mib, legacy)
			return r.Stats().Misses
		},
		"a release": func(r rig) any {
			must(r.t, r.EmptyCache())
			return r.Reserved()
		},
		"a snapshot": func(r rig) any { return len(r.Snapshot().Segments[0].Blocks) },
		"a failure":  func(r rig) any { return r.oom(2*gib, legacy).Cause },
		"an heir": func(r rig) any {
			s := r.stream()
			r.free(r.alloc(512, s), r.alloc(512, s))
			must(r.t, s.Retire())
			r.dev.Finish()
			s = r.stream()
			r.alloc(mib, s)
			r.alloc(mib, s)
			return r.Stats().Misses
		},
	}
	for name, look := range looks {
		for _, conf := range []string{"expandable_segments:auto", paged} {
			after := func(conf string) any {
				r := newRig(t, gib, conf)
				var all []allocator.Buffer
				for i := range int64(30) {
					all = append(all, r.alloc(512<<(i%10), legacy))
				}
				r.free(all...)
				return look(r)
			}
			equal(t, name+" with "+conf, after(conf), after(conf+",history:1"))
		}
	}
}

// parkingProgram makes random calls with few sizes, and checks that no buffer loses its bytes.
type parkingProgram struct {
	rig
	random  *rand.Rand
	streams []allocator.Stream
	sources []func(int64, allocator.Stream) (allocator.Buffer, error)
	live    []liveBuffer
}

type liveBuffer struct {
	allocator.Buffer
	stream allocator.Stream
	mark   byte
}

func (p *parkingProgram) allocate(size int64) {
	b := liveBuffer{stream: p.streams[p.random.IntN(len(p.streams))], mark: byte(p.random.Uint32())}
	var err error
	b.Buffer, err = p.sources[p.random.IntN(len(p.sources))](size, b.stream)
	must(p.t, err)
	must(p.t, p.dev.Fill(b.Ptr(), b.mark, probe, b.stream.Handle()))
	p.live = append(p.live, b)
}

func (p *parkingProgram) release(i int) {
	b := p.live[i]
	p.live = slices.Delete(p.live, i, i+1)
	must(p.t, wantBytes(p.dev, "a buffer", b.Ptr(), b.mark, b.stream.Handle()))
	switch other := p.streams[p.random.IntN(len(p.streams))]; p.random.IntN(4) {
	case 0:
		must(p.t, p.FreePtr(b.Ptr()))
	case 1:
		must(p.t, b.RecordStream(other))
		p.free(p.busy(b.Buffer, other))
	default:
		p.free(b.Buffer)
	}
	equal(p.t, "live after its free", b.Live(), false)
}

func (p *parkingProgram) replaceStream(i int) {
	for j := len(p.live) - 1; j >= 0; j-- {
		if p.live[j].stream == p.streams[i] {
			p.release(j)
		}
	}
	must(p.t, p.streams[i].Retire())
	p.streams[i] = p.stream()
}

func runParkingProgram(t *testing.T, conf string, seed uint64) stats.Stats {
	const calls = 3000
	r := newRig(t, gib, conf)
	pool, scope := r.pool(allocator.Segments), r.Scope("scope")
	p := &parkingProgram{rig: r, random: rand.New(rand.NewPCG(seed, 0)), streams: []allocator.Stream{legacy, r.stream(), r.stream()}}
	wait := func(size int64, s allocator.Stream) (allocator.Buffer, error) {
		bufs, err := r.AllocWait(t.Context(), s, size)
		must(t, err)
		return bufs[0], nil
	}
	p.sources = append(p.sources, r.Alloc, r.Alloc, pool.Alloc, scope.Alloc, wait)
	sizes := []int64{probe, 500, 512, 513, 4096, 40_000, 65_536, 200_000, mib, 3 * mib}
	for call := range calls {
		switch n := p.random.IntN(1000); {
		case call == calls/2 && !strings.HasPrefix(conf, paged):
			r.changeToPages(gib)
		case n < 3:
			p.replaceStream(1 + n%2)
		case n < 5:
			r.check()
		case n < 20:
			r.dev.Finish()
		case p.random.IntN(120) < len(p.live):
			p.release(p.random.IntN(len(p.live)))
		default:
			p.allocate(max(sizes[p.random.IntN(len(sizes))], probe))
		}
	}
	for len(p.live) > 0 {
		p.release(0)
	}
	must(t, errors.Join(scope.Close(), pool.Close(), r.EmptyCache()))
	equal(t, "reserved at the end", r.Reserved(), 0)
	return r.Stats()
}

func TestParkingKeepsDataAndCounters(t *testing.T) {
	for seed := range uint64(3) {
		for _, conf := range []string{"expandable_segments:auto", paged} {
			t.Run(fmt.Sprint(conf, seed), func(t *testing.T) {
				parked, merged := runParkingProgram(t, conf, seed), runParkingProgram(t, conf+",history:1", seed)
				equal(t, "buffers", parked.Allocations, merged.Allocations)
				equal(t, "bytes of small buffers", parked.AllocatedBytes.Small.Added, merged.AllocatedBytes.Small.Added)
			})
		}
	}
}
