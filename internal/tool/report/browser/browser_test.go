package browser

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/cualloc/cualloc/internal/tool/replay"
	"github.com/cualloc/cualloc/internal/tool/report/reporttest"
	"github.com/cualloc/cualloc/internal/units"
	"github.com/cualloc/cualloc/stats/snapshot"
)

var screenshot = flag.Bool("screenshot", false, "renew docs/images/report.png")

const mib = units.MiB

var roomy = replay.Config{Capacity: replay.DefaultCapacity}

// TestInChromium starts one browser for all its parts, since that is what takes time.
func TestInChromium(t *testing.T) {
	browser := newTab(t)
	for _, part := range []struct {
		name string
		run  func(tab)
	}{
		{"text stays text", textStaysText},
		{"each moment is named", eachMomentIsNamed},
		{"each failure is offered", eachFailureIsOffered},
		{"a click shows its moment", aClickShowsItsMoment},
		{"steps are marked", stepsAreMarked},
		{"one spike in a million", oneSpikeInAMillion},
		{"an early failure", anEarlyFailure},
		{"callers by share", callersByShare},
		{"a choice stays", aChoiceStays},
		{"keyboard", keyboard},
		{"touch", touch},
		{"idle blocks", idleBlocks},
		{"next steps", nextSteps},
		{"a recorded run", aRecordedRun},
		{"a block tells its life", aBlockTellsItsLife},
		{"a zoomed range", aZoomedRange},
		{"a free is one moment", aFreeIsOneMoment},
		{"a click keeps the zoom", aClickKeepsTheZoom},
		{"between kept moments", betweenKeptMoments},
		{"focus stays", focusStays},
		{"a reload keeps the place", aReloadKeepsThePlace},
		{"small holders light up", smallHoldersLightUp},
		{"past a failure", pastAFailure},
		{"peak reserved", peakReserved},
		{"extremes", extremes},
	} {
		t.Run(part.name, func(t *testing.T) { part.run(tab{t, browser.ctx}) })
	}
	if *screenshot {
		browser.renewScreenshot()
	}
}

func textStaysText(b tab) {
	frames := []snapshot.Frame{{Function: reporttest.Hostile, File: reporttest.Hostile + ".py", Line: 7}}
	page := ofSnapshot(b.T, reporttest.Hostile, reporttest.HalfLive(&snapshot.Origin{Label: reporttest.Hostile, Frames: frames}))
	for scheme, width := range map[string]int64{"light": 1200, "dark": 340} {
		b.open(page, width, 2400, scheme)
		if !b.painted("map", 0.5, 0.02, "c0") || !b.painted("map", 0.5, 0.98, "idle") || !b.painted("timeline", 0.75, 0.8, "live") {
			b.Errorf("%s: the map or the chart is not painted", scheme)
		}
		b.want(b.hover(b.at("#map", 0.5, 0.2)), "32.00 MiB live", "<img src=x onerror=", "segment of 64.00 MiB")
		b.want(b.hover(b.at("#map", 0.5, 0.9)), "32.00 MiB idle", "<img src=x")
		b.want(b.hover(b.onChart(0.8)), "32.00 MiB live", "64.00 MiB reserved")
		b.click("tr.holder")
		b.shows("tr.holder", "</script><img src=x", `\u202e`)
		b.shows(".caller ol", "</script><img src=x", ".py:7")
		if eval[bool](b, `"ran" in window || document.querySelectorAll("img, script").length !== 2`) {
			b.Errorf("%s: a label became markup", scheme)
		}
		if eval[bool](b, `document.documentElement.scrollWidth > innerWidth`) {
			b.Errorf("%s: the page is wider than a window of %d", scheme, width)
		}
	}
}

