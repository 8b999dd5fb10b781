package cudaext

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"unsafe"
)

// The driver is given no length with a module's image: it reads PTX up to a zero byte, and a
// binary as far as its headers say. So a file that was cut short must never reach it.

const (
	elfMagic    = "\x7fELF"
	fatbinMagic = "\x50\xed\x55\xba"
)

var errCutShort = errors.New("its headers reach past its end, so it is cut short or damaged")

// moduleImage returns a copy of image that the driver can read.
func moduleImage(image string) (*byte, error) {
	kind, check := "cubin", checkCubin
	switch {
	case strings.HasPrefix(image, elfMagic):
	case strings.HasPrefix(image, fatbinMagic):
		kind, check = "fatbin", checkFatbin
	default:
		return cString("the image is no cubin or fatbin, and as PTX it", image)
	}
	words := make([]uint64, len(image)/8+1) // aligned for the headers' fields
	start := (*byte)(unsafe.Pointer(&words[0]))
	aligned := unsafe.Slice(start, len(image))
	copy(aligned, image)
	if err := check(aligned); err != nil {
		return nil, fmt.Errorf("the %s of %d bytes: %w: %w", kind, len(image), err, ErrInvalidValue)
	}
	return start, nil
}

func holds(image []byte, offset, size uint64) bool {
	return offset <= uint64(len(image)) && size <= uint64(len(image))-offset
}

// checkCubin checks that an ELF file is for a GPU, and has all of its tables and sections.
func checkCubin(image []byte) error {
	const (
		headerBytes, sectionBytes         = 64, 64
		class64, littleEndian, machineGPU = 2, 1, 190
		// Sections of these types, and some of NVIDIA's own, have a size but no bytes in the file.
		unused, noBits, firstVendorType = 0, 8, 0x70000000
	)
	le := binary.LittleEndian
	if len(image) < headerBytes {
		return errCutShort
	}
	if image[4] != class64 || image[5] != littleEndian || le.Uint16(image[18:]) != machineGPU {
		return errors.New("it is not 64-bit code for a GPU; compile with nvcc -cubin or -fatbin")
	}
	segments, segmentsBytes := le.Uint64(image[32:]), uint64(le.Uint16(image[54:]))*uint64(le.Uint16(image[56:]))
	sections, step, count := le.Uint64(image[40:]), uint64(le.Uint16(image[58:])), uint64(le.Uint16(image[60:]))
	if !holds(image, segments, segmentsBytes) || step < sectionBytes || !holds(image, sections, step) {
		return errCutShort
	}
	if count == 0 { // too many for the header, so the first section has the number
		count = le.Uint64(image[sections+32:])
	}
	for at := sections; count > 0; at, count = at+step, count-1 {
		if !holds(image, at, step) {
			return errCutShort
		}
		kind, offset, size := le.Uint32(image[at+4:]), le.Uint64(image[at+24:]), le.Uint64(image[at+32:])
		if kind != unused && kind != noBits && kind < firstVendorType && !holds(image, offset, size) {
			return errCutShort
		}
	}
	return nil
}

// checkFatbin checks that a fatbin has all of its entries. It and each of them start with a header,
// which has its own length and that of what follows.
func checkFatbin(image []byte) error {
	const leastHeader = 16
	le := binary.LittleEndian
	if len(image) < leastHeader {
		return errCutShort
	}
	header, size := uint64(le.Uint16(image[6:])), le.Uint64(image[8:])
	if header < leastHeader || !holds(image, header, size) {
		return errCutShort
	}
	for entries := image[header:][:size]; len(entries) > 0; entries = entries[header+size:] {
		if len(entries) < leastHeader {
			return errCutShort
		}
		if header, size = uint64(le.Uint32(entries[4:])), le.Uint64(entries[8:]); header < leastHeader || !holds(entries, header, size) {
			return errCutShort
		}
	}
	return nil
}
