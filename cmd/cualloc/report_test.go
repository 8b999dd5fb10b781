package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestReport(t *testing.T) {
	t.Setenv("CUALLOC_CONF", "max_split_size_mb:64")
	recorded := filepath.Join(t.TempDir(), "recorded.pickle")
	const crowdedCard = "--capacity 11542724608 --outside 800MiB "
	if got := cualloc(twoSteps, "replay", "--snapshot", recorded, "-"); got.status != exitDone {
		t.Fatalf("got %+v", got)
	}
	for _, c := range []struct {
		args   string
		status int
		want   string // in the page or, after bad input, the error
	}{
		{"-", exitDone, "A trace of 9 events, replayed on a simulated device of 1.00 TiB with max_split_size_mb:64."},
		{"--conf= " + crowdedCard + oneBatchTooMany, exitDone, "(800.00 MiB held by others)"},
		{"--conf expandable_segments:False " + crowdedCard + oneBatchTooMany, exitFailed, "Out of memory (fragmentation)"},
		{"--conf expandable_segments:True " + crowdedCard + oneBatchTooMany, exitDone, "(800.00 MiB held by others) with expandable_segments:True."},
		{"--capacity 1MiB -", exitFailed, "Nothing is reserved"},
		{"SNAPSHOT", exitDone, "shown as recorded"},
		{"--capacity 1GiB SNAPSHOT", exitBadInput, "do not apply"},
		{"--conf nonsense:1 -", exitBadInput, "unknown key"},
		{"no-such.trace", exitBadInput, "no-such.trace"},
		{"OUT", exitBadInput, "is the input"},
		{"--output= -", exitBadInput, "-o OUT.html"},
	} {
		out := filepath.Join(t.TempDir(), "out.html")
		if err := os.WriteFile(out, []byte("old"), 0o600); err != nil {
			t.Fatal(err)
		}
		args := []string{"report", "-o", out}
		for arg := range strings.FieldsSeq(c.args) {
			if path, ok := map[string]string{"SNAPSHOT": recorded, "OUT": out}[arg]; ok {
				arg = path
			}
			args = append(args, arg)
		}
		got := cualloc(twoSteps, args...)
		page, err := os.ReadFile(out)
		said := string(page)
		if c.status == exitBadInput {
			if said = got.stderr; string(page) != "old" {
				t.Errorf("%s: the old page is lost", c.args)
			}
		}
		if err != nil || got.status != c.status || !strings.Contains(said, c.want) {
			t.Errorf("%s: want status %d and %q, got %+v: %v", c.args, c.status, c.want, got, err)
		}
	}
}
