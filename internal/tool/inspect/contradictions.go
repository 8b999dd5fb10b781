package inspect

import (
	"fmt"

	"github.com/cualloc/cualloc/internal/text"
	"github.com/cualloc/cualloc/internal/units"
	"github.com/cualloc/cualloc/stats/snapshot"
)

// Contradictions says where a snapshot has more bytes requested than reserved, which no allocator can.
// The peaks are those of its devices' histories.
func Contradictions(s *snapshot.Snapshot, peaks ...*Peak) (warnings []string) {
	if s.Overstated > 0 {
		warnings = append(warnings, fmt.Sprintf("the snapshot has %s with more bytes requested than reserved, so it is damaged or was edited: the block's size stands for the request",
			text.Count(s.Overstated, "block")))
	}
	for _, p := range peaks {
		if p != nil && p.Requested > p.Reserved {
			warnings = append(warnings, fmt.Sprintf("the history has %s requested at once and never more than %s reserved, so events are missing or wrong, and its peaks cannot be trusted",
				units.Format(p.Requested), units.Format(p.Reserved)))
		}
	}
	return warnings
}
