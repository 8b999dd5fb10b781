package safetensors

import (
	"encoding/binary"
	"fmt"
	"io"
	"math"
)

// pieceElements bounds the memory that converting takes.
const pieceElements = 1 << 14

// toFloat32 has the types that convert, each with a function from an element's bytes to the bits of a float32.
var toFloat32 = map[string]func(element []byte) uint32{
	"F16":  func(e []byte) uint32 { return widenHalf(binary.LittleEndian.Uint16(e)) },
	"BF16": func(e []byte) uint32 { return uint32(binary.LittleEndian.Uint16(e)) << 16 },
	"F64": func(e []byte) uint32 {
		return math.Float32bits(float32(math.Float64frombits(binary.LittleEndian.Uint64(e))))
	},
}

// IsFloat reports whether [ReadF32] takes a type.
func IsFloat(elementType string) bool { return elementType == F32 || toFloat32[elementType] != nil }

// ReadF32 fills out with little-endian float32s, from as many elements of r. F16 and BF16 convert
// exactly, and F64 to the nearest float32, which may be infinite.
func ReadF32(out []byte, r io.Reader, elementType string) error {
	if elementType == F32 {
		_, err := io.ReadFull(r, out)
		return err
	}
	convert, size := toFloat32[elementType], int(elementBits[elementType]/8)
	if convert == nil {
		return fmt.Errorf("the type %s does not convert to %s", Quote(elementType), F32)
	}
	piece := make([]byte, size*min(len(out)/4, pieceElements))
	for len(out) >= 4 {
		n := min(len(out)/4, pieceElements)
		if _, err := io.ReadFull(r, piece[:n*size]); err != nil {
			return err
		}
		for i := range n {
			binary.LittleEndian.PutUint32(out[4*i:], convert(piece[i*size:]))
		}
		out = out[4*n:]
	}
	return nil
}

// widenHalf converts IEEE 754's binary16: a sign, 5 bits of exponent with a bias of 15, and 10 of fraction.
func widenHalf(half uint16) uint32 {
	sign, exponent, fraction := uint32(half>>15)<<31, uint32(half>>10&0x1f), uint32(half&0x3ff)
	switch exponent {
	case 0: // zero or subnormal
		return sign | math.Float32bits(float32(fraction)*0x1p-24)
	case 0x1f: // infinity or NaN
		return sign | 0xff<<23 | fraction<<13
	}
	return sign | (exponent-15+127)<<23 | fraction<<13
}
