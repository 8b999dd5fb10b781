package kernels

import "github.com/cualloc/cualloc/cudaext"

// MaxDims is the highest rank that Map takes.
const MaxDims = 6

// Operand is a strided view. A stride of 0 broadcasts.
type Operand struct {
	Ptr     cudaext.Ptr
	Strides [MaxDims]int64
}

// MapOp is a function of the elements a and b and of a scalar.
type MapOp int32

// The values are those of MapOp in cuda/map.cu. In the gradients, a is the
// gradient that comes in.
const (
	Fill MapOp = iota // scalar

	Copy    // a, bit for bit, so indices too
	Scale   // a * scalar
	Shift   // a + scalar
	Exp     // e^a
	Log     // the natural logarithm of a
	Sqrt    // the square root of a
	Tanh    // tanh a
	Sigmoid // 1 / (1 + e^-a)
	ReLU    // max(a, 0); NaN stays NaN
	GELU    // in its tanh form

	Add         // a + b
	Sub         // a - b
	Mul         // a * b
	Div         // a / b
	AddScaled   // a + scalar * b
	SqrtGrad    // b is the output
	TanhGrad    // b is the output
	SigmoidGrad // b is the output
	ReLUGrad    // b is the output
	GELUGrad    // b is the input

	mapOps
)

// inputs returns how many of a and b the operation reads.
func (op MapOp) inputs() int {
	switch {
	case op == Fill:
		return 0
	case op < Add:
		return 1
	}
	return 2
}

// walk is the index space of a Map, innermost dimension first, and is laid out
// as Walk in cuda/map.cu.
type walk struct {
	Rank    int64 // at least 1
	Dims    [MaxDims]int64
	Strides [3][MaxDims]int64 // of out, a and b
}

// Map sets each element of out to op of the same elements of a and b. It
// ignores the operands that op does not read. out may be exactly a or b.
func (r *Runner) Map(s cudaext.Stream, op MapOp, dims []int64, out, a, b Operand, scalar float32) error {
	if op < 0 || op >= mapOps {
		return invalid("there is no map operation %d", op)
	}
	count := elements(dims...)
	if len(dims) > MaxDims || count < 0 {
		return invalid("a map takes at most %d dimensions, none negative, and 2^56 elements", MaxDims)
	}
	operands := [...]Operand{out, a, b}
	clear(operands[1+op.inputs():])
	arrays := make([]array, len(operands))
	for i, o := range operands[:1+op.inputs()] {
		arrays[i] = array{o.Ptr, o.reach(dims)}
	}
	for d, size := range dims {
		if count > 0 && size > 1 && out.Strides[d] == 0 {
			return invalid("the output of a map is broadcast along dimension %d", d)
		}
	}
	w := collapse(dims, &operands)
	return r.run(s, launch{
		kernel: "map", blocks: threadEach(count),
		args:  []any{out.Ptr, operands[1].Ptr, operands[2].Ptr, w, count, int32(op), scalar},
		reads: arrays[1:], writes: arrays[:1],
		twin: func(in, out [][]float32) { mapTwin(op, &w, out[0], in[0], in[1], scalar) },
	})
}

// reach returns the elements from the operand's first to its last, or -1.
func (o Operand) reach(dims []int64) int64 {
	length := int64(1)
	for d, size := range dims {
		if size == 0 {
			return 0
		}
		last := elements(size-1, o.Strides[d])
		if last < 0 {
			return -1
		}
		length += last
	}
	return elements(length)
}

// collapse drops dimensions of size 1 and joins those that every operand steps
// through evenly.
func collapse(dims []int64, operands *[3]Operand) walk {
	var w walk
	for d := len(dims) - 1; d >= 0; d-- {
		if dims[d] == 1 {
			continue
		}
		joins := w.Rank > 0
		for i := range operands {
			joins = joins && operands[i].Strides[d] == w.Strides[i][w.Rank-1]*w.Dims[w.Rank-1]
		}
		if joins {
			w.Dims[w.Rank-1] *= dims[d]
			continue
		}
		w.Dims[w.Rank] = dims[d]
		for i := range operands {
			w.Strides[i][w.Rank] = operands[i].Strides[d]
		}
		w.Rank++
	}
	if w.Rank == 0 {
		w.Rank, w.Dims[0] = 1, 1
	}
	return w
}
