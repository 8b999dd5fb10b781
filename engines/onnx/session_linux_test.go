package onnx

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	ort "github.com/yalue/onnxruntime_go"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/allocator/alloctest"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/internal/mockcuda/cudart"
	"github.com/cualloc/cualloc/internal/testenv"
	"github.com/cualloc/cualloc/internal/testenv/onnxmodel"
)

func TestNoSourceMeansTheDefaultAllocator(t *testing.T) {
	if !onMock(t) {
		return
	}
	must(t, load(t, nil, 256, Config{}).try(1, 2))
	a, err := allocator.Default(0)
	must(t, err)
	if got := a.Allocated(); got != 256*32 {
		t.Errorf("%d bytes are live, want the weights", got)
	}
}

func TestModelsRunFromManyGoroutines(t *testing.T) {
	if !onMock(t) {
		return
	}
	for _, conf := range []string{"", "expandable_segments:True", "debug:True"} {
		a := newAllocator(t, 0, allocator.WithConf(conf))
		shared, err := a.NewStream()
		must(t, err)
		parallel := func(o *ort.SessionOptions) error { return o.SetExecutionMode(ort.ExecutionModeParallel) }
		configs := []Config{{}, {Stream: shared}, {Stream: shared}, {Configure: parallel}}

		// Sessions are made while others are made and run.
		models, want := make([]model, len(configs)), map[string]int64{}
		var all sync.WaitGroup
		for i, config := range configs {
			hidden, label := 256<<i, fmt.Sprint("model", i)
			config.Scope, want[label] = a.Scope(label), int64(hidden*32)
			all.Go(func() {
				models[i] = load(t, a, hidden, config)
				for g := range 4 {
					all.Go(func() {
						for run := range 25 {
							if err := models[i].try(uint64(100*g+run), 1+(g+run)%7); err != nil {
								t.Errorf("%q, %s: %v", conf, label, err)
							}
						}
					})
				}
			})
		}
		all.Wait()
		if got := held(a); conf != "debug:True" && !maps.Equal(got, want) { // guards add bytes
			t.Errorf("%q: between runs %v is live, want the weights, %v", conf, got, want)
		}
		// Two weights for each model, and an input, an intermediate and an output for each run.
		if s, want := a.Stats(), int64(len(configs)*(2+3*100)); s.Hits+s.Misses != want {
			t.Errorf("%q: %d allocations, want %d", conf, s.Hits+s.Misses, want)
		}
		for _, m := range models {
			must(t, m.Destroy())
		}
		if a.Allocated() != 0 {
			t.Errorf("%q: %v is still live", conf, a.Holders())
		}
	}
	if mallocs, _ := cudart.Counters(t); mallocs != 3*4 {
		t.Errorf("%d calls of cudaMalloc, want only the provider's one byte for each session", mallocs)
	}
}

func TestModelFromAFileOnTheSecondDevice(t *testing.T) {
	if !onMock(t, "MOCKCUDA_DEVICES=2") {
		return
	}
	first, second := newAllocator(t, 0), newAllocator(t, 1)
	want := onnxmodel.New(1, width, 128, width)
	config := configOf(want, Config{Path: filepath.Join(t.TempDir(), "model.onnx"), CUDA: map[string]string{"use_tf32": "0"}})
	must(t, os.WriteFile(config.Path, config.Data, 0o600))
	config.Data = nil
	session, err := NewSession(second, config)
	must(t, err)
	other := load(t, first, 256, Config{})
	must(t, errors.Join(model{session, want}.try(1, 3), other.try(2, 3), model{session, want}.try(3, 3)))
	if first.Allocated() != 256*32 || second.Allocated() != 128*32 {
		t.Errorf("the devices hold %d and %d bytes", first.Allocated(), second.Allocated())
	}
	must(t, session.Destroy())
}

func TestConfigureCannotBringBackTheArenaOrPatterns(t *testing.T) {
	if !onMock(t) {
		return
	}
	a := newAllocator(t, 0)
	m := load(t, a, 256, Config{Configure: func(o *ort.SessionOptions) error {
		return errors.Join(o.SetMemPattern(true), o.AddSessionConfigEntry("session.use_env_allocators", "0"))
	}})
	must(t, errors.Join(m.try(1, 3), m.try(2, 3))) // a pattern serves the second run of a shape
	if a.Allocated() != 256*32 {
		t.Errorf("%d bytes are live, want the weights", a.Allocated())
	}
}

func TestWeightsSleepInAPool(t *testing.T) {
	if !onMock(t) {
		return
	}
	a := newAllocator(t, 0)
	pool, err := a.NewPool("models", allocator.Pages)
	must(t, err)
	m := load(t, pool, 256, Config{})
	must(t, m.try(1, 3))
	must(t, pool.Sleep(allocator.KeepContents))
	if err := m.try(2, 3); !errors.Is(err, allocator.ErrAsleep) || a.Reserved() != 0 {
		t.Errorf("asleep with %d bytes reserved, a run gives %v", a.Reserved(), err)
	}
	must(t, pool.Wake(t.Context()))
	must(t, m.try(3, 3))
}

