// Package promises decides which changes break the promise of a release. One rule serves
// the API and every list in .ci/promises: what the release's manual showed may change only
// if the changelog of a later release names it under "Upgrading".
//
// Names are compared word by word. So a name counts as shown even where the manual used its
// words for something else, which errs on the side of the promise.
package promises

import (
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"
)

// Folder has a folder for each release. It is relative to the project's root.
const Folder = ".ci/promises"

// subjects finds, in a line of each list, the name that it is about. The detail, such as a
// method's type or a setting's value, tells apart the lines that have the same name.
var subjects = map[string]*regexp.Regexp{
	// An added method breaks the implementations of its interface, so that is the name.
	"api": regexp.MustCompile(`^- \S*?(?P<name>\w+)\)?\.\w+: added|` +
		`^- \S*?(?:(?P<detail>\w+)(?:\[.*?\])?\)?\.)?(?P<name>\w+)(?:\[.*?\])?[:,] `),
	"example-flags.txt": regexp.MustCompile(`^(?P<detail>\S+) (?P<name>\S+)`),
	"flags.txt":         regexp.MustCompile(`^cualloc (?:(?P<detail>\S+) )??(?P<name>\S+)(?: VALUE)?$`),
	"metrics.txt":       regexp.MustCompile(`^(?P<name>\w+)\{`),
	"settings.txt":      regexp.MustCompile(`^(?P<name>\w+) (?:changes at run time|(?:accepts|defaults to) (?P<detail>.*))`),
	// The keys with dots are PyTorch's counters, which the manual shows by their object's name.
	"json.txt": regexp.MustCompile(`^(?P<detail>\w+) .*/(?P<name>[^./ ]+)(?P<detail>/\w+\.\S+)? \w+$`),
}

var (
	word     = regexp.MustCompile(`\w+`)
	codeSpan = regexp.MustCompile("`[^`]*`")
)

// A Release knows what its manual showed, and what has been announced since.
type Release struct {
	shown    []string   // the words of its README, manual and examples
	upgrades [][]string // for each later item under "Upgrading", the words in its code
}

// Load reads the release of this name from the project's files.
func Load(project fs.FS, name string) (Release, error) {
	shown, err := fs.ReadFile(project, Folder+"/"+name+"/shown.txt")
	if err != nil {
		return Release{}, err
	}
	changelog, err := fs.ReadFile(project, "CHANGELOG.md")
	if err != nil {
		return Release{}, err
	}
	later, _, found := strings.Cut(strings.ReplaceAll(string(changelog), "\r\n", "\n"), "\n## "+name+"\n")
	if !found {
		return Release{}, fmt.Errorf("CHANGELOG.md has no heading \"## %s\"", name)
	}
	release := Release{shown: strings.Fields(string(shown))}
	for section := range strings.SplitSeq(later, "\n#") {
		if !strings.HasPrefix(section, "## Upgrading\n") {
			continue
		}
		for item := range strings.SplitSeq(section, "\n- ") {
			release.upgrades = append(release.upgrades, words(codeSpan.FindAllString(item, -1)...))
		}
	}
	return release, nil
}

// Check returns an error unless a line of one of the release's lists may cease to hold.
// The lines of the list "api" are the incompatible changes that apidiff prints.
func (r Release) Check(list, line string) error {
	pattern := subjects[list]
	if pattern == nil || !pattern.MatchString(line) {
		return fmt.Errorf("%s: cannot tell what this line of %s is about", line, list)
	}
	parts := map[string]string{}
	for i, part := range pattern.FindStringSubmatch(line) {
		parts[pattern.SubexpNames()[i]] += " " + part
	}
	subject := words(parts["detail"], parts["name"])
	announced := slices.ContainsFunc(r.upgrades, func(item []string) bool { return containsAll(item, subject) })
	if announced || !containsAll(r.shown, words(parts["name"])) {
		return nil
	}
	return fmt.Errorf("%s: the manual showed it, and no item under \"Upgrading\" in CHANGELOG.md has %q in backquotes", line, subject)
}

func words(texts ...string) []string {
	return word.FindAllString(strings.Join(texts, " "), -1)
}

func containsAll(have, want []string) bool {
	return !slices.ContainsFunc(want, func(w string) bool { return !slices.Contains(have, w) })
}
