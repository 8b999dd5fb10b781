package settings

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the reference in "+docsPage)

const (
	docsPage    = "../../docs/settings.md"
	beginMarker = "<!-- Generated from internal/settings/keys.go by: go test ./internal/settings -update -->\n"
	endMarker   = "<!-- End of the generated part. -->\n"
)

func TestReferenceIsCurrent(t *testing.T) {
	data, err := os.ReadFile(docsPage)
	if err != nil {
		t.Fatal(err)
	}
	before, rest, _ := strings.Cut(strings.ReplaceAll(string(data), "\r\n", "\n"), beginMarker)
	current, after, found := strings.Cut(rest, endMarker)
	switch want := reference(); {
	case !found:
		t.Fatalf("%s lacks the lines %q and %q", docsPage, beginMarker, endMarker)
	case *update:
		if err := os.WriteFile(docsPage, []byte(before+beginMarker+want+endMarker+after), 0o644); err != nil {
			t.Fatal(err)
		}
	case current != want:
		t.Error("docs/settings.md is stale; renew it with: go test ./internal/settings -update")
	}
}

func reference() string {
	used := "\n| key | values | default | changes at run time | meaning |\n|---|---|---|---|---|\n"
	unused := "\nThese keys of PyTorch are checked and accepted, but have no effect on memory from cualloc. A value other than the default gets a warning.\n" +
		"\n| key | values | default | why it has no effect |\n|---|---|---|---|\n"
	for _, k := range keys {
		name := "`" + k.name + "`" + when(k.alias != "", " or `"+k.alias+"`") + when(k.own, " (not in PyTorch)")
		row := fmt.Sprintf("| %s | %s | `%s` |", name, k.kind.allowed(), k.initial)
		switch {
		case k.unused != "":
			unused += fmt.Sprintf("%s %s |\n", row, k.unused)
		case k.fixed:
			used += fmt.Sprintf("%s no | %s |\n", row, k.doc)
		default:
			used += fmt.Sprintf("%s yes | %s |\n", row, k.doc)
		}
	}
	return used + unused + "\n"
}
