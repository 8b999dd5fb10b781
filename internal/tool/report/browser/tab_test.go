package browser

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"

	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/testenv"
	"github.com/cualloc/cualloc/internal/tool/replay"
	"github.com/cualloc/cualloc/internal/tool/report"
	"github.com/cualloc/cualloc/internal/tool/workload"
	"github.com/cualloc/cualloc/stats/snapshot"
)

func ofText(t *testing.T, text string, cfg replay.Config) *report.Page {
	t.Helper()
	parsed, err := trace.Parse(strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	p, err := report.OfTrace("test", parsed, cfg)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func ofSnapshot(t *testing.T, name string, s *snapshot.Snapshot) *report.Page {
	t.Helper()
	w, err := workload.FromSnapshot(s)
	if err != nil {
		t.Fatal(err)
	}
	p, err := report.OfSnapshot(name, w)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// ofRecorded reports on one of the project's traces.
func ofRecorded(t *testing.T, name string, capacity int64) *report.Page {
	t.Helper()
	name += ".trace.gz"
	recorded, err := trace.Load("../../../../benchmarks/traces/"+name, nil)
	if err != nil {
		t.Fatal(err)
	}
	p, err := report.OfTrace(name, recorded, replay.Config{Capacity: capacity})
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// tab is a browser. Its test fails if a page throws, breaks its policy or asks for
// anything but a file.
type tab struct {
	*testing.T
	ctx context.Context
}

func newTab(t *testing.T) tab {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(testenv.Program(t, "chromium")),
		chromedp.DisableGPU, chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.WSURLReadTimeout(2*time.Minute))
	var mu sync.Mutex
	var problems []string
	listen := func(event any) {
		mu.Lock()
		defer mu.Unlock()
		switch e := event.(type) {
		case *runtime.EventExceptionThrown:
			problems = append(problems, fmt.Sprintf("%+v", e.ExceptionDetails.Exception))
		case *log.EventEntryAdded:
			if e.Entry.Level == "error" {
				problems = append(problems, e.Entry.Text)
			}
		case *network.EventRequestWillBeSent:
			if url := e.Request.URL; !strings.HasPrefix(url, "file:") && url != "data:," {
				problems = append(problems, "asked for "+url)
			}
		}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), 5*time.Minute)
	ctx, stop := chromedp.NewExecAllocator(ctx, options...)
	ctx, closeTab := chromedp.NewContext(ctx, chromedp.WithListener(listen))
	t.Cleanup(func() {
		closeTab()
		stop()
		cancel()
		mu.Lock()
		defer mu.Unlock()
		if len(problems) > 0 {
			t.Errorf("the browser reported %q", problems)
		}
	})
	return tab{t, ctx}
}

func (b tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	if err := chromedp.Do(b.ctx, steps...); err != nil {
		b.Fatal(err)
	}
}

func (b tab) open(p *report.Page, width, height int64, scheme string) {
	b.Helper()
	var html bytes.Buffer
	if err := p.Write(&html); err != nil {
		b.Fatal(err)
	}
	path := filepath.Join(b.TempDir(), "report.html")
	if err := os.WriteFile(path, html.Bytes(), 0o600); err != nil {
		b.Fatal(err)
	}
	b.do(chromedp.EmulateViewport(width, height))
	media := emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}}
	if _, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, media); err != nil {
		b.Fatal(err)
	}
	start := time.Now()
	b.do(chromedp.Navigate("file://" + filepath.ToSlash(path)))
	b.settle()
	b.Logf("%.20q, of %d bytes, opened in %v", p.Name, html.Len(), time.Since(start).Round(time.Millisecond))
}

func eval[T any](b tab, expression string) T {
	b.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](expression, chromedp.EvalAwaitPromise))
	if err != nil {
		b.Fatalf("%s: %v", expression, err)
	}
	return value
}

// settle waits until the moment that was chosen is drawn.
func (b tab) settle() {
	b.Helper()
	eval[bool](b, `(async () => {
		const deadline = Date.now() + 60000;
		do await new Promise(requestAnimationFrame); while (byId("moment").ariaBusy === "true" && Date.now() < deadline);
		return true;
	})()`)
}

// spot is a point of the window.
type spot struct{ x, y float64 }

// at returns the spot at a share of an element's width and height, and brings it into view.
func (b tab) at(selector string, across, down float64) spot {
	b.Helper()
	box := eval[[4]float64](b, fmt.Sprintf(`(e => {
		e.scrollIntoView({block: "nearest"});
		return new Promise(requestAnimationFrame).then(() => (r => [r.x, r.y, r.width, r.height])(e.getBoundingClientRect()));
	})(document.querySelector(%q))`, selector))
	return spot{box[0] + across*box[2], box[1] + down*box[3]}
}

