package advice_test

import (
	"strings"
	"testing"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/internal/settings"
	"github.com/cualloc/cualloc/internal/tool/advice"
	"github.com/cualloc/cualloc/internal/tool/replay"
	"github.com/cualloc/cualloc/internal/tool/workload"
	"github.com/cualloc/cualloc/stats/snapshot"
)

// recorded plays a trace, and returns its snapshot as cualloc's or as PyTorch's.
func recorded(t *testing.T, trace, conf string, capacity int64, native bool) *workload.Workload {
	t.Helper()
	var s *snapshot.Snapshot
	run(t, parse(t, trace), replay.Config{Capacity: capacity, Confs: []string{settings.OfFile(conf), "history:1000"}, Finally: func(a *allocator.Allocator) error {
		s = a.Snapshot()
		return nil
	}})
	s.Conf, s.Native = conf, native
	w, err := workload.FromSnapshot(s)
	if err != nil {
		t.Fatal(err)
	}
	return w
}

func TestARecordedFailure(t *testing.T) {
	const twoLarge = "a 1 10737418240 0\na 2 10737418240 0\n"
	for name, c := range map[string]struct {
		trace, conf string
		native      bool
		fix, says   string
	}{
		"ours":               {filled, settings.AutoPolicy, true, "expandable_segments:True", "CUALLOC_CONF"},
		"an older release's": {pinned, "", true, "expandable_segments:auto", "That is the default"},
		"PyTorch's":          {pinned, "", false, "max_split_size_mb:2048", "export PYTORCH_CUDA_ALLOC_CONF=max_split_size_mb:2048"},
		"on two streams":     {"a 1 10737418240 0\nf 1\na 2 524288000 0\na 3 9663676416 1\n", "", false, "max_split_size_mb:2048", "what it would have asked for next"},
		"ours, too large":    {twoLarge, "", true, "host_overflow:16GiB", "4.00 GiB more"},
		"PyTorch's is large": {twoLarge, "", false, "", "4.00 GiB more"},
		"a recorded limit":   {"a 1 1073741824 0\n", "memory_limit:512MiB", true, "memory_limit:1088MiB", "higher limit"},
		"a fraction":         {"a 1 2147483648 0\n", "per_process_memory_fraction:0.1", false, "", "does not tell how much"},
	} {
		t.Run(name, func(t *testing.T) {
			a, err := advice.OfRecorded(recorded(t, c.trace, c.conf, 16*gib, c.native))
			if err != nil || a == nil || a.Fix != c.fix {
				t.Fatalf("got %+v, %v, want %q", a, err, c.fix)
			}
			says(t, a, c.says)
			if text := strings.Join(a.Lines, "\n"); !c.native && (strings.Contains(text, "CUALLOC_CONF") || strings.Contains(text, "host_overflow")) {
				t.Errorf("PyTorch is told of our settings: %s", text)
			}
		})
	}
	if a, err := advice.OfRecorded(recorded(t, "a 1 512 0\n", "", gib, true)); a != nil || err != nil {
		t.Errorf("with no failure: %+v, %v", a, err)
	}
}

func TestPyTorchIsToldOnlyOfItsOwnKeys(t *testing.T) {
	// Only small pages get back what the buffers leave of their segments.
	w := recorded(t, "a 1 2097152 0\na 2 2097152 1\na 3 2097152 2\na 4 2097152 3\n", "", gib, false)
	for capacity := int64(8 * mib); capacity < 80*mib; capacity += 2 * mib {
		a := follow(t, w, replay.Config{Capacity: capacity}.For(w.Trace))
		if a == nil {
			continue
		}
		_, warnings, err := settings.Load(nil, func(name string) (string, bool) {
			return map[string]string{settings.EnvPyTorchCUDA: a.Conf}[name], name == settings.EnvPyTorchCUDA
		})
		if err != nil || len(warnings) > 0 || a.Variable != settings.EnvPyTorchCUDA {
			t.Errorf("in %d MiB: %+v: %v, %v", capacity/mib, a, warnings, err)
		}
		if strings.Contains(a.Conf, "expandable_segments") {
			says(t, a, "another policy")
		}
	}
}

func TestPyTorchIsNotToldToTurnAKeyOff(t *testing.T) {
	w := recorded(t, "a 1 1100000000 0\n", "roundup_power2_divisions:2", 4*gib, false)
	says(t, follow(t, w, replay.Config{Capacity: 1200 * mib, Confs: []string{"roundup_power2_divisions:2"}}.For(w.Trace)), "Unset PYTORCH_CUDA_ALLOC_CONF")
}

func TestAProgramIsToldOfASettingThatItHas(t *testing.T) {
	for _, native := range []bool{true, false} {
		w := recorded(t, filled, "expandable_segments:True", 16*gib, native)
		says(t, follow(t, w, replay.Config{Capacity: 16 * gib}.For(w.Trace)), "already ran with these settings")
	}
}