// At 40 GiB, gnn has its two peaks far apart.
func eachMomentIsNamed(b tab) {
	b.open(ofRecorded(b.T, "gnn", 40*units.GiB), 1200, 1600, "light")
	b.shows(".figures", "Peak live", "22.90 GiB")
	b.shows("#moment", "At the peak of live memory", "Event ", ", step ", "Live\n22.90 GiB")
	held := eval[float64](b, `[...document.querySelectorAll("tr.holder td:nth-child(3)")]
		.map(e => e.innerText.split(" ")).reduce((sum, [n, unit]) => sum + n * 1024 ** "BKMG".indexOf(unit[0]), 0) / 2 ** 30`)
	if held < 22.85 || held > 23 {
		b.Errorf("the holders at the peak have %.2f GiB", held)
	}

	share := eval[float64](b, `drawing.moments[drawing.landmarks[0].moment].at / drawing.moments.at(-1).at`)
	for _, miss := range []float64{-3, 0, 3} {
		s := b.onChart(share)
		b.want(b.hover(spot{s.x + miss, s.y}), "22.90 GiB live")
	}

	b.press("Peak reserved")
	peak := strings.Split(b.text(".figures > :nth-child(2)"), "\n")[1]
	b.shows("#moment", "At the peak of reserved memory", "Reserved\n"+peak)
	b.shows("#landmarks [aria-pressed=true]", "Peak reserved")
	b.clickAt(b.onChart(share))
	b.shows("#moment", "At the peak of live memory", "Live\n22.90 GiB")
	b.press("End")
	b.shows("#moment-title", "At the end")
}

func eachFailureIsOffered(b tab) {
	failing := func(times int64) *snapshot.Snapshot {
		r := reporttest.Recorder{Size: 64 * mib}
		for i := range times {
			r.Alloc(mib, "model.py:forward")
			r.Add(snapshot.Event{Action: snapshot.OutOfMemory, Size: (100 + i) * mib})
		}
		return r.Snapshot()
	}
	b.open(ofSnapshot(b.T, "two", failing(2)), 1200, 1600, "light")
	b.shows("#moment", "At failure 2 of 2", "101.00 MiB was requested", "Live\n2.00 MiB")
	b.press("Failure 1")
	b.shows("#moment", "At failure 1 of 2", "100.00 MiB was requested", "Live\n1.00 MiB")

	b.open(ofSnapshot(b.T, "thirty", failing(30)), 1200, 1600, "light")
	b.tabTo("select")
	b.keys(kb.ArrowUp + kb.ArrowUp)
	b.shows("#moment", "At failure 28 of 30", "127.00 MiB was requested", "Live\n28.00 MiB")
}

// stairs has 100 events: in each of 10 steps, 9 buffers that are never freed.
func stairs() string {
	var text strings.Builder
	for i := range 90 {
		if fmt.Fprintf(&text, "a %d %d 0\n", i, mib); i%9 == 8 {
			text.WriteString("s\n")
		}
	}
	return text.String()
}

// stair returns the middle of an event of stairs, as a share of the chart.
func stair(event float64) float64 { return (event + 1.5) / 101 }

func aClickShowsItsMoment(b tab) {
	b.open(ofText(b.T, stairs(), roomy), 1200, 1600, "light")
	b.clickAt(b.onChart(stair(23)))
	b.shows("#moment", "At event 23, step 3", "Live\n22.00 MiB", "from step 1", "from step 2", "from step 3\n\t4\t4.00 MiB")
	b.click("#later")
	b.shows("#moment", "At event 24, step 3", "Live\n23.00 MiB")

	b.drag(b.onChart(stair(40)), b.onChart(stair(59)))
	b.shows("#window", "Events 40 to 59")
	b.shows("#moment-title", "At event 24")
	b.clickAt(b.onChart(0.01))
	b.shows("#moment", "At event 40, step 5", "Live\n37.00 MiB")
	b.clickAt(b.at("#pan", 0.99, 0.5))
	b.shows("#window", "Events 80 to 99")
	b.click("#zoom-all")
	b.want(b.hover(b.onChart(0.001)), "0 B live", "The start")
}

func stepsAreMarked(b tab) {
	b.open(ofText(b.T, stairs(), roomy), 1200, 1600, "light")
	b.want(b.hover(b.onChart(stair(19))), "Event 19, step 2")
	b.want(b.hover(b.onChart(stair(20))), "Event 20, step 3")
	// The band under the plot has a cell for each.
	cells := eval[int](b, `(c => c.getContext("2d").getImageData(margin.left, c.height - margin.bottom + 7, c.width - margin.left, 1).data
		.filter((_, i) => i % 4 === 3).join(" ").replace(/\b255( 255)+/g, "cell").split("cell").length - 1)(byId("timeline"))`)
	if cells != 10 {
		b.Errorf("%d steps are marked, want 10", cells)
	}
}

