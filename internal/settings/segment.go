package settings

import "github.com/cualloc/cualloc/internal/units"

// As in PyTorch, large_segment_size_mb is the least value of the keys on splitting: a
// shared segment that counted as oversize could serve none of the requests that it is for.

const (
	keyLargeSegment = "large_segment_size_mb"
	// leastLargeSegment, in MiB, is just above the largest request that shares a segment.
	leastLargeSegment = 11
	// UsualLargeSegment is the default of that key, in bytes.
	UsualLargeSegment = 20 * units.MiB
)

// splitSize is a size that large_segment_size_mb bounds. Its key needs fitsLargeSegment.
func splitSize(at func(*Values) *int64) field[int64] {
	f := mebibytes(at, leastLargeSegment)
	f.wants = "a size of at least 20 MiB (less with a smaller " + keyLargeSegment + "), such as 128 (MiB) or 2GiB"
	return f
}

// fitsLargeSegment lets any size from 20 MiB pass, since stored traces may hold such settings and
// must replay. belowLargeSegment warns of them.
func fitsLargeSegment(v *Values, size int64) bool {
	return size >= min(v.LargeSegmentSize, UsualLargeSegment)
}

func belowLargeSegment(v *Values, size int64) string {
	return when(size < v.LargeSegmentSize, "is below "+keyLargeSegment+", which wastes memory, and PyTorch would refuse it")
}
