package settings

import (
	"errors"
	"fmt"
	"math/bits"
	"strconv"
	"strings"

	"github.com/cualloc/cualloc/internal/units"
)

// maxDivisions fits an int on every platform.
const maxDivisions = 1 << 30

// divisions is PyTorch's table for roundup_power2_divisions.
//
// Each count of a list covers the sizes from its MiB to twice that. The first also covers all
// below, and ">" all above. Everything from 32 GiB up is one interval. A count of 0 or 1, or an
// interval left out, rounds only to 512 bytes. Lists from different sources are not merged.
func divisions(at func(*Values) *[16]int) field[[16]int] {
	return field[[16]int]{
		at:    at,
		wants: "a power of two, or a list of MiB:count such as [256:1,512:2,>:4]",
		read:  readDivisions,
		write: writeDivisions,
	}
}

// readDivisions fills the table entry by entry as PyTorch does, so lists that
// are out of order or repeated within one string mean what they mean there.
func readDivisions(s string, counts [16]int) ([16]int, error) {
	list, isList := strings.CutPrefix(s, "[")
	if !isList {
		n, ok := readCount(s)
		fill(counts[:], n)
		return counts, allowIf(ok && n > 0)
	}
	list, closed := strings.CutSuffix(list, "]")
	if !closed {
		return counts, errors.New("the list has no closing ]")
	}
	words := strings.FieldsFunc(list, func(r rune) bool { return strings.ContainsRune(":=,;", r) })
	if len(words)%2 != 0 {
		return counts, errNotAllowed
	}
	interval, first := 0, true
	for ; len(words) > 0; words = words[2:] {
		n, ok := readCount(words[1])
		if !ok {
			return counts, fmt.Errorf("the count %s is neither 0 nor a power of two up to 2^30", quote(words[1]))
		}
		if words[0] == ">" {
			fill(counts[interval+1:], n)
			continue
		}
		size, err := units.ParseIn(words[0], units.MiB)
		if err != nil || size < units.MiB || !isPowerOfTwo(size) {
			return counts, fmt.Errorf("the size %s is not a power of two of at least 1 MiB", quote(words[0]))
		}
		interval = min(bits.TrailingZeros64(uint64(size/units.MiB)), len(counts)-1)
		if first {
			fill(counts[:interval], n)
		}
		counts[interval], first = n, false
	}
	return counts, nil
}

func readCount(s string) (int, bool) {
	n, err := wholeNumber(s)
	return n, err == nil && (n == 0 || isPowerOfTwo(n) && n <= maxDivisions)
}

func fill(counts []int, n int) {
	for i := range counts {
		counts[i] = n
	}
}

// writeDivisions folds the leading run into the first entry and the trailing one into ">".
func writeDivisions(counts [16]int) string {
	first, top := 0, counts[len(counts)-1]
	for first < len(counts)-1 && counts[first+1] == counts[0] {
		first++
	}
	if first == len(counts)-1 {
		return strconv.Itoa(top)
	}
	last := len(counts) - 1
	for counts[last] == top {
		last--
	}
	var entries []string
	for i := first; i <= last; i++ {
		if counts[i] != 0 || i == first || i == last {
			entries = append(entries, fmt.Sprintf("%d:%d", 1<<i, counts[i]))
		}
	}
	if top != 0 {
		entries = append(entries, fmt.Sprintf(">:%d", top))
	}
	return "[" + strings.Join(entries, ",") + "]"
}