func oneSpikeInAMillion(b tab) {
	b.open(ofText(b.T, reporttest.MillionEvents(), roomy), 1200, 1600, "light")
	b.want(b.hover(b.onChart(0.249)), "1.00 GiB live", "Event 246,914")
	b.clickAt(b.onChart(0.8))
	b.shows("#moment", "This is the nearest moment kept to event 79", "Live\n1000 B")
	b.clickAt(b.onChart(0.245))
	b.shows("#moment", "Event 246,914", "Live\n1.00 GiB")
	for range 10 {
		b.click("#zoom-in")
	}
	b.shows("#window", "Events 246,8", " to 247,0")
	b.want(b.hover(b.onChart(0.9)), "1000 B live")
	b.shows("#largest tbody tr:first-child", "1.00 GiB\t246,914\t246,915")
	b.clickAt(b.onChart(0.9))
	b.shows("#window", "Events 246,8", " to 247,0")
	b.shows("#notes", "of the 500,000 buffers")
}

func anEarlyFailure(b tab) {
	b.open(ofText(b.T, stairs(), replay.Config{Capacity: 10 * mib}), 1200, 1600, "light")
	b.shows(".figures", "Peak live", "90.00 MiB", "Failed request", "at event 11, step 2")
	b.shows("#diagnosis.failed", "lacks at least 80.00 MiB")
	b.shows("#moment", "At the failure", "Live\n10.00 MiB")
	b.shows("#chart .legend", "had there been room")
	if !b.painted("timeline", 0.95, 0.5, "failed") || !b.painted("timeline", 0.95, 0.8, "needed") {
		b.Error("the chart ends at the failure")
	}
	b.want(b.hover(b.onChart(stair(98))), "90.00 MiB live", "Event 98", "had there been room")
	b.press("Peak live")
	b.shows("#moment", "The run did not get this far", "Live\n90.00 MiB")
	b.clickAt(b.onChart(stair(11)))
	b.shows("#moment-title", "At the failure")
}

// With PyTorch's rules, this fails for fragmentation, long before it would for want of memory.
func pastAFailure(b tab) {
	const text = "a 1 1073741824 0\nf 1\na 2 2097152 0\na 3 2147483648 0\nf 3\na 4 3221225472 0\nf 2"
	b.open(ofText(b.T, text, replay.Config{Capacity: 2560 * mib, Confs: []string{"expandable_segments:False"}}), 1200, 1800, "light")
	b.shows("#diagnosis h2", "Out of memory: the whole trace lacks at least 514.00 MiB")
	b.shows(".figures", "Peak live", "had there been room", "Peak reserved", "1.00 GiB")
	b.press("Peak live")
	b.shows("#totals", "Live\n3.00 GiB", "Available\n2.50 GiB", "Too much by\n514.00 MiB")
	if text := strings.ToLower(b.text("#totals, #memory")); strings.Contains(text, "reserved") || strings.Contains(text, "idle") {
		b.Errorf("the page tells what another device would reserve: %s", text)
	}
	b.tabTo("#map")
	b.keys(kb.ArrowRight)
	b.shows("#block", "2.00 MiB live", "Allocated at event 2", "Freed at event 6")
	b.keys(kb.ArrowRight)
	b.shows("#block", "3.00 GiB live", "Allocated at event 5", "Still live at the end")
}

func peakReserved(b tab) {
	b.open(ofText(b.T, "a 1 104857600 0\na 2 209715200 0\nf 1\nf 2\na 3 209715200 0\nf 3\na 4 314572800 0\na 5 10485760 0", roomy), 1200, 1800, "light")
	b.shows(".figures", "Peak live", "at event 7", "Peak reserved", "600.00 MiB", "at event 6")
	b.shows("#diagnosis", "Of the 290.00 MiB not asked for", "(event 7)")
	b.press("Peak reserved")
	b.shows("#moment", "Event 6", "Live\n300.00 MiB", "Reserved\n600.00 MiB")
}

func idleBlocks(b tab) {
	b.open(ofText(b.T, "a 1 1073741824 0\nf 1\na 2 2097152 0\na 3 2147483648 0", replay.Config{Capacity: 2560 * mib, Confs: []string{"expandable_segments:False"}}), 1200, 1600, "light")
	b.click("#largest-idle")
	b.shows("#block", "1022.00 MiB idle", "Pinned by 2.00 MiB in 1 block: buffers of 2.00 MiB", "segment of 1.00 GiB")
	b.shows("#advice", "expandable_segments:auto", "CUALLOC_CONF")

	b.open(ofText(b.T, "a 1 1000 0\na 2 20971520 0\nf 2", roomy), 1200, 1600, "light")
	b.press("End")
	b.click("#largest-idle")
	b.shows("#block", "20.00 MiB idle", "Nothing pins its segment")
}

