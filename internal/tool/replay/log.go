package replay

import (
	"strconv"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/format/trace/line"
)

// Entry is the state after one event.
type Entry struct {
	Index     int
	Op        line.Op
	ID        uint64      // 0 unless the event names an allocation
	Address   cudaext.Ptr // likewise
	Allocated int64
	Reserved  int64 // as the device has charged it
	Live      int64 // as [trace.Trace.PeakLive] counts it
	Grew      bool  // the driver handed out a new range of addresses
}

// AppendLine appends "INDEX OP ID ADDRESS ALLOCATED RESERVED" and a newline.
func (e Entry) AppendLine(b []byte) []byte {
	b = strconv.AppendInt(b, int64(e.Index), 10)
	b = append(append(b, ' '), e.Op.String()...)
	b = strconv.AppendUint(append(b, ' '), e.ID, 10)
	b = strconv.AppendUint(append(b, " 0x"...), uint64(e.Address), 16)
	b = strconv.AppendInt(append(b, ' '), e.Allocated, 10)
	b = strconv.AppendInt(append(b, ' '), e.Reserved, 10)
	return append(b, '\n')
}
