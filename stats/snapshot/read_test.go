package snapshot_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/internal/testenv"
	"github.com/cualloc/cualloc/stats/snapshot"
)

// madeUp is what testdata/generate.py describes.
func madeUp() *snapshot.Snapshot {
	const base, side = 0x7f0000000000, 1<<64 - 16
	origin := &snapshot.Origin{Label: "layer", Frames: []snapshot.Frame{
		{Function: "linear", File: "/env/site-packages/torch/nn/functional.py", Line: 9},
		{Function: "förward", File: "model.py", Line: 70000},
	}}
	return &snapshot.Snapshot{
		Conf: "expandable_segments:True",
		Segments: []snapshot.Segment{{
			Device: 1, Addr: base, Size: 2 << 20, Stream: side, Pool: [2]int64{0, 3}, Small: true, Expandable: true,
			Blocks: []snapshot.Block{
				{Addr: base, Size: 1024, Requested: 1000, State: snapshot.Live, Origin: origin},
				{Addr: base + 1024, Size: 512, Requested: 4, State: snapshot.Pending},
				{Addr: base + 1536, Size: 2<<20 - 1536},
			},
		}},
		History: [][]snapshot.Event{nil, {
			{Action: snapshot.SegmentMap, Addr: base, Size: 2 << 20, Stream: side, Micros: 10, Origin: origin},
			{Action: snapshot.Alloc, Addr: base, Size: 1000, Stream: side, Micros: 20, Origin: origin},
			{Action: snapshot.Step, Micros: 25},
			{Action: snapshot.OutOfMemory, Size: 1 << 40, Free: 5, Micros: 30},
			{Action: "teleport", Addr: base, Stream: side, Micros: 40, Origin: origin},
		}},
	}
}

func fixtures(t testing.TB, pattern string) map[string][]byte {
	paths, _ := filepath.Glob("testdata/" + pattern + ".pickle")
	files := map[string][]byte{}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		files[path] = data
	}
	if len(files) == 0 {
		t.Fatalf("no fixture matches %s", pattern)
	}
	return files
}

func expectRead(t *testing.T, name string, data []byte, want *snapshot.Snapshot) *snapshot.Snapshot {
	t.Helper()
	got, err := snapshot.Read(bytes.NewReader(data))
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: error %v\n got %+v\nwant %+v", name, err, got, want)
	}
	return got
}

func TestReadEveryFormAlike(t *testing.T) {
	for name, data := range fixtures(t, "same-*") {
		s := expectRead(t, name, data, madeUp())
		if s.History[1][0].Origin != s.Segments[0].Blocks[0].Origin {
			t.Errorf("%s: equal origins are not shared", name)
		}
	}
}

func TestReadTheOldestSchema(t *testing.T) {
	for name, data := range fixtures(t, "oldest") {
		expectRead(t, name, data, &snapshot.Snapshot{Segments: madeUp().Segments})
	}
}

func TestReadOurOwnWithALeadingStep(t *testing.T) {
	want := madeUp()
	want.History[1] = append([]snapshot.Event{{Action: snapshot.Step, Micros: 5}}, want.History[1]...)
	var file bytes.Buffer
	if err := want.Write(&file); err != nil {
		t.Fatal(err)
	}
	want.Native = true
	expectRead(t, "ours", file.Bytes(), want)
}

func TestReadRefusesEveryTruncation(t *testing.T) {
	for name, data := range fixtures(t, "same-protocol*") {
		for n := 1; n < len(data); n += testenv.Size(1, 11) {
			if _, err := snapshot.Read(bytes.NewReader(data[:n])); err == nil || !strings.Contains(err.Error(), "cut short") {
				t.Fatalf("%d bytes of %s: %v", n, name, err)
			}
		}
	}
}

// These spell small pickles.
func str(s string) string { return "\x8c" + string([]byte{byte(len(s))}) + s }
func num(n int64) string {
	return "\x8a\x08" + string(binary.LittleEndian.AppendUint64(nil, uint64(n)))
}
func list(items ...string) string { return "](" + strings.Join(items, "") + "e" }
func whole(root string) []byte    { return []byte("\x80\x04" + root + ".") }

func dict(keysAndValues ...string) string {
	out := "}("
	for i := 0; i < len(keysAndValues); i += 2 {
		out += str(keysAndValues[i]) + keysAndValues[i+1]
	}
	return out + "u"
}

