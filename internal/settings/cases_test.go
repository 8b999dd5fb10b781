package settings

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
)

// outcome is what loading should give. warned lists, in order, each warning's key
// (or its source, if it has no key); err is a part of the error.
type outcome struct{ conf, warned, err string }

func (want outcome) check(t *testing.T, c *Config, warnings []Warning, err error) {
	t.Helper()
	if want.err != "" {
		if err == nil || c != nil || !strings.Contains(err.Error(), want.err) {
			t.Errorf("got %q, %v; want an error with %q", c, err, want.err)
		}
		return
	}
	if err != nil {
		t.Fatal(err)
	}
	var warned []string
	for _, w := range warnings {
		if w.Key == "" {
			w.Key = w.Source
		}
		warned = append(warned, w.Key)
	}
	if got := (outcome{conf: c.String(), warned: strings.Join(warned, " ")}); got != want {
		t.Errorf("got %+v, want %+v; warnings: %v", got, want, warnings)
	}
}

type environment map[string]string

func (e environment) lookup(name string) (string, bool) {
	value, ok := e[name]
	return value, ok
}

const (
	split128 = "max_split_size_mb:128"
	expand   = "expandable_segments:True"
)

var (
	splitOnly  = outcome{conf: split128}
	expandOnly = outcome{conf: expand}
	both       = outcome{conf: split128 + "," + expand, warned: "max_split_size_mb"}
	async      = outcome{conf: "backend:cudaMallocAsync", warned: "backend"}
)

