package advice_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/internal/testenv"
	"github.com/cualloc/cualloc/internal/tool/advice"
	"github.com/cualloc/cualloc/internal/tool/replay"
	"github.com/cualloc/cualloc/internal/tool/replay/peer"
	"github.com/cualloc/cualloc/internal/tool/workload"
	"github.com/cualloc/cualloc/internal/units"
)

var sweep = flag.Bool("sweep", false, "try each recorded trace at every percentage from 90 to 125, under each policy")

const (
	mib, gib = units.MiB, units.GiB

	// Under PyTorch's rules a small buffer pins an idle segment of 10 GiB, so the third request fails in 16 GiB.
	pinned = "a 1 10737418240 0\nf 1\na 2 524288000 0\na 3 10737418240 0\n"
	// Here the segment is full when it is pinned, so the default fails too.
	filled = "a 1 10737418240 0\nf 1\na 1 10632560640 0\na 2 104857600 0\nf 1\na 3 10737418240 0\n"

	pytorch = "expandable_segments:False"
)

func parse(t testing.TB, text string) *workload.Workload {
	t.Helper()
	w, err := workload.Load("-", strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	return w
}

func run(t testing.TB, w *workload.Workload, cfg replay.Config) *replay.Result {
	t.Helper()
	r, err := replay.Run(w.Trace, cfg, nil)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// follow returns nil if w completes. Otherwise it takes the advice, as its reader would.
func follow(t *testing.T, w *workload.Workload, cfg replay.Config) *advice.Advice {
	t.Helper()
	failed := run(t, w, cfg)
	if failed.OOM == nil {
		return nil
	}
	a, err := advice.Of(w, failed)
	if err != nil {
		t.Fatal(err)
	}
	if a.Fix != "" {
		cfg.Confs = append(slices.Clone(cfg.Confs), a.Fix)
		if again := run(t, w, cfg); again.OOM != nil {
			t.Errorf("%q\nfails in %d bytes: %v", a.Lines, cfg.Capacity, again.OOM)
		}
	}
	return a
}

func says(t *testing.T, a *advice.Advice, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if a == nil || !strings.Contains(strings.Join(a.Lines, "\n"), part) {
			t.Errorf("no %q in %+v", part, a)
		}
	}
}

func TestAdvice(t *testing.T) {
	for name, c := range map[string]struct {
		trace, conf       string
		capacity, outside int64
		shortfall         int64
		fix, says         string
	}{
		"fragments":       {filled, "", 16 * gib, 0, 0, "expandable_segments:True", "CUALLOC_CONF"},
		"PyTorch's rules": {pinned, pytorch, 16 * gib, 0, 0, "expandable_segments:auto", "enough to remove expandable_segments"},
		"worse to come":   {pinned + "a 4 10737418240 0\n", pytorch, 16 * gib, 0, 4*gib + 500*mib, "expandable_segments:True,host_overflow:16GiB", "peak at 20.49 GiB: 4.49 GiB more"},
		"within a limit":  {filled, "memory_limit:16GiB", 80 * gib, 0, 0, "expandable_segments:True", "16.00 GiB that the limits allow"},
		"a limit":         {"a 1 1073741824 0\na 2 3221225472 0\n", "memory_limit:512MiB", 80 * gib, 0, 3584 * mib, "memory_limit:4352MiB", "higher limit"},
		"a percentage":    {"a 1 1073741824 0\n", "memory_limit:12.5%", 4 * gib, 0, 512 * mib, "memory_limit:1088MiB", "higher limit"},
		"a fraction":      {"a 1 1073741824 0\n", "per_process_memory_fraction:0.1", 4 * gib, 0, gib - 4*gib/10, "per_process_memory_fraction:0.27", "higher limit"},
		"headroom":        {"a 1 1073741824 0\n", "headroom:3584MiB", 4 * gib, 0, 512 * mib, "headroom:3008MiB", "higher limit"},
		"limit and pages": {pinned, pytorch + ",memory_limit:8GiB", 16 * gib, 0, 2*gib + 500*mib, "expandable_segments:auto,memory_limit:off", "higher limit"},
		"limit and card":  {"a 1 3221225472 0\na 2 3221225472 0\n", "memory_limit:3GiB", 4 * gib, 0, 3 * gib, "host_overflow:4GiB", "lacks 2.00 GiB even without the limits"},
		"others":          {"a 1 3221225472 0\n", "", 4 * gib, 2 * gib, gib, "host_overflow:4GiB", "completes with the device to itself"},
		"a wrong shape":   {"a 1 5368709120 0\n", "", 4 * gib, 0, gib, "", "Check the shape"},
		"a little over":   {"a 1 3758096384 0\n", "", 3 * gib, 0, 512 * mib, "host_overflow:4GiB", "Check the shape"},
		"far too much":    {"a 1 3221225472 0\na 2 3221225472 0\na 3 3221225472 0\n", "", 4 * gib, 0, 5 * gib, "", "free 5.00 GiB or more"},
		"rounding":        {"a 1 1100000000 0\n", "roundup_power2_divisions:2", 1200 * mib, 0, 0, "roundup_power2_divisions:off", "within the 1.17 GiB"},
	} {
		t.Run(name, func(t *testing.T) {
			a := follow(t, parse(t, c.trace), replay.Config{Capacity: c.capacity, Outside: c.outside, Confs: []string{c.conf}})
			if a == nil || !strings.HasPrefix(a.Fix, c.fix) || (a.Fix == "") != (c.fix == "") || a.Shortfall != c.shortfall {
				t.Fatalf("got %+v, want %q and a shortfall of %d", a, c.fix, c.shortfall)
			}
			says(t, a, c.says, a.Fix)
		})
	}
}

// In the environment a limit wins over code, and a trial could overwrite the user's files.
func TestSettingsFromTheEnvironment(t *testing.T) {
	file := filepath.Join(t.TempDir(), "run.trace")
	t.Setenv("CUALLOC_CONF", `memory_limit:512MiB,trace_file:"`+file+`"`)
	w := parse(t, "a 1 1073741824 0\n")
	failed := run(t, w, replay.Config{Capacity: 4 * gib, UseEnvironment: true})
	if err := os.Remove(file); err != nil {
		t.Fatal(err)
	}
	a, err := advice.Of(w, failed)
	if err != nil || a.Fix != "memory_limit:1088MiB" {
		t.Fatalf("got %+v, %v", a, err)
	}
	if text := a.Amend(failed.OOM).Error(); !strings.Contains(text, "set in CUALLOC_CONF") {
		t.Error(text)
	}
	if _, err := os.Stat(file); err == nil {
		t.Error("a trial wrote the trace file")
	}
}

func TestEveryRecommendationCompletesARecordedTrace(t *testing.T) {
	files, err := peer.TraceFiles("../../../benchmarks/traces")
	if err != nil {
		t.Fatal(err)
	}
	var failures, onDevice, onHost int
	for i, file := range files[:testenv.Size(len(files), 3)] {
		w, err := workload.Load(file.Path, nil)
		if err != nil {
			t.Fatal(err)
		}
		for percent := int64(90); percent <= 125; percent++ {
			for _, conf := range []string{pytorch, "", "expandable_segments:True"} {
				// Between them, the traces take most percentages.
				if !*sweep && (conf != pytorch || (percent+int64(i))%18 != 0) {
					continue
				}
				capacity := w.Trace.PeakLive * percent / 100
				a := follow(t, w, replay.Config{Capacity: capacity, Confs: []string{conf}})
				if a == nil {
					continue
				}
				where := fmt.Sprintf("%s at %d%% with %q", file.Name, percent, conf)
				if want := max(w.Trace.PeakLive-capacity, 0); a.Shortfall != want {
					t.Errorf("%s: a shortfall of %d, want %d", where, a.Shortfall, want)
				}
				switch failures++; {
				case a.Fix == "":
					t.Errorf("%s: no setting in %q", where, a.Lines)
				case a.Overflow > 0:
					onHost++
				default:
					onDevice++
				}
			}
		}
	}
	t.Logf("%d failures: %d cured on the device, and %d by overflow", failures, onDevice, onHost)
	if onDevice == 0 || onHost == 0 {
		t.Error("want cures of both kinds")
	}
}

// BenchmarkAdviceBesideAReplay takes the worst case, in which every setting is tried and fails late.
func BenchmarkAdviceBesideAReplay(b *testing.B) {
	w := parse(b, strings.Repeat("a 1 4096 0\nf 1\n", 2_000_000)+"a 1 512 0\na 2 1073741312 0\n")
	cfg := replay.Config{Capacity: gib}
	failed := run(b, w, cfg)
	b.Run("replay", func(b *testing.B) {
		for b.Loop() {
			run(b, w, cfg)
		}
	})
	b.Run("advice", func(b *testing.B) {
		for b.Loop() {
			if _, err := advice.Of(w, failed); err != nil {
				b.Fatal(err)
			}
		}
	})
}
