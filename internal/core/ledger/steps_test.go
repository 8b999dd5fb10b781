package ledger

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/blocks"
	"github.com/cualloc/cualloc/internal/settings"
	"github.com/cualloc/cualloc/internal/units"
	"github.com/cualloc/cualloc/stats"
)

// The steps that rows are made of.

const (
	kib = units.KiB
	mib = units.MiB
)

func rules(t *testing.T, conf string) Rules {
	t.Helper()
	config, _, err := settings.Load([]string{"expandable_segments:False", conf}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return newRules(config, units.GiB)
}

// rig is a ledger with named blocks. It stands in for the heap, and makes up addresses.
type rig struct {
	Ledger
	t        *testing.T
	accounts []*Account
	caches   map[string]*Cache
	cache    *Cache // the one that steps use
	named    map[string]*Block
	next     blocks.Addr
	pages    [2]int64
	totals   map[string]int64 // after the last step
}

func newRig(t *testing.T, conf string) *rig {
	r := &rig{t: t, named: map[string]*Block{}, next: 1 << 40, totals: map[string]int64{}}
	r.Init(r)
	r.Rules = rules(t, conf)
	main, pool, host := r.NewAccount(false, false), r.NewAccount(true, false), r.NewAccount(true, true)
	r.accounts = []*Account{&main, &pool, &host}
	r.caches = map[string]*Cache{
		"large":        new(r.NewCache(&main, Large, SmallSize+1, true)),
		"small":        new(r.NewCache(&main, Small, Alignment, true)),
		"other stream": new(r.NewCache(&main, Large, SmallSize+1, true)),
		"pages":        new(r.NewCache(&main, Large, Alignment, false)),
		"pool":         new(r.NewCache(&pool, Large, SmallSize+1, true)),
		"pool's pages": new(r.NewCache(&pool, Large, Alignment, false)),
		"host":         new(r.NewCache(&host, Large, Alignment, false)),
	}
	r.cache = r.caches["large"]
	return r
}

type step func(*rig)

// run checks the ledger after each step, and that no total has fallen.
func (r *rig) run(steps ...step) {
	for i, step := range steps {
		step(r)
		if err := r.Check(r.accounts, r.pages); err != nil {
			r.t.Fatalf("after step %d: %v", i, err)
		}
		r.checkTotals("Stats", reflect.ValueOf(r.Stats()))
		r.checkTotals("pool", reflect.ValueOf(r.pool().Stats()))
	}
}

func (r *rig) checkTotals(path string, v reflect.Value) {
	for field, value := range v.Fields() {
		name := path + "." + field.Name
		switch field.Name {
		case "Added", "Removed", "Hits", "DeviceAllocs", "DeviceFrees":
			if value.Int() < r.totals[name] {
				r.t.Errorf("%s fell from %d to %d", name, r.totals[name], value.Int())
			}
			r.totals[name] = value.Int()
		}
		if value.Kind() == reflect.Struct {
			r.checkTotals(name, value)
		}
	}
}

func (r *rig) pool() *Account { return r.caches["pool"].account }

func (r *rig) add(size int64, region bool) *Block {
	b, err := r.Add(&Extent{Cache: r.cache, Addr: r.next, Size: size, Region: region})
	if err != nil {
		r.t.Fatal(err)
	}
	r.next += blocks.Addr(size)
	return b
}

func in(cache string) step { return func(r *rig) { r.cache = r.caches[cache] } }

func segments(sizes ...int64) step {
	return func(r *rig) {
		for _, size := range sizes {
			r.add(size, false)
		}
	}
}

// region adds addresses, and pages behind the first of them.
func region(size, mapped int64) step {
	return func(r *rig) {
		hole := r.add(size, true)
		hole = r.Claim(hole, hole.Addr(), mapped)
		r.Fill(hole)
		r.Unclaim(hole)
		countPages(mapped)(r)
	}
}

func countPages(bytes int64) step {
	return func(r *rig) {
		r.pages[Large] += bytes
		r.CountPages([2]int64{Large: bytes}, stats.Pages{})
	}
}

func place(name string, requested int64, exact bool) step {
	return func(r *rig) {
		size := r.Rules.BlockSize(requested)
		r.Searching(r.cache.Kind)
		r.named[name] = r.Place(r.cache, r.cache.BestFit(size), size, requested, exact)
	}
}

func alloc(name string, size int64) step { return place(name, size, false) }

// fill allocates one buffer for each letter.
func fill(names string, size int64) step {
	return func(r *rig) {
		for _, name := range names {
			alloc(string(name), size)(r)
		}
	}
}

func free(names ...string) step {
	return func(r *rig) {
		for _, name := range names {
			r.Free(r.named[name], 0)
			delete(r.named, name)
		}
	}
}

func freeBehind(events int, name string) step { return func(r *rig) { r.Free(r.named[name], events) } }

func settle(name string) step {
	return func(r *rig) {
		b := r.named[name]
		if b.Data.Awaited == 1 {
			delete(r.named, name)
		}
		r.Settle(b)
	}
}

func resize(name string, size int64) step {
	return func(r *rig) { r.named[name] = r.Resize(r.named[name], r.Rules.Round(size), size) }
}

func withhold(name string, size int64) step {
	return func(r *rig) {
		r.named[name] = r.Withhold(r.cache, r.cache.BestFit(size), r.cache.BestFit(size).Addr(), size)
	}
}

// transfer moves the segment of a block.
func transfer(name, to string) step {
	return func(r *rig) { r.Transfer(r.named[name].Segment(), r.caches[to]) }
}

func (r *rig) detach(size int64) *Extent {
	b := r.cache.BestFit(size)
	return r.Detach(r.Claim(b, b.Addr(), b.Size()))
}

func release(size int64) step { return func(r *rig) { r.Released(r.detach(size)) } }

func failToRelease(size int64) step {
	return func(r *rig) {
		if _, err := r.Attach(r.detach(size)); err != nil {
			r.t.Fatal(err)
		}
	}
}

// sleep takes away the pool's pages, which have so many bytes.
func sleep(bytes int64) step {
	return func(r *rig) {
		countPages(-bytes)(r)
		r.SetAsleep(r.pool(), true)
	}
}

func wake(bytes int64) step {
	return func(r *rig) {
		countPages(bytes)(r)
		r.SetAsleep(r.pool(), false)
	}
}

func resetPeaks(r *rig) { r.ResetPeaks() }
func read(r *rig)       { r.Reading() }
func endStep(r *rig)    { r.EndStep() }

// The state, as rows write it.

func short(bytes int64) string {
	switch {
	case bytes%mib == 0:
		return fmt.Sprint(bytes / mib)
	case bytes%kib == 0:
		return fmt.Sprint(bytes/kib, "K")
	}
	return fmt.Sprint(bytes, "B")
}

// layout lists each segment's blocks with their sizes, in MiB unless marked. A pending one is in brackets.
func (r *rig) layout() string {
	names := map[*Block]string{}
	for name, b := range r.named {
		names[b] = name
	}
	var all []string
	for s := range r.Segments() {
		var list []string
		for b := s.First(); b != nil; b = b.Next() {
			name := names[b]
			switch {
			case CacheOf(b).IsFree(b):
				name = "free"
			case CacheOf(b).IsHole(b):
				name = "hole"
			case b.Data.State == Pending:
				name = "(" + name + ")"
			}
			list = append(list, name+":"+short(b.Size()))
		}
		all = append(all, strings.Join(list, " "))
	}
	return strings.Join(all, " | ")
}

// counters lists the bytes that are not zero.
func (r *rig) counters() string {
	s, pool := r.Stats(), r.pool().Stats()
	var list []string
	note := func(name string, bytes int64) {
		if bytes != 0 {
			list = append(list, name+" "+short(bytes))
		}
	}
	note("requested", s.RequestedBytes.All.Current)
	note("allocated", s.AllocatedBytes.All.Current)
	note("pending", s.PendingBytes())
	note("split", s.InactiveSplitBytes.All.Current)
	note("reserved", s.ReservedBytes.All.Current)
	note("pool", pool.ActiveBytes.Current)
	note("asleep", s.Sleep.LiveBytes)
	note("host", s.Overflow.ActiveBytes.Current)
	note("host reserved", s.Overflow.ReservedBytes.Current)
	return strings.Join(list, ", ")
}