func nextSteps(b tab) {
	b.open(ofSnapshot(b.T, "healthy", layered()), 1200, 1600, "light")
	b.shows("#diagnosis", "records no out-of-memory failure", "_record_memory_history")

	r := reporttest.Recorder{Size: 80 * mib, Expandable: true}
	var scratch []snapshot.Addr
	for range 4 {
		r.Alloc(2*mib, "model.py:keep")
		scratch = append(scratch, r.Alloc(18*mib, "model.py:scratch"))
	}
	for _, addr := range scratch {
		r.Free(addr, snapshot.Idle)
	}
	r.Add(snapshot.Event{Action: snapshot.OutOfMemory, Size: 40 * mib})
	b.open(ofSnapshot(b.T, "pages", r.Snapshot()), 1200, 1600, "light")
	b.shows("#advice", "Expandable segments are already on", "72.00 MiB of the idle memory shares pages", "Allocate long-lived buffers before")
	b.shows("#departures", "begins mid-run")
	b.click("#largest-idle")
	b.shows("#block", "18.00 MiB idle", "A page that it shares is pinned by model.py:1 (keep).")
}

// recordedRun has a pool that sleeps, a graph's pool, a buffer that grows, and a failure that it gets past.
const recordedRun = `# cualloc trace, format 2
device 268435456 ""
stream 1
pool 1 "weights" pages
a 1 41943040 0 1
pool 2 "graph"
capture 2 1
a 2 20971520 1
f 2
end 1
growable 3 1073741824 0
resize 3 62914560
sleep 1
a 4 209715200 0 failed
f 4
a 5 31457280 0
stop
`

func aRecordedRun(b tab) {
	b.open(ofText(b.T, recordedRun, replay.Config{Capacity: 256 * mib, Confs: []string{"expandable_segments:False"}}), 1200, 1600, "light")
	b.shows(".figures", "Peak live", "100.00 MiB", "Failed request", "200.00 MiB")
	b.shows("#diagnosis", "but the program went on")
	b.shows("#departures", "the run reserved at most") // this trace lacks the run's peaks
	b.shows("#moment", "At the failure", "Live\n60.00 MiB", "asleep\n40.00 MiB", "growable buffers")
	b.click("#largest-idle")
	b.shows("#block", "20.00 MiB idle", "Kept for a graph")
	b.press("End")
	b.shows("#totals", "Live\n90.00 MiB")

	b.open(ofText(b.T, stairs(), replay.Config{Capacity: 80 * mib, Confs: []string{"host_overflow:1GiB"}}), 1200, 1600, "light")
	b.shows("#totals", "Live\n80.00 MiB", "on the host\n10.00 MiB")
}

func extremes(b tab) {
	b.open(ofText(b.T, "", roomy), 1200, 1600, "light")
	b.shows("#moment", "Nothing is reserved")

	b.open(ofSnapshot(b.T, "crowded", reporttest.Crowded()), 1200, 1600, "light")
	b.want(b.hover(b.at("#map", 0.5, 0.98)), "small blocks")

	scripts := func(off bool) {
		if _, err := chromedp.Call(b.ctx, emulation.SetScriptExecutionDisabled, emulation.SetScriptExecutionDisabledParams{Value: off}); err != nil {
			b.Fatal(err)
		}
	}
	b.open(ofText(b.T, stairs(), roomy), 1200, 1600, "light")
	scripts(true)
	defer scripts(false)
	b.do(chromedp.Reload())
	b.want(eval[string](b, `document.body.innerText`), "At the peak of live", "buffers of 1.00 MiB from step 1\t9\t9.00 MiB", "need JavaScript")
}

func (b tab) renewScreenshot() {
	b.open(ofRecorded(b.T, "vit-multires", replay.DefaultCapacity), 1280, 1720, "light")
	b.follow("zoom=64001-92001")
	b.clickAt(b.at("#map", 0.5, 0.87))
	b.hover(b.onChart(0.675))
	image, err := chromedp.Run(b.ctx, chromedp.CaptureScreenshot())
	if err == nil {
		err = os.WriteFile("../../../../docs/images/report.png", image, 0o644)
	}
	if err != nil {
		b.Fatal(err)
	}
}
