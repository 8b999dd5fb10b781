package tensor_test

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/tensor"
)

func TestValues(t *testing.T) {
	r := newRig(t)
	x := r.FromSlice([]float32{1, 5, 3, 4, 2, 6}, 2, 3)
	for name, c := range map[string]struct {
		got   value
		shape []int
		want  []float32
	}{
		"broadcast": {r.Sub(x, r.FromSlice([]float32{1, 2}, 2, 1)), []int{2, 3}, []float32{0, 4, 2, 2, 0, 4}},
		"transpose": {r.Transpose(x, 0, -1), []int{3, 2}, []float32{1, 4, 5, 2, 3, 6}},
		"slice":     {r.Reshape(r.Slice(x, 0, 1, 2), -1), []int{3}, []float32{4, 2, 6}},
		"sum":       {r.Sum(x, 0), []int{3}, []float32{5, 7, 9}},
		"mean":      {r.Mean(x), nil, []float32{3.5}},
		"max":       {r.Max(x, -1), []int{2}, []float32{5, 6}},
		"matmul":    {r.MatMul(x, r.Transpose(x, 0, 1)), []int{2, 2}, []float32{35, 32, 32, 56}},
		"embedding": {r.Embedding(r.Transpose(x, 0, 1), r.ArgMax(x, 1)), []int{2, 2}, []float32{5, 2, 3, 6}},
		"stencil":   {r.Stencil(x, [3][3]float32{1: {2: 1}, 2: {1: 10}}), []int{2, 3}, []float32{45, 23, 60, 2, 6, 0}},
	} {
		if near(t, name, r.floats(c.got), c.want, 1e-6); !slices.Equal(c.got.Shape(), c.shape) {
			t.Errorf("%s: got %v, want the shape %v", name, c.got, c.shape)
		}
	}
	if got, err := r.Transpose(r.Indices([]int32{1, 2, 3, 4}, 2, 2), 0, 1).Ints(); !slices.Equal(got, []int32{1, 3, 2, 4}) {
		t.Errorf("indices: %v, %v", got, err)
	}
	joined := r.Concat(0, r.Indices([]int32{2, 0}, 2), r.Indices([]int32{1}, 1))
	if got, err := joined.Ints(); !slices.Equal(got, []int32{2, 0, 1}) || !errors.Is(r.Embedding(x, joined).Err(), tensor.ErrShape) {
		t.Errorf("joined indices: %v, %v, or they have lost their range", got, err)
	}
}

func TestDropoutDropsItsShareAndKeepsNoMask(t *testing.T) {
	const n, rate = 40_000, 0.25
	r := newRig(t)
	ones := r.Full(1, n).RequireGrad()
	first, second := r.Dropout(r.random, ones, rate), r.Dropout(r.random, ones, rate)
	if r.buffers() != 3 {
		t.Errorf("%d buffers for an input and two results", r.buffers())
	}
	// A product has a mean of 1 only if its factors are independent.
	near(t, "means", []float32{
		r.item(r.Mean(first)), r.item(r.Mean(r.Mul(first, second))), r.item(r.Mean(r.Mul(r.Slice(first, 0, 1, n), r.Slice(first, 0, 0, n-1)))),
	}, []float32{1, 1, 1}, 0.01)
	near(t, "what is kept", r.floats(r.Max(first, 0)), []float32{1 / (1 - rate)}, 0)
	near(t, "a rate of 1", r.floats(r.Sum(r.Dropout(r.random, ones, 1))), []float32{0}, 0)
}

