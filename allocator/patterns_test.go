package allocator_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"pgregory.net/rapid"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/internal/testenv"
)

// errInjected is a driver failure that the tests caused.
var errInjected = fmt.Errorf("injected: %w", cudaext.ErrUnknown)

// client uses an allocator as a correct program would, without ever waiting for
// the device. It queues a pattern into each buffer and a check of it before the
// free, so memory that is reused or moved too early shows as wrong bytes or as a
// hazard. Its own driver calls go to the simulator directly and never fail.
type client struct {
	rig
	random  *rand.Rand
	streams []allocator.Stream
	held    []held
	event   cudaext.Event
	damaged *atomic.Int64
}

type held struct {
	allocator.Buffer
	pattern uint64
	last    allocator.Stream // where it was last written
}

// probes are the words that hold the pattern: both ends and one in each page.
func (h held) probes() []sim.Range {
	probes := []sim.Range{{Ptr: h.Ptr().Add(h.Len() - 8), Size: 8}}
	for offset := int64(0); offset+16 <= h.Len(); offset += 2 * mib {
		probes = append(probes, sim.Range{Ptr: h.Ptr().Add(offset), Size: 8})
	}
	return probes
}

func (c *client) write(h *held, s allocator.Stream) {
	h.pattern, h.last = c.random.Uint64(), s
	pattern := h.pattern
	must(c.t, c.dev.Launch(s.Handle(), sim.Work{Name: "touch", Writes: []sim.Range{{Ptr: h.Ptr(), Size: h.Len()}}}))
	must(c.t, c.dev.Launch(s.Handle(), sim.Work{Name: "write", Writes: h.probes(), Run: func(_, words [][]byte) {
		for i, word := range words {
			binary.LittleEndian.PutUint64(word, pattern+uint64(i))
		}
	}}))
}

func (c *client) verify(h held) { c.verifyAt(h, h.Ptr()) }

// verifyAt reads h through an address that has the same memory.
func (c *client) verifyAt(h held, start cudaext.Ptr) {
	probes := h.probes()
	for i := range probes {
		probes[i].Ptr += start - h.Ptr()
	}
	must(c.t, c.dev.Launch(h.last.Handle(), sim.Work{Name: "verify", Reads: probes, Run: func(words, _ [][]byte) {
		for i, word := range words {
			if binary.LittleEndian.Uint64(word) != h.pattern+uint64(i) {
				c.damaged.Add(1)
			}
		}
	}}))
}

func (c *client) succeeded(err error) bool {
	if !errors.Is(err, errInjected) && !errors.Is(err, cudaext.ErrOutOfMemory) {
		must(c.t, err)
	}
	return err == nil
}

func (c *client) anyStream() allocator.Stream { return c.streams[c.random.IntN(len(c.streams))] }

func (c *client) allocate() {
	size := 8 + c.random.Int64N([]int64{4096, mib, 8 * mib, 64 * mib}[c.random.IntN(4)])
	s := c.anyStream()
	if buf, err := c.Alloc(size, s); c.succeeded(err) {
		equal(c.t, "alignment", buf.Ptr()%256, 0)
		c.held = append(c.held, held{Buffer: buf})
		c.write(&c.held[len(c.held)-1], s)
	}
}

// handOver goes on with a buffer on another stream.
func (c *client) handOver(h *held, to allocator.Stream) bool {
	if !c.succeeded(h.RecordStream(to)) {
		return false
	}
	c.verify(*h)
	must(c.t, c.dev.RecordEvent(c.event, h.last.Handle()))
	must(c.t, c.dev.WaitEvent(to.Handle(), c.event))
	c.write(h, to)
	return true
}

func (c *client) release(i int) {
	c.verify(c.held[i])
	c.succeeded(c.held[i].Free())
	c.held = slices.Delete(c.held, i, i+1)
}

func (c *client) replaceStream() {
	fresh, err := c.NewStream()
	if !c.succeeded(err) {
		return
	}
	last := len(c.streams) - 1
	for i := len(c.held) - 1; i >= 0; i-- {
		if c.held[i].last == c.streams[last] && !c.handOver(&c.held[i], fresh) {
			c.release(i)
		}
	}
	c.succeeded(c.streams[last].Retire())
	c.streams[last] = fresh
}

func (c *client) act() {
	switch n := c.random.IntN(100); {
	case n < 42 || len(c.held) == 0:
		c.allocate()
	case n < 80:
		c.release(c.random.IntN(len(c.held)))
	case n < 91:
		c.handOver(&c.held[c.random.IntN(len(c.held))], c.anyStream())
	case n < 95:
		must(c.t, c.dev.SynchronizeStream(c.anyStream().Handle()))
	case n < 98:
		c.replaceStream()
	case n < 99:
		c.succeeded(c.EmptyCache())
	default:
		_, err := c.Lookup(c.held[0].Ptr())
		must(c.t, err)
	}
}

func newClient(r rig, seed uint64, damaged *atomic.Int64) *client {
	event, err := r.dev.CreateEvent()
	must(r.t, err)
	return &client{
		rig: r, random: rand.New(rand.NewPCG(seed, 0)), event: event, damaged: damaged,
		streams: []allocator.Stream{legacy, r.stream(), r.stream()},
	}
}

func (c *client) leave() {
	for len(c.held) > 0 {
		c.release(0)
	}
	must(c.t, c.dev.DestroyEvent(c.event))
}

// runClients plays clients against one allocator on a flaky device. One client
// is checked after every operation; more run as goroutines.
func runClients(t tester, conf string, capacity int64, seed uint64, failOneIn, clients, operations int) {
	dev := sim.New(capacity)
	flaky := newFlaky(dev, seed)
	r := newRigOn(t, dev, flaky, allocator.WithConf(conf))
	var damaged atomic.Int64
	var all []*client
	for i := range clients {
		all = append(all, newClient(r, seed+uint64(i), &damaged))
	}
	flaky.oneIn.Store(int64(failOneIn))
	if clients == 1 {
		for range operations {
			all[0].act()
			r.check()
		}
	} else {
		var wg sync.WaitGroup
		for _, c := range all {
			wg.Go(func() {
				for i := range operations {
					if c.act(); i%16 == 0 {
						must(t, r.Check())
					}
				}
			})
		}
		wg.Wait()
	}
	flaky.oneIn.Store(0)
	for _, c := range all {
		c.leave()
	}
	dev.Finish()
	equal(t, "damaged words", damaged.Load(), 0)
	r.closeClean()
}

var tunings = []string{
	"", ",max_split_size_mb:24", ",roundup_power2_divisions:4", ",memory_limit:90MiB",
	",garbage_collection_threshold:0.5,per_process_memory_fraction:0.9",
}

func TestPatternsSurvive(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		rapid.Check(t, func(t *rapid.T) {
			runClients(t, conf+rapid.SampledFrom(tunings).Draw(t, "tuning"),
				rapid.Int64Range(64, 400).Draw(t, "capacity")*mib, rapid.Uint64().Draw(t, "seed"),
				rapid.SampledFrom([]int{0, 5, 30}).Draw(t, "fail one in"), 1, 150)
		})
	})
}

func TestPatternsSurviveManyGoroutines(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		for i, tuning := range tunings {
			runClients(t, conf+tuning, 800*mib, uint64(i), 40, 8, testenv.Size(400, 60))
		}
	})
}
