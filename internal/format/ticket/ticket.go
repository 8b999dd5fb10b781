// Package ticket is the bytes by which one process tells another where a buffer lies.
//
// They are a magic word and a version, which every later version must keep in place, the
// fields of [wire] in little-endian order, and a CRC-32 of all that. The checksum finds
// accidents, not forgeries.
package ticket

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"math/rand/v2"

	"github.com/cualloc/cualloc/internal/lease"
	"github.com/cualloc/cualloc/internal/optional"
)

const (
	magic   = "cualloc\x00"
	version = 2
)

// Ticket is a part of a segment. The zero value stands for the empty buffer.
type Ticket struct {
	Device       string // its UUID
	Handle       optional.MemoryHandle
	Offset, Size int64
	Lease        lease.ID
	// Local says that this process wrote the bytes. Decode sets it.
	Local bool
}

type wire struct {
	Process      uint64
	Device       [40]byte
	Handle       optional.MemoryHandle
	Offset, Size int64
	Lease        lease.ID
}

// process is random, since processes in different containers can have one PID.
var process = rand.Uint64()

// Encode returns the bytes to send.
func (t Ticket) Encode() []byte {
	w := wire{Process: process, Handle: t.Handle, Offset: t.Offset, Size: t.Size, Lease: t.Lease}
	copy(w.Device[:], t.Device)
	data, _ := binary.Append(append([]byte(magic), version), binary.LittleEndian, w) // its size is fixed
	return binary.LittleEndian.AppendUint32(data, crc32.ChecksumIEEE(data))
}

// Decode is the reverse of Encode, or says what is wrong with data.
func Decode(data []byte) (Ticket, error) {
	var w wire
	rest, ours := bytes.CutPrefix(data, []byte(magic))
	end := len(magic) + 1 + binary.Size(w)
	switch {
	case !ours || len(rest) == 0:
		return Ticket{}, fmt.Errorf("these %d bytes are not from Buffer.Export", len(data))
	case rest[0] != version:
		return Ticket{}, fmt.Errorf("the bytes are of version %d, and this release reads version %d", rest[0], version)
	case len(data) != end+crc32.Size:
		return Ticket{}, fmt.Errorf("there are %d bytes, and Buffer.Export gave %d", len(data), end+crc32.Size)
	}
	_, _ = binary.Decode(rest[1:], binary.LittleEndian, &w) // there are enough
	if crc32.ChecksumIEEE(data[:end]) != binary.LittleEndian.Uint32(data[end:]) ||
		w.Offset < 0 || w.Size < 0 || w.Offset > math.MaxInt64-w.Size || w.Lease >= lease.Limit {
		return Ticket{}, errors.New("the bytes are damaged")
	}
	return Ticket{string(bytes.TrimRight(w.Device[:], "\x00")), w.Handle, w.Offset, w.Size, w.Lease, w.Process == process}, nil
}
