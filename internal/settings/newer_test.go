package settings

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/internal/testenv"
	"github.com/cualloc/cualloc/internal/units"
)

func torchPython(t *testing.T) string {
	return testenv.Variable(t, "CUALLOC_TORCH_PYTHON", "a Python with PyTorch")
}

func TestTableHasTheKeysOfPyTorchsHeaders(t *testing.T) {
	header := func(name string) string {
		data, err := os.ReadFile(filepath.Join(filepath.Dir(torchPython(t)), "../include/c10", name))
		if err != nil {
			testenv.Missing(t, "needs PyTorch's headers: %v", err)
		}
		return string(data)
	}
	// CUDA's header lists its keys, some in two literals.
	_, list, _ := strings.Cut(header("cuda/CUDAAllocatorConfig.h"), "keys{")
	list, _, _ = strings.Cut(list, "}")
	var theirs []string
	for _, m := range regexp.MustCompile(`"(\w+)"(?:\s*"(\w+)")?`).FindAllStringSubmatch(list, -1) {
		theirs = append(theirs, m[1]+m[2])
	}
	// The common one names each in a comment on its parser, two without their prefix and unit.
	for _, m := range regexp.MustCompile("// Parse `(\\w+)`[^(]*? parse(Pinned)?").FindAllStringSubmatch(header("core/AllocatorConfig.h"), -1) {
		if m[2] != "" && !strings.HasPrefix(m[1], "pinned_") {
			m[1] = "pinned_" + m[1] + "_mb"
		}
		theirs = append(theirs, m[1])
	}
	var ours []string
	for _, k := range keys {
		if !k.own {
			ours = append(ours, strings.Fields(k.name+" "+k.alias)...)
		}
	}
	slices.Sort(ours)
	slices.Sort(theirs)
	if !slices.Equal(ours, theirs) {
		t.Errorf("the table has %q\nand PyTorch %q", ours, theirs)
	}
}

// Whatever PyTorch takes is taken, and whatever it refuses gets an error or a warning.
func TestNewerKeysBesidePyTorch(t *testing.T) {
	var confs []string
	for _, large := range []string{"10", "11", "12", "20", "64"} {
		for _, rest := range []string{"", "max_split_size_mb:11,", "max_split_size_mb:16,", "max_split_size_mb:32,", "max_split_size_mb:64,max_non_split_rounding_mb:12,"} {
			confs = append(confs, rest+"large_segment_size_mb:"+large)
		}
	}
	for _, size := range []string{"0", "1", "4096", "-1", "many"} {
		confs = append(confs, "pinned_max_round_threshold_mb:"+size, "pinned_max_cached_size_mb:"+size)
	}
	const script = `
import sys, torch
for conf in sys.argv[1:]:
    try:
        torch._C._accelerator_setAllocatorSettings(conf)
        print("takes")
    except (ValueError, RuntimeError):
        print("refuses")
`
	out, err := exec.Command(torchPython(t), append([]string{"-c", script}, confs...)...).Output()
	verdicts := strings.Fields(string(out))
	if err != nil || len(verdicts) != len(confs) {
		t.Fatalf("%v: %s", err, out)
	}
	for i, conf := range confs {
		_, warnings, err := Load([]string{conf}, nil)
		objects := err != nil || slices.ContainsFunc(warnings, func(w Warning) bool { return strings.Contains(w.Message, "refuse") })
		if objects != (verdicts[i] == "refuses") {
			t.Errorf("PyTorch %s %q; got %v, %v", verdicts[i], conf, warnings, err)
		}
	}
}

