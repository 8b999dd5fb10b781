package promises

import (
	"strings"
	"testing"
	"testing/fstest"
)

func project(changelog string) fstest.MapFS {
	return fstest.MapFS{
		"CHANGELOG.md": {Data: []byte(strings.ReplaceAll(changelog, "'", "`"))},
		Folder + "/v1/shown.txt": {Data: []byte(
			"Alloc Buffer Driver Free New capacity cualloc_hits_total min page_slack peak steps tune")},
	}
}

func load(t *testing.T, changelog string) Release {
	t.Helper()
	release, err := Load(project(changelog), "v1")
	if err != nil {
		t.Fatal(err)
	}
	return release
}

func upgrading(t *testing.T, item string) Release {
	t.Helper()
	return load(t, "\n## Unreleased\n\n### Upgrading\n\n- "+item+"\n\n## v1\n")
}

func TestABreakOfWhatWasShownMustBeNamed(t *testing.T) {
	for _, c := range []struct{ list, line, named, other string }{
		{"api", "- New: changed from func() to func(int)", "'New'", "'NewPool'"},
		{"api", "- (*Buffer).Free: removed", "'Buffer.Free'", "'Pool.Free'"},
		{"api", "- Buffer.Free, method set of *Buffer: removed", "'Buffer.Free'", "'Buffer'"},
		{"api", "- (*List[T]).Free: removed", "'List.Free'", "'Free'"},
		{"api", "- example.com/internal/heap.Stats.Alloc: removed", "'Stats.Alloc'", "'Alloc'"},
		{"api", "- Buffer: old is comparable, new is not", "'Buffer'", "'Pool'"},
		{"api", "- Driver.Fresh: added", "'Driver'", "'Pool'"},
		{"api", "- Driver.fresh: added unexported method", "'Driver'", "'Pool'"},
		{"flags.txt", "cualloc tune", "'cualloc tune'", "'cualloc replay'"},
		{"flags.txt", "cualloc tune --steps", "'tune --steps'", "'replay --steps'"},
		{"flags.txt", "cualloc replay --min-capacity VALUE", "'--min-capacity' of\n  'replay'", "'replay --capacity'"},
		{"example-flags.txt", "examples/train -steps INT", "'examples/train -steps'", "'examples/serve -steps'"},
		{"json.txt", "replay --time /devices[]/peak number", "'peak' in 'replay --json'", "'peak' in 'tune --json'"},
		{"json.txt", "replay /steps/active.all number", "'replay': 'steps', 'active.all'", "'replay': 'steps'"},
		{"metrics.txt", "cualloc_hits_total{device} counter", "'cualloc_hits_total'", "'cualloc_hits'"},
		{"settings.txt", "page_slack defaults to 0.04", "'page_slack:0.04'", "'page_slack:0.5'"},
		{"settings.txt", "page_slack accepts off", "'page_slack:off'", "'page_slack:0.04'"},
		{"settings.txt", "page_slack changes at run time", "'page_slack'", "'page_size'"},
	} {
		if err := upgrading(t, c.named).Check(c.list, c.line); err != nil {
			t.Errorf("with %s named: %v", c.named, err)
		}
		if upgrading(t, c.other).Check(c.list, c.line) == nil {
			t.Errorf("%q passes with only %s named", c.line, c.other)
		}
	}
}

func TestWhatWasNotShownMayChange(t *testing.T) {
	for list, line := range map[string]string{
		"api":               "- (*Buffer).Hidden: removed",
		"flags.txt":         "cualloc tune --hidden VALUE",
		"example-flags.txt": "examples/train -hidden INT",
		"json.txt":          "tune /peak/hidden number",
		"metrics.txt":       "cualloc_hidden{device} gauge",
		"settings.txt":      "hidden defaults to 1",
	} {
		if err := load(t, "\n## v1\n").Check(list, line); err != nil {
			t.Error(err)
		}
	}
}

func TestOnlyALaterUpgradeStepNamesABreak(t *testing.T) {
	for changelog, named := range map[string]bool{
		"\n## v3\n## v2\n### Upgrading\n- 'Buffer.Free'\n## v1\n":                    true,
		"\r\n## v2\r\n### Upgrading\r\n- 'Buffer.Free'\r\n## v1\r\n":                 true,
		"\n## v1\n### Upgrading\n- 'Buffer.Free'\n":                                  false,
		"\n## v2\n### What you gain\n- 'Buffer.Free'\n### Upgrading\n## v1\n":        false,
		"\n## v2\n### Upgrading\n- 'X'\n### What you gain\n- 'Buffer.Free'\n## v1\n": false,
		"\n## v2\n### Upgrading\n- Free each Buffer.\n## v1\n":                       false,
		"\n## v2\n### Upgrading\n- 'Buffer.Ptr'\n- 'Pool.Free'\n## v1\n":             false,
	} {
		if err := load(t, changelog).Check("api", "- (*Buffer).Free: removed"); (err == nil) != named {
			t.Errorf("%q: got %v, want it to name the break: %v", changelog, err, named)
		}
	}
}

func TestWhatCannotBeJudgedFails(t *testing.T) {
	if _, err := Load(project("\n## v2\n"), "v1"); err == nil {
		t.Error("loaded a release that the changelog lacks")
	}
	if _, err := Load(project("\n## v2\n"), "v2"); err == nil {
		t.Error("loaded a release with no record of its manual")
	}
	for list, line := range map[string]string{"api": "! a warning", "unknown.txt": "hidden"} {
		if load(t, "\n## v1\n").Check(list, line) == nil {
			t.Errorf("%q of %s passes", line, list)
		}
	}
}
