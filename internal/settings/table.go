package settings

import (
	"fmt"
	"strings"
)

// key is one row of the table.
type key struct {
	name, alias string
	kind        kind
	initial     string // the default, as kind formats it
	fixed       bool   // cannot change at run time
	own         bool   // PyTorch has no such key
	ifTrue      string // for a path: the file that True stands for
	doc         string // what it does, in Markdown
	unused      string // in place of doc: why it never has an effect here

	// caveat, if any, returns a warning about a value other than the default, or "".
	caveat func(*Values) string
	// check, if any, reports whether the value is allowed beside the other keys'.
	check func(*Values) bool
	// follows, if any, sets the default from other keys.
	follows func(*Values)
}

func (k *key) isDefault(v *Values) bool {
	if k.follows == nil {
		return k.kind.format(v) == k.initial
	}
	unset := *v
	k.follows(&unset)
	return unset == *v
}

func (k *key) caveatFor(v *Values) string {
	switch {
	case k.isDefault(v):
		return ""
	case k.unused != "":
		return "has no effect on memory from cualloc, where " + k.unused + ". PyTorch's pinned tensors, graphs and MemPools still follow PyTorch's settings"
	case k.caveat != nil:
		return k.caveat(v)
	}
	return ""
}

type table []*key

// find returns the key with that name or alias in any letter case, or nil.
func (t table) find(name string) *key {
	for _, k := range t {
		if strings.EqualFold(name, k.name) || k.alias != "" && strings.EqualFold(name, k.alias) {
			return k
		}
	}
	return nil
}

func (t table) initialValues() Values {
	var v Values
	for _, k := range t {
		if err := k.kind.parse(&v, k.initial); err != nil {
			panic(fmt.Sprintf("settings: the table's default for %s is wrong: %v", k.name, err))
		}
	}
	v.resolveShares(0)
	return v
}

// suggest names the key that an unknown one resembles, or all if none does.
func (t table) suggest(unknown string) string {
	const longest = 64 // of interest; it bounds the work
	unknown = strings.ToLower(unknown[:min(len(unknown), longest)])
	var names []string
	nearest, least := "", 0
	for _, k := range t {
		names = append(names, k.name)
		d := editDistance(unknown, k.name)
		similar := d <= max(2, len(unknown)/3) || len(unknown) >= 5 && strings.Contains(k.name, unknown)
		if similar && (nearest == "" || d < least) {
			nearest, least = k.name, d
		}
	}
	if nearest == "" {
		return "the keys are " + strings.Join(names, ", ")
	}
	return "did you mean " + nearest + "?"
}

// editDistance counts the bytes to insert, delete or replace to turn a into b.
func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
