package allocator_test

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
)

// The actions of a randomProgram.

var randomActions []func(*randomProgram)

func init() {
	type p = randomProgram
	randomActions = slices.Concat(
		slices.Repeat([]func(*p){(*p).alloc, (*p).free, (*p).alloc, (*p).free, (*p).recordStream, (*p).resize}, 4),
		[]func(*p){
			(*p).tryAlloc, (*p).allocWait, (*p).changeGrowables, (*p).changeStreams, (*p).useForeignStream, (*p).waitForWork,
			(*p).changePools, (*p).changeScopes, (*p).setLimit, (*p).escape, (*p).sleepOrWake, (*p).rarely,
		},
	)
}

// anyOf returns an element, or false if there is none.
func anyOf[T any](p *randomProgram, list []T) (chosen T, ok bool) {
	if len(list) == 0 {
		return chosen, false
	}
	return list[p.random.IntN(len(list))], true
}

// takeAny is anyOf that also removes it.
func takeAny[T comparable](p *randomProgram, list *[]T) (T, bool) {
	chosen, ok := anyOf(p, *list)
	*list = slices.DeleteFunc(*list, func(each T) bool { return each == chosen })
	return chosen, ok
}

type randomSource interface {
	Alloc(int64, allocator.Stream) (allocator.Buffer, error)
	TryAlloc(int64, allocator.Stream) (allocator.Buffer, bool, error)
	AllocWait(context.Context, allocator.Stream, ...int64) ([]allocator.Buffer, error)
	NewGrowable(int64, allocator.Stream) (*allocator.Growable, error)
	Scope(string) *allocator.Scope
}

func (p *randomProgram) source() randomSource {
	if pool, ok := anyOf(p, p.pools); ok && p.random.IntN(4) == 0 {
		return pool
	}
	if scope, ok := anyOf(p, p.scopes); ok && p.random.IntN(3) == 0 {
		return scope
	}
	return p.Allocator
}

func (p *randomProgram) stream() allocator.Stream {
	s, _ := anyOf(p, slices.Concat(p.streams, p.adopted))
	return s
}

// size is often a round one, so that blocks tie and their addresses decide.
func (p *randomProgram) size() int64 {
	if p.random.IntN(2) == 0 {
		return []int64{mib, 4 * mib, 12 * mib, 32 * mib}[p.random.IntN(4)]
	}
	return 1 + p.random.Int64N([]int64{4096, mib, 12 * mib, 90 * mib}[p.random.IntN(4)])
}

func (p *randomProgram) keep(b allocator.Buffer, err error) {
	if p.try(err) && b.Len() > 0 {
		p.buffers = append(p.buffers, b)
	}
}

func (p *randomProgram) alloc() { p.keep(p.source().Alloc(p.size(), p.stream())) }

func (p *randomProgram) tryAlloc() {
	b, _, err := p.source().TryAlloc(p.size(), p.stream())
	p.keep(b, err)
}

func (p *randomProgram) briefly() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), 50*time.Millisecond)
	p.t.Cleanup(cancel)
	return ctx
}

func (p *randomProgram) allocWait() {
	sizes := []int64{p.size(), p.size(), p.size(), 0, 150 * mib}[:1+p.random.IntN(5)]
	buffers, err := p.source().AllocWait(p.briefly(), p.stream(), sizes...)
	p.try(err)
	for _, b := range buffers {
		p.keep(b, nil)
	}
}

func (p *randomProgram) free() {
	if b, ok := takeAny(p, &p.buffers); ok {
		p.try(b.Free())
	}
}

func (p *randomProgram) anyBuffer() allocator.Buffer {
	if g, ok := anyOf(p, p.growables); ok && p.random.IntN(4) == 0 {
		return g.Buffer()
	}
	b, _ := anyOf(p, p.buffers)
	return b
}

func (p *randomProgram) recordStream() { p.try(p.anyBuffer().RecordStream(p.stream())) }

func (p *randomProgram) resize() {
	if g, ok := anyOf(p, p.growables); ok {
		if size := p.size() * int64(p.random.IntN(3)); p.resizesWait {
			p.try(g.ResizeWait(p.briefly(), size))
		} else {
			p.try(g.Resize(size))
		}
	}
}

func (p *randomProgram) changeGrowables() {
	if len(p.growables) > p.random.IntN(4) {
		g, _ := takeAny(p, &p.growables)
		p.try(g.Free())
		return
	}
	s, _ := anyOf(p, p.streams) // an adopted one would have to outlive it
	if g, err := p.source().NewGrowable(gib, s); p.try(err) {
		p.growables = append(p.growables, g)
	}
}

