package allocator

import "github.com/cualloc/cualloc/internal/track/holders"

// Holder is the live buffers that share a label and a site. Either may be empty.
//
// A label is cut at 200 characters, those of its parents included. After 4,096 different labels
// the rest count as "(other labels)". A stack keeps 64 frames, and after 65,536 different stacks
// new ones go unrecorded.
type Holder struct {
	Label string
	// Site is "file:line (function)" of the call into this library. It is known only
	// with the setting record_stacks.
	Site    string
	Buffers int64
	Bytes   int64 // after rounding
}

func (h Holder) String() string { return holders.Summary(h).String() }

// Holders returns who holds the live buffers, largest first. They add up to the
// allocated bytes, and those that sleep or overflowed. It walks no blocks.
func (a *Allocator) Holders() []Holder { return holdersFrom(a.heap.Holders()) }

func holdersFrom(list []holders.Summary) []Holder {
	return convert(list, func(s holders.Summary) Holder { return Holder(s) })
}

func summaries(list []Holder) []holders.Summary {
	return convert(list, func(h Holder) holders.Summary { return holders.Summary(h) })
}

func convert[From, To any](list []From, f func(From) To) (converted []To) {
	for _, each := range list {
		converted = append(converted, f(each))
	}
	return converted
}
