package settings

import (
	"strings"
	"testing"

	"github.com/cualloc/cualloc/internal/text"
)

// typed holds strings as people write them, which mean the same in every source.
var typed = map[string]outcome{
	"\ufeffmax_split_size_mb:128\r\n":                          splitOnly,
	"max_split_size_mb:\u00a0128\u200b":                        splitOnly,
	"“max_split_size_mb:128”":                                  splitOnly,
	"‘max_split_size_mb’ = ‘128 MiB’;":                         splitOnly,
	"`max_split_size_mb:0.125GB`":                              splitOnly,
	`export PYTORCH_CUDA_ALLOC_CONF="max_split_size_mb:128"`:   splitOnly,
	"\ufeffexport\u00a0CUALLOC_CONF=max_split_size_mb=128":     splitOnly,
	`set "PYTORCH_ALLOC_CONF=max_split_size_mb:128"`:           splitOnly,
	`$env:PYTORCH_CUDA_ALLOC_CONF = 'max_split_size_mb:128'`:   splitOnly,
	"PYTORCH_CUDA_ALLOC_CONF: max_split_size_mb:128":           splitOnly,
	"max_split_size_mb:128 MB expandable_segments = on":        both,
	"max_split_size_mb:128 MB:expandable_segments:yes":         both,
	"max_split_size_mb:128\r\nExpandable_Segments:TRUE\r\n":    both,
	`"max_split_size_mb":"128","expandable_segments":"True"`:   both,
	"max_split_size_mb:128,max_split_size_mb:None":             {},
	"max_split_size_mb:9999999999999999":                       {},
	"expandable_segments:0, per_process_memory_fraction:100 %": {conf: PyTorchPolicy},

	"garbage_collection_threshold:0.7%":                     {conf: "garbage_collection_threshold:0.007"},
	"roundup_power2_divisions=[256MB=1; 1GiB=2]":            {conf: "roundup_power2_divisions:[256:1,1024:2]"},
	"roundup_power2_divisions:[1:2] max_split_size_mb:128":  {conf: split128 + ",roundup_power2_divisions:[1:2]"},
	"max_non_split_rounding_mb:64":                          {conf: "max_non_split_rounding_mb:64", warned: "max_non_split_rounding_mb"},
	"max_split_size_mb:128,max_non_split_rounding_mb:-1":    {conf: split128 + ",max_non_split_rounding_mb:1099511627776"},
	"garbage_collection_threshold:.5,expandable_segments:1": {conf: "garbage_collection_threshold:0.5," + expand, warned: "garbage_collection_threshold"},

	"per_process_memory_fraction:0,8":         {err: `cannot be "0,8"`},
	"per_process_memory_fraction:0, 8":        {err: `cannot be "0,8"`},
	"per_process_memory_fraction:0;8":         {err: `want key:value, found "8"`},
	"per_process_memory_fraction:NaN":         {err: "from 0 to 1"},
	"per_process_memory_fraction:-0":          {err: "from 0 to 1"},
	"per_process_memory_fraction:80":          {err: "0.8 or 80%"},
	"memory_limit:1,5G":                       {err: "ambiguous"},
	"memory_limit:-1":                         {err: "negative"},
	"max_split_size_mb:128 apples":            {err: "unknown unit"},
	"max_split_size_mb:2000PiB":               {err: "more than 1 EiB"},
	"max_split_size_mb 128":                   {err: "write max_split_size_mb:VALUE"},
	"max_split_size_mb：128":                   {err: "write max_split_size_mb:VALUE"},
	"max_split_size_mb: expandable_segments:": {err: "max_split_size_mb has no value"},
	"roundup_power2_divisions:[256]":          {err: "want a power of two"},
	"roundup_power2_divisions:2147483648":     {err: "want a power of two"},
	"backend:\x1b[2J":                         {err: `"\x1b[2J"; want native or cudaMallocAsync`},
	":128":                                    {err: "want key:value"},
	strings.Repeat(" ", maxLength+1):          {err: "the limit is 4096"},
}

func TestStringsAsTyped(t *testing.T) {
	for s, want := range typed {
		t.Run(text.Clip(s, maxShown), func(t *testing.T) {
			c, warnings, err := Load([]string{s}, nil)
			want.check(t, c, warnings, err)
			for _, variable := range []string{EnvOwn, EnvPyTorchCUDA, EnvPyTorch} {
				c, warnings, err = Load(nil, environment{variable: s}.lookup)
				want.check(t, c, warnings, err)
			}
		})
	}
}