// pytorchCases has our outcome for each row of conf-cases.tsv. The key is the
// row's first column, then " | " and the second if that variable is set.
var pytorchCases = map[string]outcome{
	"(empty)":               {},
	"max_split_size_mb:128": splitOnly,
	"max_split_size_mb:21":  {conf: "max_split_size_mb:21"},
	"max_split_size_mb:20":  {conf: "max_split_size_mb:20"},
	"max_split_size_mb:19":  {err: `max_split_size_mb cannot be "19"; want a size of at least 20 MiB`},
	"max_split_size_mb:0":   {err: "or off"},
	"max_split_size_mb:-1":  {},

	"max_split_size_mb:99999999999999999999999": {err: "too large"},

	"max_split_size_mb:128MB": splitOnly,
	"max_split_size_mb:1G":    {conf: "max_split_size_mb:1024"},
	"max_split_size_mb:128.9": splitOnly,
	"max_split_size_mb:<128>": {err: `max_split_size_mb: invalid size "<128>"`},
	"max_split_size_mb:":      {err: "max_split_size_mb has no value"},
	"max_split_size_mb":       {err: "max_split_size_mb has no value"},
	"max_split_size_mb=128":   splitOnly,
	"max_split_size_mb::128":  {err: "write max_split_size_mb:VALUE"},
	"max_split_size_mb,128":   splitOnly,
	"max_split_size:128":      {warned: "max_split_size"},
	"MAX_SPLIT_SIZE_MB:128":   splitOnly,

	"max_split_size_mb:128,max_split_size_mb:256":            {conf: "max_split_size_mb:256"},
	"max_split_size_mb:512,max_non_split_rounding_mb:1024":   {conf: "max_split_size_mb:512,max_non_split_rounding_mb:1024"},
	"max_non_split_rounding_mb:19":                           {err: "at least 20 MiB"},
	"garbage_collection_threshold:0.6,max_split_size_mb:128": {conf: split128 + ",garbage_collection_threshold:0.6"},

	"garbage_collection_threshold:.8":  {conf: "garbage_collection_threshold:0.8"},
	"garbage_collection_threshold:0":   {err: "above 0 and below 1"},
	"garbage_collection_threshold:1.0": {err: "above 0 and below 1"},
	"garbage_collection_threshold:80%": {conf: "garbage_collection_threshold:0.8"},
	"garbage_collection_threshold:0,8": {err: `garbage_collection_threshold cannot be "0,8"`},

	"roundup_power2_divisions:4":            {conf: "roundup_power2_divisions:4"},
	"roundup_power2_divisions:1":            {conf: "roundup_power2_divisions:1"},
	"roundup_power2_divisions:0":            {err: "want a power of two"},
	"roundup_power2_divisions:3":            {err: "want a power of two"},
	"roundup_power2_divisions:True":         {err: "want a power of two"},
	"roundup_power2_divisions:[>:4]":        {conf: "roundup_power2_divisions:[1:0,>:4]"},
	"roundup_power2_divisions:[]":           {},
	"roundup_power2_divisions:[100:4]":      {err: `the size "100"`},
	"roundup_power2_divisions:[256:3]":      {err: `the count "3"`},
	"roundup_power2_divisions:[256:1,512:2": {err: "no closing ]"},

	"roundup_power2_divisions:[256:1,512:2,1024:4,>:8]":               {conf: "roundup_power2_divisions:[256:1,512:2,1024:4,>:8]"},
	"roundup_power2_divisions:[32:256,64:128,256:64,>:32]":            {conf: "roundup_power2_divisions:[32:256,64:128,256:64,>:32]"},
	"roundup_power2_divisions:[64:8, 256:0],expandable_segments:True": {conf: "roundup_power2_divisions:[64:8]," + expand},

	"expandable_segments:True":  expandOnly,
	"expandable_segments:False": {conf: PyTorchPolicy},
	"expandable_segments:true":  expandOnly,
	"expandable_segments:1":     expandOnly,
	"expandable_segments=True":  expandOnly,
	"expandable_segments":       {err: "write expandable_segments:VALUE with True or False"},
	"expandable_segment:True":   {warned: "expandable_segment"},
	"expandable_segments: True": expandOnly,
	"expandable_segments:True,": expandOnly,
	",expandable_segments:True": expandOnly,

	" expandable_segments : True , max_split_size_mb : 1 28": both,
	"expandable_segments:True,,max_split_size_mb:128":        both,
	"expandable_segments:True;max_split_size_mb:128":         both,
	"max_split_size_mb:128;expandable_segments:True":         both,
	"max_split_size_mb:128 expandable_segments:True":         both,
	"max_split_size_mb:128:expandable_segments:True":         both,
	`"expandable_segments:True"`:                             expandOnly,
	"'max_split_size_mb:128'":                                splitOnly,
	`expandable_segments:"True"`:                             expandOnly,
	"PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True":       expandOnly,

	"per_process_memory_fraction:0.5": {conf: "per_process_memory_fraction:0.5"},
	"per_process_memory_fraction:0":   {conf: "per_process_memory_fraction:0", warned: "per_process_memory_fraction"},
	"per_process_memory_fraction:1.5": {err: "from 0 to 1"},

	"per_process_memory_fraction:0.5,expandable_segments:True":         {conf: expand + ",per_process_memory_fraction:0.5"},
	"per_process_memory_fraction:0.9,garbage_collection_threshold:0.8": {conf: "garbage_collection_threshold:0.8,per_process_memory_fraction:0.9"},
	"garbage_collection_threshold:0.8,per_process_memory_fraction:0.9": {conf: "garbage_collection_threshold:0.8,per_process_memory_fraction:0.9"},

	"release_lock_on_cudamalloc:True":        {conf: "release_lock_on_cudamalloc:True", warned: "release_lock_on_cudamalloc"},
	"release_lock_on_hipmalloc:True":         {conf: "release_lock_on_cudamalloc:True", warned: "release_lock_on_cudamalloc"},
	"graph_capture_record_stream_reuse:True": {conf: "graph_capture_record_stream_reuse:True", warned: "graph_capture_record_stream_reuse"},
	"pinned_use_hip_host_register:True":      {conf: "pinned_use_cuda_host_register:True", warned: "pinned_use_cuda_host_register"},
	"pinned_num_register_threads:6":          {err: "a power of two from 1 to 128"},
	"pinned_num_register_threads:256":        {err: "a power of two from 1 to 128"},
	"pinned_use_background_threads:True":     {conf: "pinned_use_background_threads:True", warned: "pinned_use_background_threads"},
	"pinned_reserve_segment_size_mb:64":      {conf: "pinned_reserve_segment_size_mb:64"},
	"pinned_reserve_segment_size_mb:0":       {err: "at least 1 MiB"},
	"pinned_use_cuda_host_register:True,pinned_num_register_threads:8": {
		conf:   "pinned_use_cuda_host_register:True,pinned_num_register_threads:8",
		warned: "pinned_use_cuda_host_register pinned_num_register_threads",
	},

	"large_segment_size_mb:64":                         {conf: "large_segment_size_mb:64"},
	"expandable_segments:True,foo:bar":                 {conf: expand, warned: "foo"},
	"backend:native":                                   {},
	"backend:cudaMallocAsync":                          async,
	"backend:cudaMallocAsync,expandable_segments:True": {conf: expand + ",backend:cudaMallocAsync", warned: "backend"},
	"backend: cudaMallocAsync":                         async,
	"backend:cudamallocasync":                          async,

	"(unset) | expandable_segments:True":               expandOnly,
	"(unset) | backend:cudaMallocAsync":                async,
	"(unset) | per_process_memory_fraction:0.5":        {conf: "per_process_memory_fraction:0.5"},
	"max_split_size_mb:128 | max_split_size_mb:256":    {conf: split128, warned: EnvPyTorch},
	"max_split_size_mb:128 | expandable_segments:True": {conf: split128, warned: EnvPyTorch},
	"(empty) | expandable_segments:True":               {warned: EnvPyTorch},
	"expandable_segments:True | nonsense":              {conf: expand, warned: EnvPyTorch},
}

