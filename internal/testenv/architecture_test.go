package testenv

import (
	"bytes"
	"io/fs"
	"regexp"
	"strings"
	"testing"
)

func TestReadingOrderIsShort(t *testing.T) {
	const under = 3000
	_, section, _ := strings.Cut(prose(t, "docs/architecture.md"), "\n## Reading order\n")
	section, _, _ = strings.Cut(section, "\n## ")
	files, lines := regexp.MustCompile(`[\w/]+\.go\b`).FindAllString(section, -1), 0
	for _, file := range files {
		code, err := fs.ReadFile(project, file)
		if err != nil {
			t.Error(err)
		}
		lines += bytes.Count(code, []byte("\n"))
	}
	t.Logf("%d lines in %d files", lines, len(files))
	if lines == 0 || lines >= under {
		t.Errorf("the reading order has %d lines, want some, and under %d", lines, under)
	}
}