func TestUnknownKeyLeavesTheOthersAlone(t *testing.T) {
	for _, value := range []string{
		"", ":", ":1", "=x", ":a:b", ":1,2,3", ":-1.5e3", ":backend", ":my_backend:x", ":/a?backend=x", `:C:\a b`,
		":[a:1,b:2]", ":[1:2,>:4]", ":[[a,b],[c]]", ":{backend:x,y:(1,z)}", ":[1:2,>:4", ":]", `:"a,backend:x"`, `:"a`, ":\xff",
	} {
		for _, separator := range []string{",", ";", " ", " , ", "\n"} {
			s := split128 + "," + "future" + value + separator + "per_process_memory_fraction:0.5"
			t.Run(s, func(t *testing.T) {
				c, warnings, err := Load(nil, environment{EnvPyTorch: s}.lookup)
				outcome{conf: split128 + ",per_process_memory_fraction:0.5", warned: "future"}.check(t, c, warnings, err)
			})
		}
	}
}

func TestUnknownKeyNamesTheNearest(t *testing.T) {
	for typo, hint := range map[string]string{
		"max_split_size":      "did you mean max_split_size_mb?",
		"Expandable-Segments": "did you mean expandable_segments?",
		"expendable_segment":  "did you mean expandable_segments?",
		"memory_fraction":     "did you mean per_process_memory_fraction?",
		"limit":               "did you mean memory_limit?",
		"foo":                 "the keys are large_segment_size_mb, max_split_size_mb, ",
	} {
		s := split128 + " " + typo + ":1"
		c, warnings, err := Load(nil, environment{EnvPyTorchCUDA: s}.lookup)
		outcome{conf: split128, warned: typo}.check(t, c, warnings, err)
		if len(warnings) != 1 || warnings[0].Source != EnvPyTorchCUDA || !strings.Contains(warnings[0].Message, hint) {
			t.Errorf("%s: got %v, want a warning with %q", typo, warnings, hint)
		}
		c, warnings, err = Load(nil, environment{EnvOwn: s}.lookup)
		outcome{err: `CUALLOC_CONF: unknown key "` + typo + `"; ` + hint}.check(t, c, warnings, err)
		c, warnings, err = Load([]string{s}, nil)
		outcome{err: `settings: unknown key "` + typo + `"; ` + hint}.check(t, c, warnings, err)
	}
}

func TestFilePath(t *testing.T) {
	path := &key{name: "path", kind: filePath(func(v *Values) *string { return &v.Backend })}
	withPath := table{path, keys.find("memory_limit")}
	for s, want := range map[string]string{
		"path:/tmp/Out.json,memory_limit:1G":    "/tmp/Out.json",
		`path = C:\My Runs\a memory_limit:1G`:   `C:\My Runs\a`,
		`memory_limit:1G,path:"a,b;""c"" "`:     `a,b;"c" `,
		"path:“a,b”,memory_limit:1G":            "a,b",
		"'memory_limit:1G,path:out.json'\r\n":   "out.json",
		"path:x,memory_limit:1G,path:off":       "",
		`path:"memory_limit:2",memory_limit:1G`: "memory_limit:2",
	} {
		l, err := withPath.parse(input{SourceCode, s})
		if err != nil || l.values.Backend != want || l.values.limit.bytes != 1<<30 {
			t.Fatalf("%q: got %+v, %v; want the path %q and the limit", s, l, err, want)
		}
		written := "path:" + path.kind.format(&l.values)
		if l, err = withPath.parse(input{SourceCode, written}); err != nil || l.values.Backend != want {
			t.Errorf("%q reads back as %+v, %v; want %q", written, l, err, want)
		}
	}
	for _, s := range []string{"path:", "path:a\x00b", "path: memory_limit:1G"} {
		if _, err := withPath.parse(input{SourceCode, s}); err == nil {
			t.Errorf("%q was accepted", s)
		}
	}
}

func FuzzLoad(f *testing.F) {
	for _, row := range readCases(f) {
		f.Add(row[0])
	}
	for s := range typed {
		f.Add(s)
	}
	f.Add(`a:{b:[1,"c"]},memory_limit:1.5G`)
	f.Fuzz(func(t *testing.T, s string) {
		c, warnings, err := Load(nil, environment{EnvPyTorchCUDA: s}.lookup)
		strict, _, strictErr := Load([]string{s}, nil)
		if strictErr == nil && (err != nil || c.Values != strict.Values) {
			t.Fatalf("in code it means %q, in PyTorch's variable %q, %v", strict, c, err)
		}
		var shown []string
		if strictErr != nil {
			shown = append(shown, strictErr.Error())
		}
		for _, w := range warnings {
			shown = append(shown, w.Key, w.Message)
		}
		if err != nil {
			shown = append(shown, err.Error())
		} else if again, _, err := Load([]string{c.String()}, nil); err != nil || again.Values != c.Values {
			t.Fatalf("%q reads back as %q, %v", c, again, err)
		}
		for _, message := range shown {
			if text.Printable(message) != message {
				t.Fatalf("%q is not safe to print", message)
			}
		}
	})
}
