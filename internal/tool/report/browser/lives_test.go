package browser

import (
	"fmt"
	"strings"

	"github.com/chromedp/chromedp/kb"

	"github.com/cualloc/cualloc/internal/tool/replay"
	"github.com/cualloc/cualloc/internal/tool/report"
	"github.com/cualloc/cualloc/internal/tool/report/reporttest"
	"github.com/cualloc/cualloc/stats/snapshot"
)

// marked returns the shares of the chart's width between which a life is marked, or -1 and -1.
func (b tab) marked() [2]float64 {
	b.Helper()
	return eval[[2]float64](b, `(c => {
		const width = c.width - margin.left - margin.right, row = c.getContext("2d").getImageData(margin.left, margin.top + 2, width, 1).data;
		const hits = [...Array(width).keys()].filter(x => "#" + [...row.slice(4 * x, 4 * x + 3)].map(v => v.toString(16).padStart(2, "0")).join("") === colour("life"));
		return hits.length ? [hits[0] / width, (hits.at(-1) + 1) / width] : [-1, -1];
	})(byId("timeline"))`)
}

func (b tab) wantMarked(from, to float64) {
	b.Helper()
	if got := b.marked(); max(got[0]-from, from-got[0], got[1]-to, to-got[1]) > 0.005 {
		b.Errorf("the chart is marked over %.3f, want from %.3f to %.3f", got, from, to)
	}
}

func aBlockTellsItsLife(b tab) {
	r := reporttest.Recorder{Size: 100 * mib}
	r.Alloc(20*mib, "model.py:weights")
	scratch := r.Alloc(40*mib, "site-packages/torch/nn/linear.py:linear", "layers.py:project", "train.py:main")
	r.Alloc(10*mib, "model.py:head")
	r.Free(scratch, snapshot.Idle)
	r.Free(r.Alloc(10*mib, "model.py:copy"), snapshot.Pending)
	s := r.Snapshot()
	s.History[0] = s.History[0][1:] // 7 points
	b.open(ofSnapshot(b.T, "lives", s), 1200, 1800, "light")
	b.wantMarked(-1, -1)
	b.clickAt(b.at("#map", 0.5, 0.4))
	b.shows("#block", "40.00 MiB live", "At 0x10001400000,", "Allocated at event 0\n", "Freed at event 2, 2 events later", "layers.py:1 (project)\ntrain.py:1 (main)")
	b.wantMarked(1.0/7, 3.0/7)
	b.shows("#block .fork", "layers.py:1 (project)")
	b.click("#block summary")
	b.shows("#block", "torch/nn/linear.py")
	b.clickAt(b.at("#map", 0.5, 0.1))
	b.shows("#block", "At 0x10000000000,", "Allocated before the history began", "Still live at the end", "model.py:1 (weights)")
	b.wantMarked(0, 1)
	b.press("End")
	b.wantMarked(-1, -1)
	b.clickAt(b.at("#map", 0.5, 0.77))
	b.shows("#block", "waiting for another stream", "Allocated at event 4", "Freed at event 5", "model.py:1 (copy)")

	// Two buffers have one block in turn, and guard bytes come before each.
	const reused = "a 1 31457280 0\nf 1\ns\na 2 31457280 0\na 3 1024 0\nf 2\ns"
	b.open(ofText(b.T, reused, replay.Config{Capacity: replay.DefaultCapacity, Confs: []string{"debug:True"}}), 1200, 1800, "light")
	b.clickAt(b.at("#map", 0.5, 0.5))
	b.shows("#block", "Allocated at event 3, step 2", "Freed at event 5")
	b.clickAt(b.onChart(1.5 / 8))
	b.clickAt(b.at("#map", 0.5, 0.5))
	b.shows("#block", "Allocated at event 0, step 1", "Freed at event 1, 1 event later")
	b.wantMarked(1.0/8, 2.0/8)
}

// brief has 20,002 events. Buffer n of 10,000 has n KiB more than a MiB and lives for one event,
// and one of 2 MiB outlives them.
func brief() string {
	var text strings.Builder
	text.WriteString("a 0 2097152 0\n")
	for n := range 10_000 {
		fmt.Fprintf(&text, "a 1 %d 0\nf 1\n", mib+int64(n)<<10)
	}
	return text.String() + "f 0\n"
}

var briefOnce *report.Page

func briefPage(b tab) *report.Page {
	if briefOnce == nil {
		briefOnce = ofText(b.T, brief(), roomy)
	}
	return briefOnce
}

func aZoomedRange(b tab) {
	b.open(briefPage(b), 1200, 1800, "light")
	b.shows("#largest", "10.76 MiB\t19,999\t20,000")
	b.shows("#listed", "5 of 10,001 buffers allocated or freed in events 0 to 20,001")

	b.follow("zoom=10001-10031")
	b.shows("#window", "Events 10,000 to 10,029")
	b.shows("#largest", "5.90 MiB\t10,029\t10,030", "10,027\t10,028")
	b.shows("#listed", "5 of 15 buffers allocated or freed in")
	b.click("#throughout")
	b.shows("#longest tbody tr:first-child", "2.00 MiB\t0\t20,001")
	b.click("#more")
	b.shows("#listed", "16 of 16 buffers live in events 10,000 to 10,029")
	b.click("#largest tr:nth-child(2) button")
	b.keys("\t" + kb.Enter)
	b.shows("#buffer", "5.89 MiB at 0x", "Allocated at event 10,025", "Freed at event 10,026")
	b.wantMarked(25.0/30, 26.0/30)
	b.click("#buffer button")
	b.shows("#window", "Events 10,020 to 10,031")
}

func aFreeIsOneMoment(b tab) {
	r := reporttest.Recorder{Size: 100 * mib}
	for range 3 {
		r.Free(r.Alloc(20*mib, "model.py:forward"), snapshot.Idle)
	}
	b.open(ofSnapshot(b.T, "one stream", r.Snapshot()), 1200, 1800, "light")
	for point := range 10 {
		b.clickAt(b.onChart((float64(point) + 0.5) / 10))
		if text := b.text("#holders, #waste"); strings.Contains(text, "pending") {
			b.Errorf("%s: %s", b.text("#moment-title"), text)
		}
	}
	b.clickAt(b.onChart(0.25))
	b.shows("#moment", "At event 1", "Live\n0 B")
	b.click("#later")
	b.shows("#moment", "At event 2", "Live\n0 B", "Idle\n100.00 MiB")
}
