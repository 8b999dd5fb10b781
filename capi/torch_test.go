//go:build cgo && linux

package capi

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func read(t *testing.T, patterns ...string) (text string) {
	t.Helper()
	for _, pattern := range patterns {
		paths, _ := filepath.Glob(pattern)
		if paths == nil {
			t.Fatal("no file matches", pattern)
		}
		for _, path := range paths {
			data, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			text += string(data)
		}
	}
	return text
}

func TestEachPhraseForPythonIsStillInADiagnosis(t *testing.T) {
	sources := read(t, "../internal/oom/*.go", "../internal/track/holders/*.go", "../internal/core/*/*.go")
	for i := 0; i < len(pythonWords); i += 2 {
		if !strings.Contains(sources, pythonWords[i]) {
			t.Errorf("no diagnosis says %q, so Python now gets Go's words for it", pythonWords[i])
		}
	}
}

func TestPythonWordsLeaveNamesAlone(t *testing.T) {
	const names = "\nOthers:    process 7 (buffers) holds 1 GiB\nHeld by:\n  1 GiB in 2 %s: replay_buffer.py:3 (EmptyCache)\n"
	got := inPythonWords("live buffers" + fmt.Sprintf(names, "buffers") + "Advice:    Call EmptyCache")
	if want := "live tensors" + fmt.Sprintf(names, "tensors") + "Advice:    Call torch.cuda.empty_cache()"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
