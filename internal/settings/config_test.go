package settings

import (
	"math"
	"strings"
	"testing"
)

func mustLoad(t *testing.T, env environment, code ...string) *Config {
	t.Helper()
	c, _, err := Load(code, env.lookup)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func wantSettings(t *testing.T, c *Config, want ...Setting) {
	t.Helper()
	for _, s := range want {
		if got := c.Get(s.Key); got != s {
			t.Errorf("got %+v, want %+v", got, s)
		}
	}
}

func TestDefaults(t *testing.T) {
	t.Setenv(EnvOwn, "nonsense") // a nil lookup must not see it
	c, warnings, err := Load(nil, nil)
	outcome{}.check(t, c, warnings, err)
	if c.MaxSplitSize != math.MaxInt64 || c.MaxNonSplitRounding != 20<<20 || c.GCThreshold != 0 || c.Fraction != 1 || c.Limit != math.MaxInt64 {
		t.Errorf("got %+v", c.Values)
	}
	for i, s := range c.All() {
		if want := (Setting{Key: keys[i].name, Value: keys[i].initial, Source: SourceDefault}); s != want {
			t.Errorf("got %+v, want %+v; is the table's default canonical?", s, want)
		}
		if (keys[i].doc == "") == (keys[i].unused == "") {
			t.Errorf("%s needs one of doc and unused", s.Key)
		}
	}
	wantSettings(t, c, Setting{Key: "no_such_key"}, Setting{})
}

func TestPrecedenceIsKeyByKey(t *testing.T) {
	c := mustLoad(t, environment{
		EnvPyTorchCUDA: "max_split_size_mb:32,garbage_collection_threshold:0.5,per_process_memory_fraction:0.9,roundup_power2_divisions:4",
		EnvOwn:         "max_split_size_mb:256",
	}, "max_split_size_mb:64,garbage_collection_threshold:0.6,memory_limit:1G", "memory_limit:8589934592,roundup_power2_divisions:[2:2]")
	wantSettings(t, c,
		Setting{Key: "max_split_size_mb", Value: "256", Source: EnvOwn},
		Setting{Key: "garbage_collection_threshold", Value: "0.6", Source: SourceCode},
		Setting{Key: "memory_limit", Value: "8GiB", Source: SourceCode},
		Setting{Key: "roundup_power2_divisions", Value: "[2:2]", Source: SourceCode},
		Setting{Key: "per_process_memory_fraction", Value: "0.9", Source: EnvPyTorchCUDA},
		Setting{Key: "expandable_segments", Value: "auto", Source: SourceDefault})
	if c.MaxSplitSize != 256<<20 || c.Limit != 8<<30 || c.GCThreshold != 0.6 || c.Divisions != [16]int{2, 2} {
		t.Errorf("got %+v", c.Values)
	}
}

func TestOffUndoesAWeakerLayer(t *testing.T) {
	for name, value := range map[string]string{
		"max_split_size_mb": "64", "garbage_collection_threshold": "0.5", "roundup_power2_divisions": "4", "memory_limit": "1G",
		"per_process_memory_fraction": "0.5", "pinned_reserve_segment_size_mb": "8",
	} {
		for _, word := range []string{"off", "None"} {
			c, warnings, err := Load([]string{name + ":" + value}, environment{EnvOwn: name + ":" + word}.lookup)
			outcome{}.check(t, c, warnings, err)
			if c.Values != defaults || c.Get(name).Source != EnvOwn {
				t.Errorf("%s:%s gives %+v from %s", name, word, c.Values, c.Get(name).Source)
			}
		}
	}
}

func TestThePolicyOfAStrongerLayerWins(t *testing.T) {
	for word, want := range map[string]string{"off": "False", "None": "False", "False": "False", "AUTO": "auto", "True": "True"} {
		for _, weaker := range []string{AutoPolicy, PagesPolicy, PyTorchPolicy} {
			c := mustLoad(t, environment{EnvOwn: KeyPolicy + ":" + word}, weaker)
			wantSettings(t, c, Setting{Key: KeyPolicy, Value: want, Source: EnvOwn})
			if c.AutoPages != (want == "auto") || c.ExpandableSegments != (want == "True") {
				t.Errorf("%s over %s gives %+v", word, weaker, c.Values)
			}
		}
	}
}

func TestFilesNameTheirPolicy(t *testing.T) {
	for conf, want := range map[string][2]string{
		"":            {AutoPolicy, PyTorchPolicy},
		split128:      {AutoPolicy + "," + split128, PyTorchPolicy + "," + split128},
		AutoPolicy:    {AutoPolicy, AutoPolicy},
		PagesPolicy:   {PagesPolicy, PagesPolicy},
		PyTorchPolicy: {PyTorchPolicy, PyTorchPolicy},
	} {
		if got := [2]string{mustLoad(t, nil, conf).Explicit(), OfFile(conf)}; got != want {
			t.Errorf("%q is written and read as %q, want %q", conf, got, want)
		}
	}
}

func TestLimitWarnings(t *testing.T) {
	c, warnings, err := Load([]string{"memory_limit:8"}, nil)
	outcome{conf: "memory_limit:8", warned: "memory_limit"}.check(t, c, warnings, err)
	c, warnings, err = Load([]string{"memory_limit:2M"}, nil)
	outcome{conf: "memory_limit:2MiB"}.check(t, c, warnings, err)
	c, warnings, err = Load(nil, environment{EnvPyTorch: "memory_limit:8G"}.lookup)
	outcome{conf: "memory_limit:8GiB", warned: "memory_limit"}.check(t, c, warnings, err)
}

func TestUpdate(t *testing.T) {
	const (
		sizes = split128 + ",max_non_split_rounding_mb:64"
		rest  = ",memory_limit:8GiB,backend:cudaMallocAsync"
	)
	c := mustLoad(t, environment{EnvPyTorch: sizes + ",backend:cudaMallocAsync", EnvOwn: "memory_limit:8G"})
	for s, want := range map[string]outcome{
		"":                                 {conf: sizes + rest},
		"garbage_collection_threshold:50%": {conf: sizes + ",garbage_collection_threshold:0.5" + rest},
		AutoPolicy:                         {conf: sizes + rest},
		PyTorchPolicy:                      {err: "expandable_segments cannot change at run time"},
		"memory_limit:8G":                  {conf: sizes + rest},
		"memory_limit:1G":                  {conf: sizes + rest, warned: "memory_limit"},
		"backend:cudaMallocAsync":          {conf: sizes + rest, warned: "backend"},
		"max_split_size_mb:off":            {conf: "max_non_split_rounding_mb:64" + rest, warned: "max_non_split_rounding_mb"},
		"max_split_size_mb:64," + expand:   {err: "expandable_segments cannot change at run time"},
		"max_split_size_mb:64,foo:1":       {err: "unknown key"},
		"max_split_size_mb:64,backend:x":   {err: "backend cannot be"},
	} {
		t.Run(s, func(t *testing.T) {
			next, warnings, err := c.Update(s)
			want.check(t, next, warnings, err)
			wantSettings(t, c, Setting{Key: "max_split_size_mb", Value: "128", Source: EnvPyTorch})
		})
	}

	next, warnings, err := c.Update("max_split_size_mb:64,memory_limit:1G")
	if err != nil || len(warnings) != 1 || !strings.Contains(warnings[0].Message, "CUALLOC_CONF sets it to 8GiB") {
		t.Fatalf("got %v, %v", warnings, err)
	}
	wantSettings(t, next,
		Setting{Key: "max_split_size_mb", Value: "64", Source: SourceCode},
		Setting{Key: "max_non_split_rounding_mb", Value: "64", Source: EnvPyTorch},
		Setting{Key: "memory_limit", Value: "8GiB", Source: EnvOwn})
}