func TestDestroyDuringARun(t *testing.T) {
	if !onMock(t) {
		return
	}
	a := newAllocator(t, 0, allocator.WithLimit(30<<20))
	m := load(t, a, 4096, Config{})
	ballast, err := a.Alloc(20<<20, allocator.Stream{})
	must(t, err)
	a.OnPressure(func(int64) {
		if err := errors.Join(m.Destroy(), ballast.Free()); err != nil {
			t.Error(err)
		}
	})
	must(t, m.try(1, 1024))
	if err := m.try(2, 1); !errors.Is(err, allocator.ErrClosed) || a.Allocated() != 0 {
		t.Errorf("afterwards %d bytes are live, and a run gives %v", a.Allocated(), err)
	}
}

func TestClosedScopeStopsItsSessionAndHarmsNobody(t *testing.T) {
	if !onMock(t) {
		return
	}
	a := newAllocator(t, 0)
	stream, err := a.NewStream()
	must(t, err)
	scope := a.Scope("first")
	first := load(t, a, 256, Config{Scope: scope, Stream: stream})
	must(t, scope.Close())
	second := load(t, a, 256, Config{Stream: stream}) // at the same addresses
	if err := first.try(1, 1); !errors.Is(err, allocator.ErrClosed) {
		t.Errorf("got %v, want ErrClosed", err)
	}
	must(t, first.Destroy())
	must(t, second.try(1, 1))
	if a.Allocated() != 256*32 {
		t.Errorf("%d bytes are live, want the second model's weights", a.Allocated())
	}
}

func TestBadInput(t *testing.T) {
	if !onMock(t, "MOCKCUDA_PER_THREAD=1") { // the test itself adopts that stream
		return
	}
	a, other := newAllocator(t, 0), newAllocator(t, 0)
	foreign, err := other.NewStream()
	must(t, err)
	retired, err := a.NewStream()
	must(t, errors.Join(err, retired.Retire()))
	perThread, err := a.ForeignStream(cudaext.PerThreadStream, 1)
	must(t, err)
	good := onnxmodel.New(1, width, 16, width)
	with := func(c Config) Config { return configOf(good, c) }
	names := []string{"x"}
	type badCase struct {
		a      allocator.Source
		config Config
		want   string
	}
	cases := []badCase{
		{(*allocator.Allocator)(nil), with(Config{}), "allocator is nil"},
		{(*allocator.Pool)(nil), with(Config{}), "allocator is nil"},
		{a.Scope("one"), with(Config{Scope: a.Scope("two")}), "Config.Scope too"},
		{alloctest.New(t, sim.New(1<<30)), with(Config{}), "simulated"},
		{a, Config{}, "either Config.Path or Config.Data"},
		{a, with(Config{Path: "model.onnx"}), "either Config.Path or Config.Data"},
		{a, Config{Data: good.Bytes()}, "Config.Inputs"},
		{a, Config{Data: []byte("not a model"), Inputs: names, Outputs: names}, "protobuf"},
		{a, Config{Path: filepath.Join(t.TempDir(), "absent.onnx"), Inputs: names, Outputs: names}, "absent.onnx"},
		{a, with(Config{Scope: other.Scope("other")}), "another allocator"},
		{a, with(Config{Stream: foreign}), "another allocator"},
		{a, with(Config{Stream: foreign, Scope: other.Scope("other")}), "another allocator"},
		{a, with(Config{Stream: retired}), "retired"},
		{a, with(Config{Stream: perThread}), "change threads"},
		{a, with(Config{CUDA: map[string]string{"no_such_option": "1"}}), "no_such_option"},
		{a, with(Config{Configure: func(*ort.SessionOptions) error { return errors.New("mine") }}), "mine"},
		{a, with(Config{Configure: appendCUDA}), "already been registered"},
	}
	for key := range refusedOptions {
		cases = append(cases, badCase{a, with(Config{CUDA: map[string]string{key: "1"}}), key + " cannot be set"})
	}
	for _, c := range cases {
		if s, err := NewSession(c.a, c.config); s != nil || err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want an error with %q", err, c.want)
		}
	}
	m := load(t, a, 16, Config{})
	for _, inputs := range [][]ort.Value{nil, {nil}} {
		if m.Run(inputs, []ort.Value{nil}) == nil {
			t.Errorf("the inputs %v gave no error", inputs)
		}
	}
	must(t, m.try(1, 1))
}

func appendCUDA(options *ort.SessionOptions) error {
	provider, err := ort.NewCUDAProviderOptions()
	if err != nil {
		return err
	}
	return errors.Join(options.AppendExecutionProviderCUDA(provider), provider.Destroy())
}

func TestEnvironmentComesAndGoes(t *testing.T) {
	if !onMock(t) {
		return
	}
	a := newAllocator(t, 0)
	must(t, ort.DestroyEnvironment())
	if _, err := NewSession(a, configOf(onnxmodel.New(1, width, width), Config{})); !errors.Is(err, ort.NotInitializedError) {
		t.Errorf("with no environment: %v", err)
	}
	must(t, ort.InitializeEnvironment())
	must(t, load(t, a, 16, Config{}).try(1, 1))
}

func TestABIIsTheEngines(t *testing.T) {
	include := filepath.Join(enginePrefix(t), "include/onnxruntime/core/session")
	cmd := exec.Command(testenv.Program(t, "gcc"), "-fsyntax-only", "-I.", "-isystem", include, "testdata/abi.c")
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}
