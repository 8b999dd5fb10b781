package allocator_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/format/trace/line"
	"github.com/cualloc/cualloc/internal/tool/replay"
	"github.com/cualloc/cualloc/stats"
)

var traceSeeds = flag.Uint64("trace.seeds", 12, "the programs that TestAReplayRepeatsTheRun records with each setting")

var tracedConfs = []string{
	"", "expandable_segments:False", "expandable_segments:True", "segment_slack:0.05", "expandable_segments:False,segment_slack:0.05", "no_caching:True", "debug:True",
	"expandable_segments:True,page_slack:0,host_overflow:64MiB,release_after_idle:1s",
	"max_split_size_mb:32,garbage_collection_threshold:0.6,roundup_power2_divisions:[4:2,>:4],host_overflow:64MiB,release_after_idle:1s",
}

// rareSeeds have, in this order: a waiting call that moves pages in vain, the first pool of pages made
// during a capture, and twice a callback that frees a buffer which another stream uses.
var rareSeeds = map[string][]uint64{tracedConfs[7]: {75, 83}, tracedConfs[8]: {47, 51}}

// seedsAfter returns some rare seeds and then the usual ones.
func seedsAfter(rare ...uint64) []uint64 {
	seeds := slices.Clone(rare)
	for seed := range *traceSeeds {
		seeds = append(seeds, seed)
	}
	return seeds
}

// runOutcome is what a run and its replay must agree on.
type runOutcome struct {
	Peak, Reserved, Allocated, OnHost int64
	Moved                             int64
	ChangedToPages                    bool
}

func outcomeOf(s stats.Stats) runOutcome {
	return runOutcome{
		s.ReservedBytes.All.Peak, s.ReservedBytes.All.Current, s.AllocatedBytes.All.Current, s.Overflow.ReservedBytes.Peak,
		s.Pages.Moved, s.ChangedToPages,
	}
}

func describeFailure(e *allocator.OOMError) string {
	return fmt.Sprintf("%s: %d requested, %d reserved, %d allocated, %d free", e.Cause, e.Requested, e.Reserved, e.Allocated, e.Free)
}

func TestAReplayRepeatsTheRun(t *testing.T) {
	seen := map[string]bool{}
	for _, conf := range tracedConfs {
		for _, seed := range seedsAfter(rareSeeds[conf]...) {
			inBubble(t, fmt.Sprintf("%s seed %d", conf, seed), func(t *testing.T) {
				p := newRandomProgram(t, conf, seed)
				text := p.record(500)
				recorded, err := trace.Parse(bytes.NewReader(text))
				must(t, err)
				noteWords(seen, text)

				cfg := replay.AsRecorded(recorded)
				first, err := replay.Run(recorded, cfg, nil)
				must(t, err)
				if equal(t, "it fails", first.OOM != nil, len(p.failures) > 0); first.OOM != nil {
					equal(t, "the failure", describeFailure(first.OOM), p.failures[0])
					equal(t, "the peak at the failure", first.Stats.ReservedBytes.All.Peak, p.peakAtFailure)
				}
				cfg.GoOn = true
				whole, err := replay.Run(recorded, cfg, nil)
				must(t, err)
				for i, f := range whole.Failures[:min(len(whole.Failures), len(p.failures))] {
					if got := describeFailure(f.OOM); got != p.failures[i] {
						t.Fatalf("failure %d, at event %d: got %s, want %s", i, f.Event, got, p.failures[i])
					}
				}
				equal(t, "failures", len(whole.Failures), len(p.failures))
				equal(t, "the whole run", outcomeOf(whole.Stats), outcomeOf(p.final))
				equal(t, "departures", fmt.Sprint(whole.Departures), "[]")

				// With other settings and another device it is still a valid program.
				for _, other := range []string{"", "expandable_segments:False", "expandable_segments:True"} {
					_, err = replay.Run(recorded, replay.Config{Capacity: gib, Confs: []string{other}, GoOn: true}, nil)
					must(t, err)
				}
				equal(t, "written again", string(recorded.Head(len(recorded.Events)).Text()), string(recorded.Text()))
			})
		}
	}
	for op := range line.Op(255) {
		for _, word := range append([]string{""}, op.Form().Flags...) {
			// The first two need a trace that begins mid-run, and the last the Go collector.
			if word = strings.TrimSpace(op.String() + " " + word); op.String() != "" && !seen[word] && !slices.Contains([]string{"cached", "paged earlier", "retire forgotten"}, word) {
				t.Errorf("no program had %q", word)
			}
		}
	}
}