func (p *randomProgram) changeStreams() {
	if i := p.random.IntN(5); i > 0 && i < len(p.streams) {
		if p.try(p.streams[i].Retire()) {
			p.streams = slices.Delete(p.streams, i, i+1)
		}
	} else if s, err := p.NewStream(); p.try(err) {
		p.streams = append(p.streams, s)
	}
}

// useForeignStream adopts a stream. Most die at once and unannounced, and many are enough for a sweep.
func (p *randomProgram) useForeignStream() {
	if p.threads < 2 && p.random.IntN(4) == 0 {
		p.threads++
		s, err := p.ForeignStream(cudaext.PerThreadStream, 1000+p.threads)
		must(p.t, err)
		p.adopted = append(p.adopted, s)
	}
	for range 1 + p.random.IntN(6) {
		handle, err := p.dev.CreateStream()
		must(p.t, err)
		s, err := p.AdoptStream(handle)
		must(p.t, err)
		p.t.Cleanup(func() { _ = s }) // so that the Go collector has no say
		if len(p.adopted) < 2 {
			p.adopted = append(p.adopted, s)
			return
		}
		if b, err := p.source().Alloc(p.size()/4+1, s); p.try(err) {
			p.try(b.Free())
		}
		if p.random.IntN(4) == 0 {
			p.try(s.Retire())
		}
		must(p.t, p.dev.DestroyStream(handle))
	}
}

func (p *randomProgram) waitForWork() {
	switch p.random.IntN(6) {
	case 0:
		p.dev.Finish()
	case 1:
		p.MarkStep()
	default:
		s, _ := anyOf(p, p.streams)
		must(p.t, p.dev.SynchronizeStream(s.Handle()))
	}
}

func (p *randomProgram) changePools() {
	if len(p.pools) > p.random.IntN(6) {
		if pool, _ := takeAny(p, &p.pools); !p.try(pool.Close()) {
			p.pools = append(p.pools, pool)
		}
	} else if pool, err := p.NewPool("pool #1", allocator.Policy(min(p.random.IntN(3), 1))); p.try(err) {
		p.pools = append(p.pools, pool)
	}
}

func (p *randomProgram) changeScopes() {
	if len(p.scopes) > p.random.IntN(8) {
		scope, _ := takeAny(p, &p.scopes)
		p.try(scope.Close())
	} else {
		p.scopes = append(p.scopes, p.source().Scope("scope"))
	}
}

func (p *randomProgram) setLimit() {
	if scope, ok := anyOf(p, p.scopes); ok {
		p.try(scope.SetLimit([]int64{allocator.NoLimit, 16 * mib, 64 * mib}[p.random.IntN(3)]))
	}
}

func (p *randomProgram) escape() {
	b := p.anyBuffer()
	for _, scope := range p.scopes {
		p.try(scope.Escape(b))
	}
}

func (p *randomProgram) sleepOrWake() {
	if pool, ok := anyOf(p, p.pools); ok && pool.Asleep() {
		if p.random.IntN(4) == 0 { // under which few pools could ever wake
			p.try(p.Configure("memory_limit:8MiB"))
			defer func() { p.try(p.Configure("memory_limit:off")) }()
		}
		p.try(pool.Wake(p.briefly()))
	} else if ok {
		p.try(pool.Sleep(allocator.Contents(p.random.IntN(2))))
	}
}

// capture runs f in a capture, if one can begin.
func (p *randomProgram) capture(f func()) {
	pool, ok := anyOf(p, p.pools)
	if !ok || len(p.streams) < 2 {
		return
	}
	streams := slices.Clone(p.streams[1+p.random.IntN(len(p.streams)-1):])
	var outcome error
	if len(p.buffers)%4 == 3 {
		outcome = errors.ErrUnsupported
	}
	p.try(pool.Capturing(func() error { f(); return outcome }, streams...))
}

func (p *randomProgram) rarely() {
	switch p.random.IntN(7) {
	case 0:
		p.try(p.EmptyCache())
	case 1:
		p.try(p.Trim(p.random.Int64N(200 * mib)))
	case 2:
		conf, _ := anyOf(p, []string{"memory_limit:160MiB", "memory_limit:off", "memory_limit:90%", "max_split_size_mb:24", "headroom:10MiB", "history:100"})
		p.try(p.Configure(conf))
	case 3:
		p.dev.SetOutside(p.random.Int64N(40 * mib))
	case 4:
		time.Sleep(2 * time.Second) // long enough for release_after_idle
	default:
		p.capture(func() { p.run(12) })
	}
}
