package tune

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cualloc/cualloc/internal/settings"
)

// candidate is a choice of settings. With no field set it is PyTorch's defaults.
type candidate struct {
	auto         bool // our defaults
	pages        bool
	slack        string
	pageSize     string
	segmentSlack string
	splitMiB     int
	divisions    int
	threshold    float64
	fraction     float64
}

// candidates has the plainer settings first, so that those win ties.
var candidates = []candidate{
	{auto: true},
	{},
	{pages: true},
	{splitMiB: 2048}, {splitMiB: 1024}, {splitMiB: 512}, {splitMiB: 256}, {splitMiB: 128}, {splitMiB: 64}, {splitMiB: 32},
	{divisions: 16}, {divisions: 8}, {divisions: 4}, {divisions: 2},
	{threshold: 0.8}, {threshold: 0.6},
	{segmentSlack: "0.1"}, {segmentSlack: "0.03"}, {segmentSlack: "0.01"},
	{pages: true, slack: "0.1"}, {pages: true, slack: "0.01"}, {pages: true, slack: "0"},
	{pages: true, pageSize: "8MiB"}, {pages: true, pageSize: "2MiB"},
	{splitMiB: 512, divisions: 8}, {splitMiB: 128, divisions: 16},
	{splitMiB: 512, threshold: 0.8},
	{threshold: 0.6, fraction: 0.99}, // the form in which PyTorch collects
}

// Candidates returns how many settings [Run] tries.
func Candidates() int { return len(candidates) }

// Confs returns those settings, the plainer first.
func Confs() []string {
	confs := make([]string, len(candidates))
	for i, c := range candidates {
		confs[i] = c.conf()
	}
	return confs
}

// ForPyTorch returns conf without the setting that is PyTorch's default anyway.
func ForPyTorch(conf string) string {
	return strings.Join(slices.DeleteFunc(strings.Split(conf, ","), func(s string) bool { return s == settings.PyTorchPolicy }), ",")
}

// conf needs no quoting in a shell.
func (c candidate) conf() string {
	var parts []string
	add := func(set bool, key string, value any) {
		if set {
			parts = append(parts, fmt.Sprint(key, ":", value))
		}
	}
	add(c.pages, "expandable_segments", "True")
	add(!c.pages && !c.auto, "expandable_segments", "False")
	add(c.slack != "", "page_slack", c.slack)
	add(c.pageSize != "", "page_size", c.pageSize)
	add(c.segmentSlack != "", "segment_slack", c.segmentSlack)
	add(c.splitMiB > 0, "max_split_size_mb", c.splitMiB)
	add(c.divisions > 0, "roundup_power2_divisions", c.divisions)
	add(c.threshold > 0, "garbage_collection_threshold", c.threshold)
	add(c.fraction > 0, "per_process_memory_fraction", c.fraction)
	return strings.Join(parts, ",")
}