func TestReadFillsInMissingBlocks(t *testing.T) {
	expectRead(t, "sparse", whole(list(
		dict("total_size", num(100), "allocated_size", num(10), "active_size", num(30)),
		"N",
		dict("total_size", num(100), "blocks", list(dict("address", num(40), "size", num(10), "state", str("active_allocated")))),
	)), &snapshot.Snapshot{Segments: []snapshot.Segment{
		{Size: 100, Blocks: []snapshot.Block{
			{Size: 10, Requested: 10, State: snapshot.Live}, {Addr: 10, Size: 20, Requested: 20, State: snapshot.Pending}, {Addr: 30, Size: 70},
		}},
		{Size: 100, Blocks: []snapshot.Block{
			{Size: 40}, {Addr: 40, Size: 10, Requested: 10, State: snapshot.Live}, {Addr: 50, Size: 50},
		}},
	}})
}

func TestReadRefusals(t *testing.T) {
	event := dict("action", str("alloc"))
	manyEvents := list(event+"\x94", strings.Repeat("h\x00", 10_000)) + "\x94"
	for want, root := range map[string]string{
		"format 2, and this version reads up to 1": dict("cualloc_format", num(2), "segments", num(0)),
		"the pickle holds an integer":              num(1),
		`neither "segments"`:                       dict("weights", list()),
		`"segments" is a string, not a list`:       dict("segments", str("x")),
		"segment 0: found an integer":              list(num(1)),
		`segment 0: no "total_size"`:               list(dict("loss", num(1))),
		`"total_size" is negative`:                 list(dict("total_size", num(-1))),
		"sizes add up":                             list(dict("total_size", num(1<<61)), dict("total_size", num(1))),
		"past the last address":                    list(dict("total_size", num(2), "address", num(-1))),
		"device 5000 is not between":               list(dict("total_size", num(1), "device", num(5000))),
		"lies outside the segment":                 list(dict("total_size", num(1), "blocks", list(dict("size", num(2))))),
		`device 0: event 1: "size" is a string`:    dict("device_traces", list(list(event, dict("size", str("1"))))),
		"limit of 256 keys":                        list("}(" + strings.Repeat("NN", 257) + "u"),
		"expands to more than the limit":           dict("device_traces", list(manyEvents, strings.Repeat("h\x01", 1000))),
	} {
		if _, err := snapshot.Read(bytes.NewReader(whole(root))); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, data := range fixtures(f, "*") {
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		s, err := snapshot.Read(bytes.NewReader(data))
		if err != nil {
			return
		}
		for _, segment := range s.Segments {
			next := segment.Addr
			for _, b := range segment.Blocks {
				if b.Addr != next || b.Size <= 0 || b.Requested < 0 || b.Requested > b.Size {
					t.Fatalf("bad block %+v in %+v", b, segment)
				}
				next += snapshot.Addr(b.Size)
			}
			if int64(next-segment.Addr) != segment.Size {
				t.Fatalf("the blocks do not cover %+v", segment)
			}
		}
	})
}

// likePyTorch makes a pickle laid out as PyTorch's are: keys and frames come from the
// memo, but each event has a list of its own, here of 40 frames in one of 1,000 stacks.
func likePyTorch(size int) []byte {
	const frames, depth, stacks = 200, 40, 1000
	out := []byte("\x80\x04}(" + str("shared") + "](")
	for _, key := range []string{"action", "alloc", "addr", "size", "stream", "time_us", "frames"} {
		out = append(out, str(key)+"\x94"...)
	}
	for i := range int64(frames) {
		out = append(out, dict("name", str(fmt.Sprint("f", i)), "filename", str("model.py"), "line", num(i))+"\x94"...)
	}
	out = append(out, "e"+str("device_traces")+"]]"...)
	for i := int64(0); len(out) < size; {
		out = append(out, '(')
		for range 1000 {
			out = append(out, "}\x94(h\x00h\x01h\x02"+num(1<<46+512*i)+"h\x03M\x00\x02h\x04K\x00h\x05"+num(1<<50+i)+"h\x06]\x94("...)
			for j := range int64(depth) {
				out = append(out, 'h', byte(7+(i%stacks+j*(i%stacks/frames+1))%frames))
			}
			out, i = append(out, "eu"...), i+1
		}
		out = append(out, 'e')
	}
	return append(out, "au."...)
}

// BenchmarkRead shows that speed and allocation for each byte do not depend on size.
func BenchmarkRead(b *testing.B) {
	for _, megabytes := range []int{2, 20, 200} {
		b.Run(fmt.Sprint(megabytes, "MB"), func(b *testing.B) {
			data := likePyTorch(megabytes * 1e6)
			b.SetBytes(int64(len(data)))
			b.ReportAllocs()
			for b.Loop() {
				if _, err := snapshot.Read(bytes.NewReader(data)); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
