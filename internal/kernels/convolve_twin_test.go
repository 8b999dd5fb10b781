package kernels

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// A blur of a photograph, whose whole matrix would take 62 GiB of the host.
func TestATwinUnfoldsLittleAtOnce(t *testing.T) {
	c, err := Convolution{1, 1, 1, Window{Height: 2048, Width: 2048, Rows: 63, Columns: 63, Stride: 1, Padding: 31}}.checked()
	if err != nil {
		t.Fatal(err)
	}
	if got := len(c.newBand().matrix); got > maxUnfolded {
		t.Errorf("a band has %d elements, want at most %d", got, maxUnfolded)
	}
}

func TestBandsGiveTheResultsOfTheWholeMatrix(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	size := func(most int64) int64 { return 1 + random.Int64N(most) }
	integers := func(n int64) []float32 { // so that sums are exact in any order
		v := make([]float32, n)
		for i := range v {
			v[i] = float32(random.IntN(9) - 4)
		}
		return v
	}
	for range 200 {
		shape := Convolution{size(2), size(2), size(3), Window{3 + size(5), 3 + size(5), size(4), size(4), size(3), size(4) - 1}}
		whole, err := shape.checked()
		if err != nil {
			t.Fatal(err)
		}
		terms, places := whole.unfolded()
		banded := whole
		banded.unfoldLimit = size(terms * places)
		in, weights, grad := integers(whole.input), integers(whole.weights), integers(whole.output)
		results := func(c convolution) []float32 {
			out, inGrad, weightGrad := integers(c.output), integers(c.input), integers(c.weights)
			c.forward(out, in, weights)
			c.inputGrad(inGrad, grad, weights)
			c.weightGrad(weightGrad, grad, in)
			return slices.Concat(out, inGrad, weightGrad)
		}
		if !slices.Equal(results(banded), results(whole)) {
			t.Fatalf("%+v differs in bands of %d elements", shape, banded.unfoldLimit)
		}
	}
}
