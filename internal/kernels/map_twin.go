package kernels

import "math"

// runLength is how many strided elements are gathered at a time, so that each
// operation needs only one loop, over contiguous elements.
const runLength = 512

// nanoseconds is roughly what an element costs.
func (op MapOp) nanoseconds() int64 {
	switch op {
	case Exp, Log, Tanh, Sigmoid, GELU, GELUGrad:
		return 5
	}
	return 1
}

func mapTwin(op MapOp, w *walk, out, a, b []float32, scalar float32) {
	outermost := w.Rank - 1
	parallel(w.Dims[outermost], elements(w.Dims[:w.Rank]...)*op.nanoseconds(), func(from, to int64) {
		part := *w
		part.Dims[outermost] = to - from
		var at [3]int64
		for i := range at {
			at[i] = from * w.Strides[i][outermost]
		}
		mapPart(op, &part, at, out, a, b, scalar)
	})
}

// mapPart walks w from the given offsets of out, a and b.
func mapPart(op MapOp, w *walk, at [3]int64, out, a, b []float32, scalar float32) {
	var (
		buffers [3][runLength]float32
		index   [MaxDims]int64
	)
	stepOut, stepA, stepB := w.Strides[0][0], w.Strides[1][0], w.Strides[2][0]
	for {
		for done := int64(0); done < w.Dims[0]; done += runLength {
			n := min(runLength, w.Dims[0]-done)
			x := gatherRun(buffers[1][:n], a, at[1]+done*stepA, stepA)
			y := gatherRun(buffers[2][:n], b, at[2]+done*stepB, stepB)
			first := at[0] + done*stepOut
			if stepOut == 1 {
				mapRun(op, out[first:][:n], x, y, scalar)
				continue
			}
			mapRun(op, buffers[0][:n], x, y, scalar)
			for i, v := range buffers[0][:n] {
				out[first+int64(i)*stepOut] = v
			}
		}
		if !w.nextRow(&index, &at) {
			return
		}
	}
}

// nextRow advances the outer indices, and the operands' offsets with them.
func (w *walk) nextRow(index *[MaxDims]int64, at *[3]int64) bool {
	for d := int64(1); d < w.Rank; d++ {
		move := int64(1)
		if index[d]+1 == w.Dims[d] {
			move = -index[d]
		}
		index[d] += move
		for i := range at {
			at[i] += move * w.Strides[i][d]
		}
		if move == 1 {
			return true
		}
	}
	return false
}

// gatherRun returns len(buffer) elements of v, in place if they are contiguous.
func gatherRun(buffer, v []float32, first, step int64) []float32 {
	switch {
	case len(v) == 0: // not an input of this operation
	case step == 1:
		return v[first:][:len(buffer)]
	case step == 0:
		fill(buffer, v[first])
	default:
		for i := range buffer {
			buffer[i] = v[first]
			first += step
		}
	}
	return buffer
}

func mapRun(op MapOp, out, a, b []float32, scalar float32) {
	if op.inputs() == 2 {
		binaryRun(op, out, a, b, scalar)
	} else {
		unaryRun(op, out, a, scalar)
	}
}

func unaryRun(op MapOp, out, a []float32, scalar float32) {
	a = a[:len(out)]
	switch op {
	case Fill:
		fill(out, scalar)
	case Copy:
		copy(out, a)
	case Scale:
		for i, x := range a {
			out[i] = x * scalar
		}
	case Shift:
		for i, x := range a {
			out[i] = x + scalar
		}
	case Exp:
		for i, x := range a {
			out[i] = float32(exp(float64(x)))
		}
	case Log:
		for i, x := range a {
			out[i] = float32(math.Log(float64(x)))
		}
	case Sqrt:
		for i, x := range a {
			out[i] = float32(math.Sqrt(float64(x)))
		}
	case Tanh:
		for i, x := range a {
			out[i] = float32(tanh(float64(x)))
		}
	case Sigmoid:
		for i, x := range a {
			out[i] = float32(1 / (1 + exp(-float64(x))))
		}
	case ReLU:
		for i, x := range a {
			out[i] = zeroIf(x <= 0, x)
		}
	case GELU:
		for i, v := range a {
			x := float64(v)
			out[i] = float32(x / (1 + exp(-x*(geluLinear+geluCubic*x*x))))
		}
	}
}

func binaryRun(op MapOp, out, a, b []float32, scalar float32) {
	a, b = a[:len(out)], b[:len(out)]
	switch op {
	case Add:
		for i, x := range a {
			out[i] = x + b[i]
		}
	case Sub:
		for i, x := range a {
			out[i] = x - b[i]
		}
	case Mul:
		for i, x := range a {
			out[i] = x * b[i]
		}
	case Div:
		for i, x := range a {
			out[i] = x / b[i]
		}
	case AddScaled:
		for i, x := range a {
			out[i] = x + scalar*b[i]
		}
	case SqrtGrad:
		for i, y := range b {
			out[i] = a[i] / (2 * y)
		}
	case TanhGrad:
		for i, y := range b {
			out[i] = a[i] * (1 - y*y)
		}
	case SigmoidGrad:
		for i, y := range b {
			out[i] = a[i] * y * (1 - y)
		}
	case ReLUGrad:
		for i, y := range b {
			out[i] = zeroIf(y <= 0, a[i])
		}
	case GELUGrad:
		for i, v := range b {
			x := float64(v)
			gate := 1 / (1 + exp(-x*(geluLinear+geluCubic*x*x)))
			out[i] = a[i] * float32(gate+gate*(1-gate)*x*(geluLinear+3*geluCubic*x*x))
		}
	}
}

// zeroIf works on the bits, so that it compiles to no branch: signs are unpredictable.
func zeroIf(condition bool, x float32) float32 {
	bits := math.Float32bits(x)
	if condition {
		bits = 0
	}
	return math.Float32frombits(bits)
}