// onChart returns the spot at a share of the window that the chart shows.
func (b tab) onChart(share float64) spot {
	b.Helper()
	margin := eval[[2]float64](b, `[margin.left, margin.right]`)
	left, right := b.at("#timeline", 0, 0.5), b.at("#timeline", 1, 0.5)
	return spot{left.x + margin[0] + share*(right.x-left.x-margin[0]-margin[1]), left.y}
}

// hover returns the tip.
func (b tab) hover(s spot) string {
	b.Helper()
	b.do(chromedp.MouseEvent(input.DispatchMouseEventTypeMouseMoved, s.x, s.y))
	b.settle()
	return eval[string](b, `tip.hidden ? "" : tip.innerText`)
}

func (b tab) clickAt(s spot) {
	b.Helper()
	b.do(chromedp.MouseClickXY(s.x, s.y))
	b.settle()
}

func (b tab) click(selector string) {
	b.Helper()
	b.clickAt(b.at(selector, 0.5, 0.5))
}

// press clicks the button of a named moment.
func (b tab) press(name string) {
	b.Helper()
	i := eval[int](b, fmt.Sprintf(`[...byId("landmarks").children].findIndex(e => e.textContent === %q)`, name))
	if i < 0 {
		b.Fatalf("no button %q in %q", name, b.text("#landmarks"))
	}
	b.click(fmt.Sprintf("#landmarks > :nth-child(%d)", i+1))
}

func (b tab) drag(from, to spot) {
	b.Helper()
	b.do(chromedp.MouseEvent(input.DispatchMouseEventTypeMousePressed, from.x, from.y, chromedp.ButtonLeft),
		chromedp.MouseEvent(input.DispatchMouseEventTypeMouseMoved, to.x, to.y, chromedp.ButtonLeft),
		chromedp.MouseEvent(input.DispatchMouseEventTypeMouseReleased, to.x, to.y, chromedp.ButtonLeft))
	b.settle()
}

// touch puts a finger on the first spot, moves it through the others and lifts it.
func (b tab) touch(spots ...spot) {
	b.Helper()
	send := func(event input.DispatchTouchEventParams) {
		if _, err := chromedp.Call(b.ctx, input.DispatchTouchEvent, event); err != nil {
			b.Fatal(err)
		}
	}
	event := input.DispatchTouchEventParams{Type: "touchStart"}
	for _, s := range spots {
		event.TouchPoints = []*input.TouchPoint{{X: s.x, Y: s.y}}
		send(event)
		event.Type = "touchMove"
	}
	send(input.DispatchTouchEventParams{Type: "touchEnd", TouchPoints: []*input.TouchPoint{}})
	b.settle()
}

func (b tab) keys(keys string) {
	b.Helper()
	b.do(chromedp.KeyEvent(keys))
	b.settle()
}

// tabTo presses Tab until the focus is on a match of selector.
func (b tab) tabTo(selector string) {
	b.Helper()
	for range 60 {
		if b.keys("\t"); eval[bool](b, fmt.Sprintf(`document.activeElement.matches(%q)`, selector)) {
			return
		}
	}
	b.Fatalf("Tab does not reach %s", selector)
}

func (b tab) text(selector string) string {
	b.Helper()
	return eval[string](b, fmt.Sprintf(`[...document.querySelectorAll(%q)].filter(e => e.checkVisibility()).map(e => e.innerText).join("\n")`, selector))
}

// shows requires that parts are visible in the matches of selector, in that order.
func (b tab) shows(selector string, parts ...string) {
	b.Helper()
	b.want(b.text(selector), parts...)
}

func (b tab) want(got string, parts ...string) {
	b.Helper()
	rest := got
	for _, part := range parts {
		_, after, found := strings.Cut(rest, part)
		if !found {
			b.Errorf("want %q in %q", parts, got)
			return
		}
		rest = after
	}
}

// painted reports whether a point of a canvas has a colour of the style sheet, undimmed.
func (b tab) painted(id string, across, down float64, colour string) bool {
	b.Helper()
	return eval[bool](b, fmt.Sprintf(`(c => "#" + c.getContext("2d").getImageData(c.width * %g, c.height * %g, 1, 1).data.slice(0, 3)
		.reduce((hex, v) => hex + v.toString(16).padStart(2, "0"), "") === colour(%q))(byId(%q))`, across, down, colour, id))
}