func noteWords(seen map[string]bool, text []byte) {
	for l := range strings.Lines(string(text)) {
		words := strings.Fields(l)
		for _, word := range words[1:] {
			seen[words[0]+" "+word] = true
		}
		seen[words[0]] = true
	}
}

// A trace that begins at any moment starts with the buffers, pools and captures of that moment.
func TestATraceCanBeginMidRun(t *testing.T) {
	for _, conf := range tracedConfs {
		for seed := range *traceSeeds / 2 {
			inBubble(t, fmt.Sprintf("%s seed %d", conf, seed), func(t *testing.T) {
				p := newRandomProgram(t, conf, seed)
				p.run(200)
				var text []byte
				if p.capture(func() { text = p.record(100) }); text == nil {
					text = p.record(100)
				}
				recorded, err := trace.Parse(bytes.NewReader(text))
				must(t, err)
				r, err := replay.Run(recorded, replay.Config{Capacity: 16 * gib, Confs: []string{conf, "release_after_idle:off"}, GoOn: true}, nil)
				must(t, err)
				if r.OOM == nil {
					equal(t, "live buffers", r.Stats.Allocations.All.Current+r.Stats.Overflow.Allocations.Current, p.final.Allocations.All.Current+p.final.Overflow.Allocations.Current)
				}
			})
		}
	}
}

// randomProgram uses every feature from one goroutine. It queues no work, but waits for some.
type randomProgram struct {
	*allocator.Allocator
	t      *testing.T
	dev    *sim.Device
	random *rand.Rand

	streams, adopted []allocator.Stream
	pools            []*allocator.Pool
	scopes           []*allocator.Scope
	buffers          []allocator.Buffer
	growables        []*allocator.Growable
	threads          uint64
	resizesWait      bool

	failures      []string
	peakAtFailure int64
	final         stats.Stats
}

func newRandomProgram(t *testing.T, conf string, seed uint64) *randomProgram {
	p := &randomProgram{t: t, random: rand.New(rand.NewPCG(seed, 0)), streams: []allocator.Stream{legacy}, resizesWait: seed%4 < 2}
	p.dev = sim.New([]int64{200 * mib, 400 * mib, 4 * gib}[seed%3], sim.BookkeepingOnly(), sim.Outside(int64(seed%4)*7*mib))
	var err error
	p.Allocator, err = allocator.New(p.dev, allocator.WithoutEnvironment(), allocator.WithConf(conf), allocator.WithLogger(slog.New(slog.DiscardHandler)))
	must(t, err)
	t.Cleanup(func() { _ = p.Close() }) // which stops the timer; buffers are still live
	p.OnOOM(func(e *allocator.OOMError) {
		if e.Quota != nil {
			return
		}
		if p.failures = append(p.failures, describeFailure(e)); len(p.failures) == 1 {
			p.peakAtFailure = p.Stats().ReservedBytes.All.Peak
		}
	})
	if seed%2 == 1 {
		p.OnPressure(func(int64) {
			if p.random.IntN(2) == 0 {
				p.free()
			}
		})
	}
	return p
}

func (p *randomProgram) record(actions int) []byte {
	var text bytes.Buffer
	stop, err := p.RecordTrace(&text)
	must(p.t, err)
	p.failures = nil
	p.run(actions)
	p.final = p.Stats()
	must(p.t, stop())
	return text.Bytes()
}

func (p *randomProgram) run(actions int) {
	for range actions {
		randomActions[p.random.IntN(len(randomActions))](p)
		synctest.Wait() // for the goroutine that an AllocWait leaves behind
	}
}

// try allows the errors that a random program earns.
func (p *randomProgram) try(err error) bool {
	allowed := []error{
		allocator.ErrCapture, allocator.ErrAsleep, allocator.ErrClosed, allocator.ErrNotLive, allocator.ErrStream, allocator.ErrForeign,
		errors.ErrUnsupported, context.DeadlineExceeded,
	}
	if err != nil && !errors.As(err, new(*allocator.OOMError)) && !slices.ContainsFunc(allowed, func(kind error) bool { return errors.Is(err, kind) }) {
		p.t.Fatal(err)
	}
	return err == nil
}
