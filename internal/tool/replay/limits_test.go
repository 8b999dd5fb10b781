package replay

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/simconfig"
)

func TestTooLargeToReplay(t *testing.T) {
	parse := func(lines string) *trace.Trace {
		parsed, err := trace.Parse(strings.NewReader("# cualloc trace, format 2\n" + lines))
		if err != nil {
			t.Fatal(err)
		}
		return parsed
	}
	refused := func(what string, err error) {
		t.Helper()
		if !errors.Is(err, errTooLarge) || !strings.Contains(err.Error(), what) {
			t.Errorf("want the limit of %s, got %v", what, err)
		}
	}

	// Building all that the limit allows takes a second, so the device starts ten pieces short of it.
	nearlyAtTheLimit := func(c *simconfig.Config) {
		admit := c.Admit
		c.Admit = func(pieces int) error { return admit(pieces + maxPieces - 10) }
	}
	cfg := Config{Capacity: MaxCapacity, Confs: []string{"expandable_segments:True,page_size:2MiB"}, Device: []sim.Option{nearlyAtTheLimit}}
	_, err := Run(parse("a 1 65970697666560 0\n"), cfg, nil)
	refused("524288 segments and pages", err)
	if r, err := Run(parse("a 1 20971520 0\nf 1\ne\na 1 20971520 0\n"), cfg, nil); err != nil || r.OOM != nil {
		t.Errorf("ten pages at a time: %v", err)
	}

	cfg = Config{Capacity: DefaultCapacity}
	crowded := parse("a 1 512 0\n")
	crowded.Slots = maxBuffers + 1
	_, err = Run(crowded, cfg, nil)
	refused("live buffers", err)
	var lines strings.Builder
	for id := range maxBuffers/MaxThreads + 1 {
		fmt.Fprintf(&lines, "a %d 512 0\n", id)
	}
	_, err = Time(parse(lines.String()), cfg, MaxThreads, 1)
	refused("live buffers", err)

	for what, lines := range map[string]string{"pools": "pool 1\nclose 1\npool 2\npool 3\n", "scopes": "scope 1 0\nclose 1\nscope 2 0\nscope 3 0\n"} {
		parsed := parse(lines)
		m, err := newMachine(parsed, cfg)
		if err != nil {
			t.Fatal(err)
		}
		p, _ := m.newProgram(parsed, cfg)
		p.pools, p.scopes = maxPools-1, maxScopes-1
		if err := errors.Join(p.playAt(0), p.playAt(1), p.playAt(2)); err != nil {
			t.Errorf("one more of the %s at a time: %v", what, err)
		}
		refused(what, p.playAt(3))
		m.close()
	}
}

func TestTooManySleepingPages(t *testing.T) {
	// Each pool has ten pages, and there is room for ten to sleep: after a wake, after a close, and no more.
	parsed, err := trace.Parse(strings.NewReader(`# cualloc trace, format 2
pool 1 "a" pages
a 1 20971520 0 1
sleep 1
wake 1
sleep 1
f 1
close 1
pool 2 "b" pages
a 2 20971520 0 2
sleep 2
close 2
pool 3 "c" pages
a 3 20971520 0 3
sleep 3
`))
	if err != nil {
		t.Fatal(err)
	}
	cfg := Config{Capacity: DefaultCapacity, Confs: []string{"page_size:2MiB"}}
	m, err := newMachine(parsed, cfg)
	if err != nil {
		t.Fatal(err)
	}
	defer m.close()
	p, _ := m.newProgram(parsed, cfg)
	p.sleepers.total = maxPieces - 10
	last := len(parsed.Events) - 1
	for i := range last {
		if err := p.playAt(i); err != nil {
			t.Fatalf("event %d: %v", i, err)
		}
	}
	if err := p.playAt(last); !errors.Is(err, errTooLarge) || !strings.Contains(err.Error(), "sleeping pages") {
		t.Errorf("want the limit of sleeping pages, got %v", err)
	}
}