func TestNewerKeys(t *testing.T) {
	const large12 = "large_segment_size_mb:12"
	for _, c := range []struct {
		pytorch, code string
		want          outcome
	}{
		{"max_split_size_mb:16," + large12, "", outcome{conf: large12 + ",max_split_size_mb:16"}},
		{large12, "max_split_size_mb:12,max_non_split_rounding_mb:20", outcome{conf: large12 + ",max_split_size_mb:12,max_non_split_rounding_mb:20"}},
		{large12 + ",max_split_size_mb:11", "", outcome{err: `PYTORCH_CUDA_ALLOC_CONF: max_split_size_mb cannot be "11"`}},
		{large12 + ",max_split_size_mb:16", "large_segment_size_mb:20", outcome{err: `max_split_size_mb cannot be "16"`}},
		{"max_split_size_mb:16", split128, outcome{err: `max_split_size_mb cannot be "16"`}},
		{"large_segment_size_mb:64,max_split_size_mb:32", "", outcome{conf: "large_segment_size_mb:64,max_split_size_mb:32", warned: "max_split_size_mb"}},
		{"large_segment_size_mb:10," + split128, "", outcome{err: `PYTORCH_CUDA_ALLOC_CONF: large_segment_size_mb cannot be "10"`}},
		{"throw_on_cudamalloc_oom:maybe," + split128, "", outcome{err: `throw_on_cudamalloc_oom cannot be "maybe"`}},
		{"", "large_segment_size_mb:10", outcome{err: "at least 11 MiB"}},
		{"", "throw_on_cudamalloc_oom:True", outcome{conf: "throw_on_cudamalloc_oom:True", warned: "throw_on_cudamalloc_oom"}},
		{"", "snapshot_on_oom:True", outcome{conf: `snapshot_on_oom:"cualloc-{pid}-{device}.pickle"`, warned: "snapshot_on_oom"}},
		{"", "trace_file:1", outcome{conf: `trace_file:"cualloc-{pid}-{device}.trace"`, warned: "trace_file"}},
		{"", "trace_file:false,snapshot_on_oom:No", outcome{warned: "trace_file snapshot_on_oom"}},
		{"", "trace_file:off,snapshot_on_oom:./True", outcome{conf: "snapshot_on_oom:./True"}},
		{"", "memory_limit: 12.5 %,headroom:1%", outcome{conf: "memory_limit:12.5%,headroom:1%"}},
		{"", "memory_limit:0%", outcome{conf: "memory_limit:0", warned: "memory_limit"}},
		{"", "memory_limit:101%", outcome{err: "a share of the device"}},
		{"", "memory_limit:-5%", outcome{err: "a share of the device"}},
		{"", "memory_limit:NaN%", outcome{err: "a share of the device"}},
	} {
		t.Run(c.pytorch+"|"+c.code, func(t *testing.T) {
			config, warnings, err := Load([]string{c.code}, environment{EnvPyTorchCUDA: c.pytorch}.lookup)
			c.want.check(t, config, warnings, err)
		})
	}
}

func TestRoundingFollowsTheLargeSegment(t *testing.T) {
	c, _, err := Load(nil, nil)
	for _, step := range []struct {
		conf string
		want int64
	}{{"large_segment_size_mb:64", 64}, {"large_segment_size_mb:12", 12}, {"max_non_split_rounding_mb:30", 30}, {"large_segment_size_mb:14", 30}} {
		if err == nil {
			c, _, err = c.Update(step.conf)
		}
		if err != nil || c.MaxNonSplitRounding != step.want*units.MiB {
			t.Fatalf("after %s: %v, %v", step.conf, c, err)
		}
	}
}

func TestNearMisses(t *testing.T) {
	for entry, want := range map[string]string{
		"CUALLOC_CONFIG=x":                   EnvOwn + "?",
		"cualloc_conf=x":                     EnvOwn + "?",
		"CUALOC_CONF=x":                      EnvOwn + "?",
		"CUALLOC_SETTINGS=" + expand:         EnvOwn + "?",
		"CUALLOC_MEMORY_LIMIT=8GiB":          EnvOwn + "=memory_limit:VALUE?",
		"PYTORCH_CUDA_ALLOC_CONFIG=x":        EnvPyTorchCUDA + "?",
		"TORCH_CUDA_ALLOC_CONF=x":            EnvPyTorchCUDA + "?",
		"CUDA_ALLOC_CONF=" + expand:          EnvPyTorchCUDA + "?",
		"CUALLOC_CONFIG=":                    "",
		"CUALLOC_CONFIG=" + split128:         "", // CUALLOC_CONF says the same
		"CUALLOC_CONF=x":                     "",
		"CUALLOC_CUDA=/usr/local/cuda":       "",
		"MALLOC_CONF=background_thread:true": "",
		"PYTORCH_HIP_ALLOC_CONF=" + expand:   "",
		"PYTORCH_NPU_ALLOC_CONF=" + expand:   "",
		"PYTORCH_NO_NPU_MEMORY_CACHING=1":    "",
		"TF_GPU_ALLOCATOR=cuda_malloc_async": "",
	} {
		var got string
		for _, w := range nearMisses([]string{entry}, environment{EnvOwn: split128}.lookup) {
			got += strings.TrimPrefix(w.Message, "not read; did you mean ")
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", entry, got, want)
		}
	}
}