func TestPyTorchCases(t *testing.T) {
	rows := readCases(t)
	if len(rows) != len(pytorchCases) {
		t.Errorf("%d rows but %d expected outcomes", len(rows), len(pytorchCases))
	}
	for _, row := range rows {
		name := strings.TrimSuffix(row[0]+" | "+row[1], " | (unset)")
		t.Run(name, func(t *testing.T) {
			want, ok := pytorchCases[name]
			if !ok {
				t.Fatal("the row has no expected outcome")
			}
			env := environment{}
			for i, variable := range []string{EnvPyTorchCUDA, EnvPyTorch} {
				if row[i] != "(unset)" {
					env[variable] = strings.TrimPrefix(row[i], "(empty)")
				}
			}
			c, warnings, err := Load(nil, env.lookup)
			want.check(t, c, warnings, err)
			if err != nil && !strings.HasPrefix(err.Error(), EnvPyTorchCUDA+": ") {
				t.Errorf("%q does not name the variable", err)
			}
			// PyTorch's -1 wraps around to 16 EiB, which we report as off.
			if row[2] != "accepted" || name == "max_split_size_mb:-1" {
				return
			}
			if err != nil {
				t.Fatalf("PyTorch accepts it: %v", err)
			}
			inPyTorch := strings.Fields(strings.TrimPrefix(row[3], "defaults"))
			slices.Sort(inPyTorch)
			if got := effective(t, c); !slices.Equal(got, inPyTorch) {
				t.Errorf("got %v, PyTorch has %v", got, inPyTorch)
			}
		})
	}
}

func readCases(t testing.TB) (rows [][]string) {
	data, err := os.ReadFile("testdata/conf-cases.tsv")
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(data)) {
		rows = append(rows, strings.Split(line, "\t"))
	}
	return rows[1:]
}

// effective lists what differs from the defaults, as the table's column of that name does.
func effective(t *testing.T, c *Config) (changed []string) {
	object, initial := c.PeerJSON(), (&Config{Values: defaults}).PeerJSON()
	for _, name := range slices.Sorted(maps.Keys(object)) {
		if object[name] != initial[name] {
			changed = append(changed, fmt.Sprintf("%s=%s", name, strings.Trim(toJSON(t, object[name]), `"`)))
		}
	}
	return changed
}

func toJSON(t *testing.T, value any) string {
	data, err := json.Marshal(value)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}
