package report

import (
	"bytes"
	"compress/zlib"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/tool/replay"
	"github.com/cualloc/cualloc/internal/tool/report/reporttest"
	"github.com/cualloc/cualloc/internal/tool/workload"
	"github.com/cualloc/cualloc/internal/units"
	"github.com/cualloc/cualloc/stats/snapshot"
)

func render(t *testing.T, p *Page) string {
	t.Helper()
	var out strings.Builder
	if err := p.Write(&out); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func ofText(t *testing.T, text string, cfg replay.Config) *Page {
	t.Helper()
	parsed, err := trace.Parse(strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	p, err := OfTrace("test", parsed, cfg)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func ofSnapshot(t *testing.T, name string, s *snapshot.Snapshot) *Page {
	t.Helper()
	w, err := workload.FromSnapshot(s)
	if err != nil {
		t.Fatal(err)
	}
	p, err := OfSnapshot(name, w)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func unpack[T any](t *testing.T, p packed) (value T) {
	t.Helper()
	r, err := zlib.NewReader(bytes.NewReader(p))
	if err == nil {
		err = json.NewDecoder(r).Decode(&value)
	}
	if err != nil {
		t.Fatal(err)
	}
	return value
}

// sums adds up a map.
func sums(v view) (size, used int64, blocks int) {
	for i, bytes := range v.Pieces.Size {
		size, used, blocks = size+bytes, used+bytes-v.Pieces.Idle[i], blocks+max(v.Pieces.Blocks[i], 1)
	}
	return size, used, blocks
}

// checkLives requires that each block names a life of its size that is live at a point, and
// that together they are all that is.
func checkLives(t *testing.T, v view, lives lifeTable, at int) {
	t.Helper()
	var number, born int
	got, want := map[int]int64{}, map[int]int64{}
	for i, size := range v.Pieces.Size {
		if number += v.Pieces.Life[i]; v.Pieces.Idle[i] == 0 {
			got[number] = size - v.Pieces.Slack[i]
		}
	}
	for i, span := range lives.Span {
		if born += int(lives.Born[i]); born <= at && (span < 0 || at < born+int(span)) {
			want[i+1] = lives.Size[i]
		}
	}
	if !maps.Equal(got, want) {
		t.Fatalf("at point %d the map has the buffers %v, and the lives %v", at, got, want)
	}
}

// Whether or not the trace fails, and past the failure too.
func TestEveryMomentAgreesWithTheChart(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var text strings.Builder
	live := map[int]bool{}
	for i := range 400 {
		if id := random.IntN(40); i%50 == 49 {
			text.WriteString("s\n")
		} else if live[id] = !live[id]; live[id] {
			fmt.Fprintln(&text, "a", id, 1+random.IntN(30<<20), 0)
		} else {
			fmt.Fprintln(&text, "f", id)
		}
	}
	for _, cfg := range []replay.Config{
		{Capacity: replay.DefaultCapacity},
		{Capacity: units.GiB, Confs: []string{"expandable_segments:True"}},
		{Capacity: 200 * units.MiB},
		{Capacity: units.GiB, Confs: []string{"memory_limit:200MiB"}},
	} {
		p := ofText(t, text.String(), cfg)
		line := unpack[timeline](t, p.Drawing.Timeline)
		if line.Points != 401 || len(p.Drawing.Moments) < 401 || p.Failed != (line.Ceiling == 200*units.MiB) {
			t.Errorf("%+v: %d points, %d moments and a ceiling of %d", cfg, line.Points, len(p.Drawing.Moments), line.Ceiling)
		}
		lives := unpack[lifeTable](t, p.Drawing.Lives)
		for i, m := range p.Drawing.Moments {
			v, at := unpack[view](t, m.View), m.At
			if p.Failed && i == p.Drawing.Landmarks[0].Moment {
				at--
			} else if !p.Failed && v.Reserved != line.Reserved[at] {
				t.Fatalf("%+v, %s: the map has %d reserved, and the chart %d", cfg, m.When, v.Reserved, line.Reserved[at])
			}
			checkLives(t, v, lives, at)
			var held int64
			for _, h := range v.Holders {
				held += h.Bytes
			}
			mapped := v.Reserved
			if v.Roomy {
				mapped = v.Active
			}
			if v.Reserved > cfg.Capacity {
				t.Fatalf("%+v, %s: %d bytes are reserved", cfg, m.When, v.Reserved)
			}
			if size, used, _ := sums(v); v.Live != line.Live[at] || size != mapped || used != v.Active || held != v.Active {
				t.Fatalf("%+v, %s: the chart has %d live, the map %d of %d, and the holders %d: %+v", cfg, m.When, line.Live[at], used, size, held, v)
			}
		}
	}
}

func TestARequestIsLiveOnlyIfItWasGranted(t *testing.T) {
	const text = "# cualloc trace, format 2\na 1 512 0\na 2 1073741824 0 wait failed\na 3 1073741824 0 wait also failed\nf 2\nf 3\na 4 1024 0\n"
	for capacity, want := range map[int64][]int64{
		units.GiB: {0, 512, 512, 512, 512, 512, 1536},
		units.TiB: {0, 512, 512 + units.GiB, 512 + 2*units.GiB, 512 + units.GiB, 512, 1536},
	} {
		p := ofText(t, text, replay.Config{Capacity: capacity})
		if got := unpack[timeline](t, p.Drawing.Timeline).Live; !slices.Equal(got, want) {
			t.Errorf("in %d bytes, the chart has %d; want %d", capacity, got, want)
		}
	}
}

func TestTheLivesOfCallsOfSeveralLines(t *testing.T) {
	const text = "# cualloc trace, format 2\na 1 512 0 wait\na 2 1024 0 wait also\ngrowable 3 1073741824 0\nresize 3 4096\nresize 3 2048\nf 3\na 4 1099511627776 0 failed\nf 4\n"
	p := ofText(t, text, replay.Config{Capacity: units.GiB})
	lives := unpack[lifeTable](t, p.Drawing.Lives)
	if !slices.Equal(lives.Size, []int64{512, 1024, 4096}) || !slices.Equal(lives.Span, []int32{-1, -1, 3}) {
		t.Errorf("got %+v", lives)
	}
	if slices.ContainsFunc(p.Drawing.Moments, func(m moment) bool { return m.At == 1 }) {
		t.Error("a moment is in the middle of a call")
	}
}

func TestWhatLeadsToAnEarlyFailureIsKept(t *testing.T) {
	p := ofText(t, "a 1 1 0\na 2 1 0\na 3 1073741824 0\n"+strings.Repeat("a 4 1 0\nf 4\n", 10_000), replay.Config{Capacity: units.GiB})
	for at, m := range p.Drawing.Moments[:4] {
		if m.At != at {
			t.Errorf("moment %d is at point %d", at, m.At)
		}
	}
}

func TestAFailureThatNoDeviceGetsPast(t *testing.T) {
	p := ofText(t, "a 1 1 0\na 2 576460752303423488 0\nf 1", replay.Config{Capacity: units.GiB})
	if html := render(t, p); p.Opening.View.Live != 1 || !strings.Contains(html, "Even with room, the replay fails at event 1,") {
		t.Errorf("%d live, and the notes %q", p.Opening.View.Live, p.Notes)
	}
}

// A history that was trimmed may end with blocks that the final state lacks.
func TestAPeakAtTheLastEventIsNotTheFinalState(t *testing.T) {
	s := reporttest.HalfLive(nil)
	s.History[0] = s.History[0][:2]
	if v := ofSnapshot(t, "trimmed", s).Opening.View; v.Live != 32*units.MiB {
		t.Errorf("%d bytes are live at the peak", v.Live)
	}
}

func TestTextStaysText(t *testing.T) {
	origin := &snapshot.Origin{Label: reporttest.Hostile, Frames: []snapshot.Frame{{Function: reporttest.Hostile, File: reporttest.Hostile, Line: 1}}}
	s := reporttest.HalfLive(origin)
	s.History[0][5] = snapshot.Event{Action: snapshot.OutOfMemory, Size: 33 * units.MiB, Free: 2 * units.MiB, Origin: origin}
	html := render(t, ofSnapshot(t, reporttest.Hostile, s))
	for _, raw := range []string{"<img", "<!--", "\u202e", "\x1b", "\xff"} {
		if strings.Contains(html, raw) {
			t.Errorf("the page has %q", raw)
		}
	}
	if !strings.Contains(html, "&lt;img src=x") || strings.Count(html, "</script>") != 2 {
		t.Error("the label is lost, or ends a script")
	}
}

func TestASnapshotIsShownAtItsPeakOrFailure(t *testing.T) {
	const atPeak, atEnd, atFailure = "At the peak of live memory", "When the snapshot was taken", "At the failure"
	failing := func(size, free int64) func(*snapshot.Snapshot) {
		return func(s *snapshot.Snapshot) {
			s.History[0][5] = snapshot.Event{Action: snapshot.OutOfMemory, Size: size * units.MiB, Free: free * units.MiB}
		}
	}
	for _, c := range []struct {
		change           func(*snapshot.Snapshot)
		moment, headline string
		live             int64
	}{
		{func(*snapshot.Snapshot) {}, atPeak, "Little is wasted: 64.00 MiB reserved for 32.00 MiB of live buffers", 32},
		{func(s *snapshot.Snapshot) { s.History = nil }, atEnd, "64.00 MiB reserved for 0 B of live buffers", 0},
		{failing(40, 10), atFailure, "Out of memory (fragmentation)", 32},
		{failing(50, 10), atFailure, "Out of memory, by 8.00 MiB", 32},
		{failing(50, 100), atFailure, "Out of memory, although the device had room", 32},
	} {
		s := reporttest.HalfLive(nil)
		c.change(s)
		p := ofSnapshot(t, "test", s)
		if _, live, _ := sums(p.Opening.View); p.Opening.Title != c.moment || p.Headline != c.headline || live != c.live*units.MiB {
			t.Errorf("got %q %s with %d live, want %+v", p.Headline, p.Opening.Title, live, c)
		}
	}
}

func TestHoldersOfATrace(t *testing.T) {
	p := ofText(t, "a 1 1024 0\na 2 1024 0\ns\na 3 1024 0\na 4 4096 0\nf 4", replay.Config{Capacity: units.GiB})
	var got []string
	for _, h := range p.Opening.View.Holders {
		got = append(got, fmt.Sprint(h.Blocks, " ", h.Name))
	}
	want := []string{"1 buffers of 4.00 KiB from step 2", "2 buffers of 1.00 KiB from step 1", "1 buffers of 1.00 KiB from step 2"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
