package tensor_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/internal/format/safetensors"
	"github.com/cualloc/cualloc/internal/testenv"
	"github.com/cualloc/cualloc/tensor"
)

type named = map[string]*tensor.Tensor

func checkpointPath(t *testing.T) string { return filepath.Join(t.TempDir(), "model.safetensors") }

func openCheckpoint(t *testing.T, path string) *tensor.Checkpoint {
	t.Helper()
	c, err := tensor.OpenCheckpoint(path)
	must(t, err)
	t.Cleanup(func() { must(t, c.Close()) })
	return c
}

// descend takes steps down the sum of tanh w, and returns the losses.
func (r rig) descend(w *tensor.Tensor, o *tensor.Optimizer, steps int) (losses []float32) {
	for range steps {
		loss := r.Sum(r.Tanh(w))
		must(r.t, errors.Join(loss.Backward(), o.Step()))
		o.ZeroGrad()
		losses = append(losses, r.item(loss))
	}
	return losses
}

func TestResumedLossesAreTheSame(t *testing.T) {
	r, path := newRig(t), checkpointPath(t)
	for name, optimizer := range map[string]func([]*tensor.Tensor, float32) (*tensor.Optimizer, error){
		"Adam": r.Adam,
		"SGD":  func(p []*tensor.Tensor, rate float32) (*tensor.Optimizer, error) { return r.SGD(p, rate, 0.9) },
	} {
		w, fresh := r.Normal(r.random, 1, 3, 5).RequireGrad(), r.Full(0, 3, 5).RequireGrad()
		first, err1 := optimizer([]*tensor.Tensor{w}, 0.1)
		second, err2 := optimizer([]*tensor.Tensor{fresh}, 7)
		must(t, errors.Join(err1, err2))
		r.descend(w, first, 3)
		must(t, tensor.Save(path, named{"w": w}, first, nil))
		must(t, openCheckpoint(t, path).Load(named{"w": fresh}, second))
		if got, want := r.descend(fresh, second, 4), r.descend(w, first, 4); !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", name, got, want)
		}
	}
}

func TestViewsAndLargeTensorsAreSaved(t *testing.T) {
	r, path := newRig(t), checkpointPath(t)
	const long = 4*mib + 3 // past one chunk
	large := r.Full(1, long)
	must(t, r.Slice(large, 0, long-2, long).CopyFrom(r.Full(2)))
	must(t, tensor.Save(path, named{"large": large, "view": r.Transpose(r.FromSlice([]float32{1, 2, 3, 4}, 2, 2), 0, 1)}, nil, nil))
	c, loaded := openCheckpoint(t, path), named{}
	for name, shape := range c.Shapes() {
		loaded[name] = r.Full(0, shape...)
	}
	must(t, c.Load(loaded, nil))
	near(t, "view", r.floats(loaded["view"]), []float32{1, 3, 2, 4}, 0)
	near(t, "large", r.floats(r.Slice(loaded["large"], 0, long-4, long)), []float32{1, 1, 2, 2}, 0)
}

func TestOtherFloatsLoad(t *testing.T) {
	r, path := newRig(t), checkpointPath(t)
	const long = 4*mib + 2 // past one chunk
	data := map[string][]byte{
		"large": append(make([]byte, 2*long-4), 0x80, 0x3f, 0x00, 0xc0), "w": {0x00, 0x3c, 0x00, 0xc0},
		"optimizer.w.step": make([]byte, 8), "optimizer.lr": binary.LittleEndian.AppendUint64(nil, math.Float64bits(0.1)),
	}
	var file bytes.Buffer
	must(t, safetensors.Write(&file, safetensors.Header{Entries: []safetensors.Entry{
		{Name: "large", Type: "BF16", Shape: []int{long}}, {Name: "w", Type: "F16", Shape: []int{2}},
		{Name: "optimizer.w.step", Type: "I64"}, {Name: "optimizer.lr", Type: "F64"},
	}}, func(e safetensors.Entry) error { _, err := file.Write(data[e.Name]); return err }))
	must(t, os.WriteFile(path, file.Bytes(), 0o600))
	large, w := r.Full(7, long), r.Full(7, 2).RequireGrad()
	sgd, err := r.SGD([]value{w}, 7, 0)
	must(t, err)
	must(t, openCheckpoint(t, path).Load(named{"large": large, "w": w}, sgd))
	near(t, "BF16, F16 and F64", slices.Concat(r.floats(r.Slice(large, 0, long-3, long)), r.floats(w), []float32{sgd.LearningRate}), []float32{0, 1, -2, 1, -2, 0.1}, 0)
}

