package onnx

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	ort "github.com/yalue/onnxruntime_go"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/allocator/alloctest"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/mockcuda"
	"github.com/cualloc/cualloc/internal/mockcuda/cudart"
	"github.com/cualloc/cualloc/internal/testenv"
	"github.com/cualloc/cualloc/internal/testenv/onnxmodel"
)

func enginePrefix(t *testing.T) string {
	return testenv.Variable(t, "CUALLOC_ONNXRUNTIME", "what .ci/engines/install prints")
}

// onMock runs the test in a child process, where the engine runs on the mock runtime, and
// reports whether this is that process. There the test fails if the engine launches a kernel,
// breaks a rule of the driver or takes memory from cudaMalloc. The one byte that the provider
// allocates and frees when it is appended, to start the runtime, does not count.
func onMock(t *testing.T, env ...string) bool {
	t.Helper()
	lib := filepath.Join(enginePrefix(t), "lib")
	if !testenv.InChild(t, append(env, "LD_LIBRARY_PATH="+cudart.Dir(t, lib))...) {
		return false
	}
	mockcuda.Load(t)
	ort.SetSharedLibraryPath(filepath.Join(lib, "libonnxruntime.so"))
	must(t, ort.InitializeEnvironment(ort.WithLogLevelFatal()))
	t.Cleanup(func() {
		if mallocs, skipped := cudart.Counters(t); cudart.MallocBytes(t) != mallocs || skipped != 0 {
			t.Errorf("%d bytes in %d calls of cudaMalloc, and %d skipped kernels", cudart.MallocBytes(t), mallocs, skipped)
		}
		must(t, ort.DestroyEnvironment())
	})
	return true
}

// newAllocator returns one that fails the test if anything is live at its end.
func newAllocator(t *testing.T, ordinal int, options ...allocator.Option) *allocator.Allocator {
	t.Helper()
	dev, err := cudaext.Open(ordinal)
	must(t, err)
	t.Cleanup(func() { must(t, dev.Close()) })
	return alloctest.New(t, dev, options...)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

const width = 4 // of every model's input and output

// model is a session, and what it should compute.
type model struct {
	*Session
	want onnxmodel.Model
}

func configOf(m onnxmodel.Model, config Config) Config {
	config.Data, config.Inputs, config.Outputs = m.Bytes(), []string{onnxmodel.Input}, []string{onnxmodel.Output}
	return config
}

// load returns a model with one hidden layer: hidden x 32 bytes of weights, and hidden x 4 of
// scratch for each row.
func load(t *testing.T, a allocator.Source, hidden int, config Config) model {
	t.Helper()
	return loadModel(t, a, onnxmodel.New(uint64(hidden), width, hidden, width), config)
}

func loadModel(t *testing.T, a allocator.Source, want onnxmodel.Model, config Config) model {
	t.Helper()
	session, err := NewSession(a, configOf(want, config))
	must(t, err)
	t.Cleanup(func() { must(t, session.Destroy()) })
	return model{session, want}
}

// try runs a batch, and fails unless the numbers are right.
func (m model) try(seed uint64, rows int) error { return m.tryWith(m.Run, seed, rows) }

// wait is try with RunContext.
func (m model) wait(ctx context.Context, seed uint64, rows int) error {
	return m.tryWith(func(inputs, outputs []ort.Value) error { return m.RunContext(ctx, inputs, outputs) }, seed, rows)
}

func (m model) tryWith(run func(inputs, outputs []ort.Value) error, seed uint64, rows int) (err error) {
	x := onnxmodel.Values(seed, rows*width)
	input, err := ort.NewTensor(ort.NewShape(int64(rows), width), x)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, input.Destroy()) }()
	outputs := []ort.Value{nil}
	if err := run([]ort.Value{input}, outputs); err != nil {
		return err
	}
	if got, want := outputs[0].(*ort.Tensor[float32]).GetData(), m.want.Apply(x); !slices.Equal(got, want) {
		err = fmt.Errorf("wrong numbers; the first row is %v, want %v", got[:width], want[:width])
	}
	return errors.Join(err, outputs[0].Destroy())
}

func oomOf(t *testing.T, err error, cause allocator.Cause) *allocator.OOMError {
	t.Helper()
	oom, ok := errors.AsType[*allocator.OOMError](err)
	if !ok || oom.Cause != cause {
		t.Fatalf("got %v, want an OOMError of cause %s", err, cause)
	}
	return oom
}

func held(a *allocator.Allocator) map[string]int64 {
	bytes := map[string]int64{}
	for _, h := range a.Holders() {
		bytes[h.Label] += h.Bytes
	}
	return bytes
}
