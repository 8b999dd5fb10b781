package browser

import (
	"fmt"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/cualloc/cualloc/internal/tool/report/reporttest"
	"github.com/cualloc/cualloc/stats/snapshot"
)

// layered has a holder whose largest block comes from its least caller, and which ends in a
// pending block. In rows of 5 MiB: that holder to 50 and again from 60 to 70, another
// between, and idle memory after.
func layered() *snapshot.Snapshot {
	r := reporttest.Recorder{Size: 100 * mib}
	through := func(caller string) []string {
		return []string{"site-packages/torch/nn/linear.py:linear", "layers.py:project", "site-packages/torch/nn/module.py:call", caller, "train.py:main"}
	}
	for range 10 {
		r.Alloc(4*mib, through("model.py:attention")...)
	}
	r.Alloc(10*mib, through("model.py:head")...)
	r.Alloc(10*mib, "optimizer.py:update")
	first, second := r.Alloc(5*mib, through("model.py:attention")...), r.Alloc(5*mib, through("model.py:attention")...)
	r.Free(first, snapshot.Pending)
	r.Free(second, snapshot.Pending)
	return r.Snapshot()
}

func callersByShare(b tab) {
	b.open(ofSnapshot(b.T, "layered", layered()), 1200, 1600, "light")
	b.press("End")
	b.click("tr.holder")
	b.shows("#holders", "layers.py:1 (project) (10.00 MiB pending)", "83.3% 50.00 MiB in 12 blocks, via model.py:1 (attention)", "16.7% 10.00 MiB in 1 block, via model.py:1 (head)")
	b.click(".caller summary")
	b.click(".caller details summary")
	b.shows(".caller", "layers.py:1 (project)\nmodel.py:1 (attention)\ntrain.py:1 (main)", "torch/nn/linear.py", "torch/nn/module.py")
	b.wantFirstHolderLit()
	if !b.painted("map", 0.5, 0.635, "pending") {
		b.Error("a pending block looks live")
	}
}

// wantFirstHolderLit looks at a live and a pending block of layered's first holder, and at one of the second.
func (b tab) wantFirstHolderLit() {
	b.Helper()
	if live, pending, other := b.painted("map", 0.5, 0.01, "c0"), b.painted("map", 0.5, 0.615, "c0"), b.painted("map", 0.5, 0.52, "c1"); !live || !pending || other {
		b.Errorf("lit: the holder's live block %v, its pending block %v, another's block %v", live, pending, other)
	}
}

// Beside one large block, each small holder has far less than a pixel. In the crowded map they
// also share their pieces.
func smallHoldersLightUp(b tab) {
	for _, each := range []int{1, 300} {
		r := reporttest.Recorder{Size: 8192 * mib}
		r.Alloc(4096*mib, "model.py:weights")
		for i := range 18 * each {
			r.Alloc(int64(512*(18-i%18)), fmt.Sprintf("model.py:bias%d", i%18))
		}
		s := r.Snapshot()
		s.History = nil
		b.open(ofSnapshot(b.T, "small", s), 390, 700, "light")
		for _, row := range []int{2, 9, 15, 16} {
			b.click(fmt.Sprintf("#holders tr:nth-child(%d of .holder)", row))
			lit := eval[int](b, `(c => {
				const want = getComputedStyle(document.querySelector("tr.on i")).backgroundColor, data = c.getContext("2d").getImageData(0, 0, c.width, c.height).data;
				let lit = 0;
				for (let i = 0; i < data.length; i += 4) lit += want === "rgb(" + data.slice(i, i + 3).join(", ") + ")";
				return lit;
			})(byId("map"))`)
			inSight := eval[bool](b, `(r => r.top >= 0 && r.bottom <= document.querySelector("tr.on").getBoundingClientRect().top)(byId("map").getBoundingClientRect())`)
			if lit < 20 || !inSight {
				b.Errorf("with %d blocks each, holder %d lights %d pixels; the map is in sight: %v", each, row, lit, inSight)
			}
		}
	}
}

func aChoiceStays(b tab) {
	b.open(ofSnapshot(b.T, "layered", layered()), 1200, 700, "light")
	b.click("tr.holder")
	b.press("End")
	b.clickAt(b.at("#map", 0.5, 0.52))
	b.hover(b.at("tr.holder:last-child", 0.5, 0.5))
	b.hover(b.at("h1", 0.5, 0.5))
	b.do(chromedp.EmulateViewport(1000, 700))
	b.settle()
	b.wantFirstHolderLit()
	b.shows("tr.on", "layers.py")
	b.shows("#block", "10.00 MiB live", "optimizer.py")
	b.shows("#moment-title", "When the snapshot was taken")

	b.click("tr.holder")
	b.hover(b.at("h1", 0.5, 0.5))
	if !b.painted("map", 0.5, 0.52, "c1") || b.text("tr.callers") != "" {
		b.Error("a second click does not undo the choice")
	}
}

func keyboard(b tab) {
	b.open(ofSnapshot(b.T, "layered", layered()), 1200, 1600, "light")
	b.tabTo("#timeline")
	b.keys(kb.Home + kb.ArrowRight + kb.ArrowRight)
	b.shows("#moment", "At event 1", "Live\n8.00 MiB")
	b.want(eval[string](b, `document.activeElement.ariaValueText`), "event 1")
	b.keys("+")
	b.shows("#window", "Events 0 to 10")
	b.keys(kb.End)
	b.shows("#window", "Events 4 to 15")
	b.tabTo("#map")
	b.keys(kb.ArrowRight + kb.ArrowRight)
	b.shows("#block", "4.00 MiB live", "layers.py")
	b.tabTo("tr.holder button")
	b.keys(kb.Enter)
	b.wantFirstHolderLit()
	b.tabTo(".caller summary")
	b.keys(kb.Enter)
	b.shows(".caller ol", "train.py")
}

func touch(b tab) {
	b.open(ofSnapshot(b.T, "layered", layered()), 390, 2400, "dark")
	b.do(chromedp.EmulateViewport(390, 2400, chromedp.EmulateTouch))
	b.touch(b.onChart(3.5 / 17))
	b.shows("#moment", "At event 2", "Live\n12.00 MiB")
	b.shows("#tip", "12.00 MiB live")
	b.touch(b.at("#landmarks :last-child", 0.5, 0.5))
	b.touch(b.at("tr.holder", 0.5, 0.5))
	b.wantFirstHolderLit()
	b.touch(b.at("#map", 0.5, 0.9))
	b.shows("#block", "30.00 MiB idle")
	b.touch(b.onChart(0.27), b.onChart(0.6), b.onChart(0.99))
	b.shows("#window", "Events 3 to 15")
}
