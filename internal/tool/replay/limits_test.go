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
