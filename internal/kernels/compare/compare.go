// Package compare checks every operation of package kernels on a device. Each
// case must agree with a naive float64 reference and with the Go twin, must
// touch nothing but its outputs, and must give the same bits at other addresses
// and with a smaller grid. It is plain code, so that a program can run it on a GPU.
package compare

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"unsafe"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/internal/fault"
	"github.com/cualloc/cualloc/internal/kernels"
)

const (
	// memoryBytes holds the arrays of any one case.
	memoryBytes = 4 << 20
	// guardLength elements of poison lie on each side of an array.
	guardLength = 64
	// Results may differ by relativeError of their size, plus a case's slack.
	relativeError = 1e-5
	// exact is the slack of a case whose bits must be right.
	exact = -1
)

// poison is a NaN, so that it spreads to any result that reads it.
var poison = math.Float32frombits(0x7fc0dead)

// example is one launch, with the results that it should have.
type example struct {
	name   string
	arrays [][]float32 // before the launch, outputs first
	want   [][]float32 // the outputs after it
	slack  float64     // for results that are small differences of larger terms
	launch func(r *kernels.Runner, s cudaext.Stream, p []cudaext.Ptr) error
}

func examples() []example {
	return slices.Concat(mapExamples(), viewExamples(), reduceExamples(), matMulExamples(),
		rowExamples(), gatherExamples(), stencilExamples(), adamExamples(),
		convolutionExamples(), poolingExamples(), dropoutExamples())
}

// Run returns nil if every operation is right on dev, or else the first mistake
// of each case that failed. It takes 4 MiB of the device and gives it back.
func Run(dev cudaext.Device) (err error) {
	simulator := sim.New(2 * memoryBytes)
	defer func() { err = errors.Join(err, simulator.Err(), simulator.Close()) }()
	twin, err := newBench(simulator)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, twin.close()) }()
	device, err := newBench(dev)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, device.close()) }()

	var mistakes []error
	for _, e := range examples() {
		if err := e.check(device, twin); err != nil {
			mistakes = append(mistakes, fmt.Errorf("%s: %w", e.name, err))
			if fault.IsSticky(err) {
				break
			}
		}
	}
	return errors.Join(mistakes...)
}

func (e example) check(device, twin *bench) error {
	const fewBlocks = 3
	got, err := device.run(e, 0, math.MaxInt64)
	if err != nil {
		return err
	}
	again, err := device.run(e, 1, fewBlocks)
	if err != nil {
		return err
	}
	twins, err := twin.run(e, 2, math.MaxInt64)
	if err != nil {
		return fmt.Errorf("the twin: %w", err)
	}
	for i := range e.want {
		err := errors.Join(
			differ("the reference", got[i], e.want[i], e.slack),
			differ("the twin", got[i], twins[i], e.slack),
			differ("a run at other addresses on fewer blocks", got[i], again[i], exact))
		if err != nil {
			return fmt.Errorf("output %d: %w", i, err)
		}
	}
	return nil
}

func differ(other string, got, want []float32, slack float64) error {
	for i := range want {
		if !agree(got[i], want[i], slack) {
			return fmt.Errorf("element %d is %v (%#x), and %s has %v (%#x)",
				i, got[i], math.Float32bits(got[i]), other, want[i], math.Float32bits(want[i]))
		}
	}
	return nil
}

func agree(got, want float32, slack float64) bool {
	g, w := float64(got), float64(want)
	switch {
	case slack == exact:
		return math.Float32bits(got) == math.Float32bits(want)
	case math.IsNaN(w):
		return math.IsNaN(g)
	case math.IsInf(w, 0):
		return g == w
	}
	return math.Abs(g-w) <= relativeError*math.Abs(w)+slack
}

// bench is what a device needs to run examples.
type bench struct {
	dev    cudaext.Device
	runner *kernels.Runner
	memory cudaext.Ptr
	stream cudaext.Stream
}

func newBench(dev cudaext.Device) (*bench, error) {
	runner, err := kernels.New(dev)
	if err != nil {
		return nil, err
	}
	memory, err := dev.Alloc(memoryBytes)
	if err != nil {
		return nil, errors.Join(err, runner.Close())
	}
	stream, err := dev.CreateStream()
	if err != nil {
		return nil, errors.Join(err, runner.Close(), dev.Free(memory))
	}
	return &bench{dev, runner, memory, stream}, nil
}

func (b *bench) close() error {
	return errors.Join(b.runner.Close(), b.dev.DestroyStream(b.stream), b.dev.Free(b.memory))
}

// run returns the outputs of e, having moved each array on by shift elements.
func (b *bench) run(e example, shift int, blocks int64) ([][]float32, error) {
	var (
		before   []float32
		starts   []int
		pointers []cudaext.Ptr
	)
	for _, array := range e.arrays {
		before = append(before, unwritten(guardLength+shift)...)
		starts, pointers = append(starts, len(before)), append(pointers, b.memory.Add(4*int64(len(before))))
		before = append(before, array...)
	}
	before = append(before, unwritten(guardLength)...)
	after := make([]float32, len(before))

	b.runner.LimitBlocks(blocks)
	if err := b.dev.CopyToDevice(b.memory, bytesOf(before), b.stream); err != nil {
		return nil, err
	}
	if err := e.launch(b.runner, b.stream, pointers); err != nil {
		return nil, err
	}
	if err := b.dev.CopyToHost(bytesOf(after), b.memory, b.stream); err != nil {
		return nil, err
	}
	outputs := make([][]float32, len(e.want))
	for i := range outputs {
		outputs[i] = after[starts[i]:][:len(e.arrays[i])]
		copy(before[starts[i]:], outputs[i])
	}
	if err := differ("the memory before the launch", after, before, exact); err != nil {
		return nil, fmt.Errorf("wrote outside its outputs: %w", err)
	}
	return outputs, nil
}

func bytesOf(v []float32) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(v))), 4*len(v))
}
