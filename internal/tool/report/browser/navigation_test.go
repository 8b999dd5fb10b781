package browser

import (
	"fmt"
	"slices"
	"strings"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/cualloc/cualloc/internal/tool/replay"
)

// follow goes to a link into the page.
func (b tab) follow(hash string) {
	b.Helper()
	eval[bool](b, fmt.Sprintf(`new Promise(done => { addEventListener("hashchange", () => done(true)); location.hash = %q; })`, hash))
	b.settle()
}

func (b tab) reload() {
	b.Helper()
	b.do(chromedp.Reload())
	b.settle()
}

func aClickKeepsTheZoom(b tab) {
	b.open(briefPage(b), 1200, 1800, "light")
	b.follow("zoom=10001-10013")
	b.shows("#chart .legend", "a moment with a full map")
	dots := eval[[]int](b, `(c => [...Array(12).keys()].filter(i => c.getContext("2d")
		.getImageData(margin.left + (i + 0.5) / 12 * (c.width - margin.left - margin.right), c.height - margin.bottom - 1, 1, 1).data[0] === 255).map(i => 10001 + i))(byId("timeline"))`)
	points := eval[[]int](b, `drawing.moments.map(m => m.at).filter(at => at >= 10001 && at < 10013)`)
	if len(points) == 0 || !slices.Equal(dots, points) {
		b.Fatalf("there are dots at %d, and moments at %d", dots, points)
	}
	for point := 10_001; point < 10_013; point += 3 {
		spot := b.onChart((float64(point-10_001) + 0.5) / 12)
		tip := strings.Split(b.hover(spot), "\n")
		b.clickAt(spot)
		b.shows("#moment", "At "+strings.ToLower(tip[1]), "Live\n"+strings.TrimSuffix(tip[0], " live"))
		b.shows("#window", "Events 10,000 to 10,011")
	}
}

func betweenKeptMoments(b tab) {
	b.open(briefPage(b), 1200, 1800, "light")
	b.follow("zoom=10001-10013")
	b.clickAt(b.onChart(5.5 / 12))
	b.reload()
	b.shows("#moment", "At event 10,005", "only the buffers", "Live\n7.88 MiB", "buffers of 5.88 MiB", "buffers of 2.00 MiB")
	b.clickAt(b.at("#map", 0.5, 0.9))
	b.shows("#block", "5.88 MiB live", "At 0x", "Allocated at event 10,005", "Freed at event 10,006")
	b.click("#later")
	b.shows("#totals", "Largest idle block")

	// Lives do not say what sleeps, so here they cannot stand in for a moment.
	asleep := "# cualloc trace, format 2\npool 1 \"weights\" pages\na 9 41943040 0 1\nsleep 1\ns\n" + brief()
	b.open(ofText(b.T, asleep, replay.Config{Capacity: 256 * mib}), 1200, 1800, "light")
	point := eval[int](b, `drawing.moments.find((m, i, all) => m.at > 1000 && all[i + 1].at - m.at >= 10).at`)
	b.follow(fmt.Sprintf("zoom=%d-%d", point+1, point+13))
	window := b.text("#window")
	_, event, _ := strings.Cut(b.hover(b.onChart(0.3)), "The nearest moment kept is ")
	b.clickAt(b.onChart(0.3))
	b.shows("#moment", "At "+event, "This is the nearest moment kept", "asleep\n40.00 MiB")
	if event == "" || b.text("#window") != window {
		b.Errorf("the tip names the moment %q, and the click moved the window to %s", event, b.text("#window"))
	}
}

func focusStays(b tab) {
	b.open(ofText(b.T, stairs(), roomy), 1200, 1800, "light")
	for _, id := range []string{"zoom-in", "zoom-all", "zoom-in", "zoom-out"} {
		b.tabTo("#" + id)
		b.keys(kb.Enter + kb.Enter + kb.Enter)
		b.settle()
		if !eval[bool](b, fmt.Sprintf(`document.activeElement.matches("#%s[aria-disabled=true]")`, id)) {
			b.Errorf("at its limit, %s lost the focus", id)
		}
	}
}

func aReloadKeepsThePlace(b tab) {
	b.open(ofText(b.T, stairs(), roomy), 1200, 1800, "light")
	if hash := eval[string](b, `location.hash`); hash != "" {
		b.Errorf("the page opens with %q, so one written anew would not open at its own peak", hash)
	}
	// A busy browser can reload before any timer has run.
	eval[bool](b, `Boolean(window.setTimeout = () => 0)`)
	b.clickAt(b.onChart(stair(23)))
	b.drag(b.onChart(stair(40)), b.onChart(stair(59)))
	b.reload()
	b.shows("#moment-title", "At event 23")
	b.shows("#window", "Events 40 to 59")

	for hash, window := range map[string]string{"moment=24@7&zoom=90-9999999999": "", "moment=999@999&zoom=500-520": "Events 80 to 99", "zoom=9-2&moment=x": ""} {
		b.follow(hash)
		b.shows("#moment-title", "At the peak of live")
		if got := b.text("#window"); got != window {
			b.Errorf("%s: the window is %q, want %q", hash, got, window)
		}
	}
}
