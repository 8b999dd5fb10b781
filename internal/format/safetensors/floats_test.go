package safetensors_test

import (
	"bytes"
	"encoding/binary"
	"math"
	"testing"

	"github.com/cualloc/cualloc/internal/format/safetensors"
)

// defined returns the value of 16 bits by the definition of IEEE 754.
func defined(bits, fractionBits int) float64 {
	top := 1<<(15-fractionBits) - 1
	sign, exponent, fraction := float64(1-2*(bits>>15)), bits>>fractionBits&top, math.Ldexp(float64(bits%(1<<fractionBits)), -fractionBits)
	switch {
	case exponent == top && fraction != 0:
		return math.NaN()
	case exponent == top:
		return sign * math.Inf(1)
	case exponent == 0:
		return sign * math.Ldexp(fraction, 1-top/2)
	}
	return sign * math.Ldexp(1+fraction, exponent-top/2)
}

func TestEveryValueOf16BitsConvertsExactly(t *testing.T) {
	var all []byte
	for bits := range 1 << 16 {
		all = binary.LittleEndian.AppendUint16(all, uint16(bits))
	}
	out := make([]byte, 4<<16)
	for name, fractionBits := range map[string]int{"F16": 10, "BF16": 7} {
		if err := safetensors.ReadF32(out, bytes.NewReader(all), name); err != nil {
			t.Fatal(err)
		}
		for bits := range 1 << 16 {
			got, want := float64(math.Float32frombits(binary.LittleEndian.Uint32(out[4*bits:]))), defined(bits, fractionBits)
			if math.Float64bits(got) != math.Float64bits(want) && (!math.IsNaN(got) || !math.IsNaN(want)) {
				t.Fatalf("%s %#04x: got %v, want %v", name, bits, got, want)
			}
		}
	}
	if safetensors.ReadF32(out, bytes.NewReader(all[1:]), "F16") == nil || safetensors.ReadF32(out, bytes.NewReader(all), "I16") == nil {
		t.Error("too few bytes, or integers, were read")
	}
}