func TestRefusedLoadChangesNothing(t *testing.T) {
	r, path := newRig(t), checkpointPath(t)
	must(t, tensor.Save(path, named{"a": r.Full(1, 2), "b": r.Full(1, 2, 2)}, nil, nil))
	c, a := openCheckpoint(t, path), r.Full(0, 2).RequireGrad()
	adam, err := r.Adam([]*tensor.Tensor{a}, 1)
	must(t, err)
	for want, err := range map[string]error{
		`"c": the file has no`:   c.Load(named{"a": a, "c": a}, nil),
		"the file has F32 [2 2]": c.Load(named{"a": a, "b": r.Full(0, 4)}, nil),
		"not in order":           c.Load(named{"a": a, "b": r.Transpose(r.Full(0, 2, 2), 0, 1)}, nil),
		"is nil":                 c.Load(named{"a": a, "b": nil}, nil),
		"optimizer.a.exp_avg":    c.Load(named{"a": a}, adam),
		"not among":              c.Load(nil, adam),
		"does not come from":     new(tensor.Checkpoint).Load(named{"a": a}, nil),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	near(t, "a", r.floats(a), []float32{0, 0}, 0)
	if _, err := tensor.OpenCheckpoint(t.TempDir()); err == nil {
		t.Error("a folder was opened")
	}
}

func TestFailedSaveKeepsTheOldFile(t *testing.T) {
	dev := sim.New(64 * mib)
	r, path := newRigOn(t, dev, ""), checkpointPath(t)
	must(t, os.WriteFile(path, []byte("old"), 0o600))
	a := r.Full(1, 2)
	dev.FailNext(sim.CallCopy, cudaext.ErrOutOfMemory)
	err := tensor.Save(path, named{"a": a}, nil, nil)
	content, _ := os.ReadFile(path)
	if files, _ := os.ReadDir(filepath.Dir(path)); err == nil || string(content) != "old" || len(files) != 1 {
		t.Errorf("got %v, and %q among %v", err, content, files)
	}
}

func TestPythonReadsOursAndWeReadIts(t *testing.T) {
	python := testenv.Variable(t, "CUALLOC_SAFETENSORS_PYTHON", "a Python with safetensors and NumPy")
	r, ours, theirs := newRig(t), checkpointPath(t), checkpointPath(t)
	w := r.Full(0, 2, 2).RequireGrad()
	adam, err := r.Adam([]*tensor.Tensor{w}, 0.25)
	must(t, err)
	r.descend(w, adam, 3)
	must(t, w.CopyFrom(r.FromSlice([]float32{1, -2, 0.5, 4}, 2, 2)))
	must(t, tensor.Save(ours, named{"w": w}, adam, map[string]string{"note": "<é>"}))

	cmd := exec.CommandContext(t.Context(), python, "-X", "utf8", "testdata/safetensors/rewrite.py", ours, theirs)
	got, err := cmd.CombinedOutput()
	const want = `optimizer.lr float32 ()
optimizer.w.exp_avg float32 (2, 2)
optimizer.w.exp_avg_sq float32 (2, 2)
optimizer.w.step int64 ()
w float32 (2, 2)
[[1.0, -2.0], [0.5, 4.0]] 3 {'note': '<é>'}
`
	if err != nil || string(bytes.ReplaceAll(got, []byte("\r"), nil)) != want {
		t.Fatalf("%v\n%s", err, got)
	}
	c := openCheckpoint(t, theirs)
	adam.LearningRate = 0
	must(t, c.Load(named{"w": w}, adam))
	near(t, "w", r.floats(w), []float32{2, -4, 1, 8}, 0)
	for name, want := range map[string][]float32{"halves": {1, -0x1p-24, 65504}, "doubles": {0.1, -1e-40, 3e38}} {
		loaded := r.Full(0, 3)
		must(t, c.Load(named{name: loaded}, nil))
		if got := r.floats(loaded); !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", name, got, want)
		}
	}
	if err := c.Load(named{"integers": r.Full(0, 3)}, nil); !errors.Is(err, tensor.ErrShape) || adam.LearningRate != 0.25 || c.Metadata()["note"] != "<é>" {
		t.Errorf("got %v, a rate of %v and %v", err, adam.LearningRate, c.Metadata())
	}
}