func TestWrongShapesAreErrors(t *testing.T) {
	r := newRig(t)
	x, row, indices := r.Full(1, 2, 3), r.Full(1, 3), r.Indices([]int32{0, 3}, 2)
	image, pair := r.Reshape(x, 1, 1, 2, 3), r.Full(1, 2)
	before := r.buffers()
	for i, got := range []value{
		r.FromSlice([]float32{1}, 2), r.Full(0, -1), r.Full(0, 0), r.Full(0, 1, 1, 1, 1, 1, 1, 1), r.Full(0, 1<<40, 1<<40),
		r.Indices([]int32{-1}, 1), r.Indices(nil), r.Add(x, r.Transpose(x, 0, 1)), r.Exp(indices), r.Reshape(x, 4, -1),
		r.Reshape(x, -1, -1), r.Reshape(x, 0, -1), r.Transpose(x, 0, 2), r.Slice(x, 1, 2, 4), r.Slice(x, 1, 1, 1), r.Sum(x, 1, -1),
		r.Max(x, -3), r.MatMul(x, x), r.MatMul(x, row), r.CrossEntropy(x, indices), r.CrossEntropy(x, row), r.Embedding(x, indices),
		r.LayerNorm(x, row, x), r.Stencil(row, [3][3]float32{}), indices.RequireGrad(), r.Softmax(r.Reshape(r.Slice(row, 0, 0, 1))),
		r.Concat(0), r.Concat(2, x, x), r.Concat(0, x, row), r.Concat(0, x, r.Transpose(x, 0, 1)), r.Concat(0, pair, indices),
		r.Conv2D(x, image, nil, 1, 0), r.Conv2D(image, x, nil, 1, 0), r.Conv2D(image, r.Transpose(image, 1, 2), nil, 1, 0),
		r.Conv2D(image, r.Transpose(image, 2, 3), nil, 1, 0), r.Conv2D(image, image, row, 1, 0), r.Conv2D(image, image, nil, 0, 0),
		r.Conv2D(image, image, nil, 1, -1), r.Conv2D(image, image, nil, 1, math.MaxInt), r.Conv2D(image, image, r.Slice(pair, 0, 0, 1), 1, math.MaxInt32),
		r.MaxPool2D(x, 1, 1, 0), r.MaxPool2D(image, 0, 1, 0), r.MaxPool2D(image, 3, 1, 0), r.MaxPool2D(image, 2, 1, 2), r.Dropout(r.random, indices, 0.5),
	} {
		// The error passes through later operations, and says where it began.
		_, err := r.Sum(r.Add(x, got)).Item()
		if !errors.Is(err, tensor.ErrShape) || err.Error() != got.Err().Error() || strings.Count(err.Error(), "tensor:") != 1 {
			t.Errorf("case %d: got %v", i, err)
		}
	}
	if r.buffers() > before {
		t.Errorf("failed operations hold %d buffers", r.buffers()-before)
	}
	for i, got := range []value{
		r.Exp(nil), r.Exp(&tensor.Tensor{}), r.Add(x, newRig(t).Full(1)), r.Normal(nil, 1, 1), r.Escape(x),
		r.Concat(0, x, nil), r.Dropout(nil, x, 0.5), r.Dropout(r.random, x, 1.5), r.Dropout(r.random, x, float32(math.NaN())),
		r.Apply(tensor.Operation{}, x), tensor.Failed(nil),
	} {
		if got.Err() == nil {
			t.Errorf("misuse %d gave %v", i, got)
		}
	}
}

func TestUseAfterFreeIsAnError(t *testing.T) {
	r := newRig(t)
	step := r.Scope.Scope("step")
	inner := step.Scope("inner")
	freed, closed, w := r.Full(1, 4), inner.Full(2, 4), r.Full(3, 4).RequireGrad()
	view, escaped := r.Slice(freed, 0, 1, 3), step.Escape(inner.Escape(inner.Full(5)))
	consumed := r.Exp(w)
	loss := r.Sum(consumed)
	must(t, errors.Join(freed.Free(), step.Close(), loss.Backward()))
	for why, err := range map[string]error{
		"it was freed": freed.Free(), "scope was closed": r.Exp(closed).Err(), "scope is closed": inner.Full(1).Err(),
		"Backward consumed it": consumed.Err(), "an earlier Backward": loss.Backward(),
	} {
		if !errors.Is(err, tensor.ErrFreed) || !strings.Contains(err.Error(), why) {
			t.Errorf("got %v, want %q", err, why)
		}
	}
	near(t, "what outlives them", append(r.floats(view), r.item(escaped)), []float32{1, 1, 5}, 0)
	must(t, r.Close())
	if text := fmt.Sprint(view, freed.Shape()); !strings.Contains(text, "root scope was closed") {
		t.Errorf("printed %s", text)
	}
}

func TestBackwardFreesActivationsAsItGoes(t *testing.T) {
	const depth, size = 20, 256 << 10
	r := newRig(t)
	w := r.Full(0.5, size/4).RequireGrad()
	x := w
	for range depth {
		x = r.Tanh(x)
	}
	loss := r.Sum(x)
	forward := r.memory.Allocated()
	r.memory.ResetPeaks()
	must(t, loss.Backward())
	if peak, left := r.memory.Stats().AllocatedBytes.All.Peak, r.memory.Allocated(); peak > forward+size+1024 || left != 2*size+512 {
		t.Errorf("%d bytes after the forward pass, %d at the peak and %d left", forward, peak, left)
	}
}

