package snapshot

import (
	"errors"
	"fmt"
	"io"

	"github.com/cualloc/cualloc/internal/format/pickle"
)

// Limits on what Read accepts, beyond those of the pickle itself.
const (
	newestFormat = 1
	maxDevices   = 1 << 10
	maxKeys      = 256     // in one segment, block, event or frame
	maxRecords   = 1 << 25 // segments, blocks, events and annotations
	maxFrames    = 1 << 25 // in all distinct stacks
	maxSizeSum   = 1 << 61 // so that no sum of sizes overflows

	// A file may hold spareRecords, and one more for each bytesPerRecord of its size.
	// Only one that lists the same objects over and over has more.
	spareRecords   = 1 << 21
	bytesPerRecord = 8
)

// Read decodes a snapshot of PyTorch's, of any age, or one of ours. It takes a pickle
// of protocol 2 to 5, not compressed, of up to 1 GiB, and needs time and memory in
// step with its size. Unknown keys are ignored, and unknown actions kept.
//
// In the result, the blocks of a segment cover it exactly, no size is negative, and
// equal origins are one pointer. Annotated optimizer steps are [Step] events.
func Read(r io.Reader) (*Snapshot, error) {
	doc, err := pickle.Decode(r)
	if err != nil {
		return nil, err
	}
	in := &reader{doc: doc, recordLimit: min(spareRecords+doc.Bytes/bytesPerRecord, maxRecords)}
	in.origins = newOriginTable(in)
	s := in.snapshot()
	if in.err != nil {
		return nil, in.err
	}
	s.Overstated = in.overstated
	return s, nil
}

// reader turns a document into a snapshot. Its first error sticks.
type reader struct {
	doc                  *pickle.Document
	origins              *originTable
	records, recordLimit int64
	sizeSum              int64
	overstated           int
	err                  error
}

func (r *reader) failf(format string, args ...any) {
	if r.err == nil {
		r.err = fmt.Errorf(format, args...)
	}
}

// failedIn reports whether there is an error, and adds its place to it.
func (r *reader) failedIn(what string, index int) bool {
	if r.err != nil {
		r.err = fmt.Errorf("%s %d: %w", what, index, r.err)
	}
	return r.err != nil
}

func (r *reader) snapshot() *Snapshot {
	doc, root, s := r.doc, r.doc.Root, &Snapshot{}
	if doc.Kind(root) == pickle.List {
		s.Segments = r.segments(root)
		return s
	}
	format := r.integer(doc.Get(root, "cualloc_format"), "cualloc_format")
	segments, traces := doc.Get(root, "segments"), doc.Get(root, "device_traces")
	switch {
	case format > newestFormat:
		r.failf("the snapshot has cualloc format %d, and this version reads up to %d: upgrade cualloc", format, newestFormat)
	case doc.Kind(root) != pickle.Dict:
		r.failf("not a memory snapshot: the pickle holds %s", doc.Kind(root))
	case doc.Kind(segments) == pickle.None && doc.Kind(traces) == pickle.None:
		r.err = errors.New(`not a memory snapshot: the pickle has neither "segments" nor "device_traces"`)
	}
	if r.err != nil {
		return nil
	}
	if s.Native = format > 0; s.Native {
		r.poolsAndQuotas(root, s)
		s.ChangedToPages = r.flag(doc.Get(root, changedKey))
	}
	settings := doc.Get(root, "allocator_settings")
	if s.Conf = doc.Text(doc.Get(settings, "PYTORCH_CUDA_ALLOC_CONF")); s.Conf == "" {
		s.Conf = doc.Text(doc.Get(settings, "PYTORCH_ALLOC_CONF"))
	}
	s.Pinned = r.pinned(doc.Get(root, pinnedKey))
	if s.Segments = r.segments(segments); r.err == nil {
		s.History = r.history(traces, doc.Get(root, "external_annotations"), s.Native)
	}
	return s
}

// list returns a list of records, and counts them against the limit. None is empty.
func (r *reader) list(v pickle.Value, name string) []pickle.Value {
	if kind := r.doc.Kind(v); kind != pickle.List && kind != pickle.None {
		r.failf("%q is %s, not a list", name, kind)
	}
	items := r.doc.Items(v)
	if r.records += int64(len(items)); r.records > r.recordLimit {
		r.failf("the snapshot expands to more than the limit of %d segments, blocks and events for its size", r.recordLimit)
	}
	if r.err != nil {
		return nil
	}
	return items
}

// fields yields the keys and values of a record, except values that are None.
func (r *reader) fields(record pickle.Value) func(yield func(string, pickle.Value) bool) {
	return func(yield func(string, pickle.Value) bool) {
		entries := r.doc.Entries(record)
		if kind := r.doc.Kind(record); kind != pickle.Dict {
			r.failf("found %s where a memory snapshot has a dict", kind)
		} else if len(entries) > 2*maxKeys {
			r.failf("a dict has more than the limit of %d keys", maxKeys)
		}
		for i := 0; i < len(entries) && r.err == nil; i += 2 {
			if !r.isNone(entries[i+1]) && !yield(r.doc.Text(entries[i]), entries[i+1]) {
				return
			}
		}
	}
}

func (r *reader) isNone(v pickle.Value) bool { return r.doc.Kind(v) == pickle.None }

// integer reads a whole number. None is 0.
func (r *reader) integer(v pickle.Value, name string) int64 {
	n, ok := r.doc.Int(v)
	if !ok && !r.isNone(v) {
		r.failf("%q is %s, not a whole number", name, r.doc.Kind(v))
	}
	return n
}

// handle reads an address or a stream, which some builds write as signed.
func (r *reader) handle(v pickle.Value, name string) uint64 {
	r.integer(v, name)
	bits, _ := r.doc.Bits(v)
	return bits
}

func (r *reader) size(v pickle.Value, name string) int64 {
	n := r.integer(v, name)
	if n < 0 {
		r.failf("%q is negative: %d", name, n)
	}
	return n
}

// checkRange lets callers add size to addr, and to other sizes, without overflow.
func (r *reader) checkRange(addr Addr, size int64) {
	if addr+Addr(size) < addr {
		r.failf("it runs past the last address")
	}
	if size > maxSizeSum-r.sizeSum {
		r.failf("sizes add up to more than the limit of 2^61 bytes")
	}
	r.sizeSum += size
}

func (r *reader) device(v pickle.Value) int {
	n := r.integer(v, "device")
	if n < 0 || n >= maxDevices {
		r.failf("device %d is not between 0 and the limit of %d", n, maxDevices-1)
		return 0
	}
	return int(n)
}
