package main

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestTableHasARowPerTraceAndGeometricMeans(t *testing.T) {
	folder, other := t.TempDir(), t.TempDir()
	for path, content := range map[string]string{
		filepath.Join(folder, "a.trace"):      "12",
		filepath.Join(folder, "b[1.trace.gz"): "12345678",
		filepath.Join(folder, "c.trace"):      "123",
		filepath.Join(folder, "notes.txt"):    "not a trace",
		filepath.Join(other, "a.trace.gz"):    "a second copy",
	} {
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	files, err := chooseTraces("", []string{folder, other})
	if err != nil {
		t.Fatal(err)
	}
	lengths := table{
		title:     "Title",
		caption:   "Caption.",
		uncounted: []string{"c"},
		columns:   []column{{"bytes", "%.0f", false}, {"half", "%.1fx", true}},
		row: func(_ *bench, trace []byte) ([]float64, error) {
			return []float64{float64(len(trace)), float64(len(trace)) / 2}, nil
		},
	}
	var got strings.Builder
	if err := lengths.print(&got, nil, files); err != nil {
		t.Fatal(err)
	}
	const want = `### Title

Caption.

| trace | bytes | half |
|---|--:|--:|
| a | 2 | 1.0x |
| b\[1 | 8 | 4.0x |
| c | 3 | 1.5x |
| **geometric mean** |  | 2.0x |

`
	if got.String() != want {
		t.Errorf("got\n%s\nwant\n%s", &got, want)
	}
	lengths.sums = true
	if got, want := lengths.lastLine([][]float64{{2, 0}, {8, 4}}), "| **sum** |  | 4.0x |"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestBadArgumentsAreRefusedBeforeAnythingIsBuilt(t *testing.T) {
	for want, err := range map[string]error{
		`no table "sped"`:  compare(io.Discard, job{tables: []string{"sped"}, rounds: 1}),
		"-rounds":          compare(io.Discard, job{}),
		"no trace matches": compare(io.Discard, job{traces: "^$", rounds: 1}),
		"holds no .trace":  compare(io.Discard, job{folders: []string{t.TempDir()}, rounds: 1}),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want one with %q", err, want)
		}
	}
}