func TestOnlyAGraphKeepsItsInputs(t *testing.T) {
	r := newRig(t)
	w := r.Full(1, 8).RequireGrad()
	for name, c := range map[string]struct {
		open func(string) scope
		keep func(scope, value) value
		want int64
	}{
		"graph":   {r.Scope.Scope, func(_ scope, x value) value { return x }, 3},
		"Detach":  {r.Scope.Scope, scope.Detach, 1},
		"no grad": {r.NoGrad, func(_ scope, x value) value { return x }, 1},
	} {
		s := c.open("")
		result := s.Escape(c.keep(s, s.Sum(s.Exp(s.Exp(w)))))
		must(t, s.Close())
		held := r.buffers() - 1
		if must(t, result.Free()); held != c.want || r.buffers() != 1 {
			t.Errorf("%s: the result held %d buffers, want %d; %d are left", name, held, c.want, r.buffers())
		}
	}
}

func TestGradientsAccumulateWithoutSharing(t *testing.T) {
	r := newRig(t)
	a, b := r.Full(1, 2).RequireGrad(), r.Full(1, 2).RequireGrad()
	must(t, r.Sum(r.Scale(r.Add(a, b), 2)).Backward())
	first := r.Detach(a.Grad())
	must(t, r.Sum(a).Backward())
	must(t, r.Sum(a).Backward())
	near(t, "gradients", slices.Concat(r.floats(first), r.floats(a.Grad()), r.floats(b.Grad())), []float32{2, 2, 4, 4, 2, 2}, 0)
	if a.ZeroGrad(); a.Grad() != nil {
		t.Error("a gradient is left")
	}
}

func TestBackwardRefusesAGraphOlderThanAStep(t *testing.T) {
	r := newRig(t)
	w := r.Full(2).RequireGrad()
	sgd, err := r.SGD([]value{w}, 0.25, 0)
	must(t, err)
	old := r.Mul(w, w)
	must(t, errors.Join(r.Mul(w, w).Backward(), sgd.Step()))
	if err := old.Backward(); err == nil || r.item(w) != 1 || r.item(w.Grad()) != 4 {
		t.Errorf("got %v, with w = %v", err, r.item(w))
	}
}

func TestCollectorIsTheSafetyNet(t *testing.T) {
	r := newRigOn(t, sim.New(8*mib), "")
	x := r.Full(0, mib/4)
	for range 100 {
		x = r.Shift(x, 1)
	}
	if got := r.item(r.Mean(x)); got != 100 {
		t.Errorf("got %v", got)
	}
}

func TestTrainingGoesOnAfterRunningOutOfMemoryAnywhere(t *testing.T) {
	r := newRigOn(t, sim.New(64*mib), "no_caching:True")
	w := r.Normal(r.random, 0.1, 64, 64).RequireGrad()
	step := func(rows int) (forward, backward error) {
		s := r.Scope.Scope("step")
		defer func() { w.ZeroGrad(); must(t, s.Close()) }()
		product := s.MatMul(s.Full(1, rows, 64), w)
		hidden := s.Tanh(product)
		must(t, product.Free()) // so that the backward pass has the higher peak
		loss := s.Mean(s.Mul(hidden, s.Transpose(s.Transpose(hidden, 0, 1), 0, 1)))
		return loss.Err(), loss.Backward()
	}
	var inForward, inBackward int
	for rows := 40_000; rows < 100_000; rows += 16_000 {
		forward, backward := step(rows)
		if _, oom := errors.AsType[*allocator.OOMError](backward); backward != nil && !oom {
			t.Fatal(backward)
		} else if forward != nil {
			inForward++
		} else if oom {
			inBackward++
		}
		if _, err := step(10); err != nil || r.buffers() != 1 {
			t.Fatalf("after %d rows: %v, with %d buffers", rows, err, r.buffers())
		}
	}
	if inForward == 0 || inBackward == 0 {
		t.Errorf("%d failures in the forward pass and %d in the backward", inForward, inBackward)
	}
}

func TestScopeThatWasNeverMadeGivesErrors(t *testing.T) {
	x := newRig(t).Full(1, 2, 2)
	for _, s := range []scope{nil, {}, scope(nil).NoGrad("")} {
		for i, got := range []value{
			s.Full(1), s.FromSlice([]float32{1}), s.Exp(x), s.MatMul(x, x), s.LayerNorm(x, x, x), s.Mean(x), s.Escape(x),
			s.Concat(0, x), s.Conv2D(x, x, x, 1, 0), s.MaxPool2D(x, 1, 1, 0), s.Dropout(nil, x, 0), s.Apply(hypot, x, x),
		} {
			if got.Err() == nil {
				t.Errorf("case %d gave %v", i, got)
			}
		}
		if _, err := s.Adam(nil, 1); err == nil || s.Close() != nil {
			t.Errorf("Adam: %v; Close: %v", err, s.Close())
		}
	}
}
