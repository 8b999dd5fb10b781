package testenv

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/internal/testenv/promises"
)

// project is the root, as seen from the tests of a package two folders below it.
var project = os.DirFS("../..")

// Promised compares current with the list of this name in each release's folder of
// .ci/promises, and fails on each lost line that breaks the release's promise. Under
// .ci/promises/run record, it writes that list instead.
func Promised(t testing.TB, name string, current []string) {
	t.Helper()
	current = slices.Compact(slices.Sorted(slices.Values(current)))
	if folder := os.Getenv("CUALLOC_RECORD_PROMISES"); folder != "" {
		if err := os.WriteFile(filepath.Join(folder, name), []byte(strings.Join(current, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
		return
	}
	lists, _ := fs.Glob(project, path.Join(promises.Folder, "*", name))
	if len(lists) == 0 {
		t.Fatalf("no release in %s has %s", promises.Folder, name)
	}
	for _, list := range lists {
		promised, err := fs.ReadFile(project, list)
		if err != nil {
			t.Fatal(err)
		}
		release, err := promises.Load(project, path.Base(path.Dir(list)))
		if err != nil {
			t.Fatal(err)
		}
		for line := range strings.Lines(string(promised)) {
			line = strings.TrimSpace(line)
			if slices.Contains(current, line) {
				continue
			}
			if err := release.Check(name, line); err != nil {
				t.Errorf("%s: %v", list, err)
			}
		}
	}
}
