package main

import (
	"strings"
	"testing"
)

func TestCheck(t *testing.T) {
	const pass = `{"Action":"pass","Package":"p","Test":"TestA"}`
	ending := func(action, output string) string {
		return `{"Action":"output","Package":"p","Test":"TestB","Output":"` + output + `"}` +
			`{"Action":"` + action + `","Package":"p","Test":"TestB"}`
	}
	const packageFails = `{"Action":"fail","Package":"p"}`
	for _, c := range []struct {
		name, input, printed string
		ok                   bool
	}{
		{"passes", ending("pass", "chatter"), "", true},
		{"package without tests", pass + `{"Action":"skip","Package":"q"}`, "", true},
		{"no GPU", pass + ending("skip", "b.go:1: needs a GPU: none"), "b.go:1: needs a GPU: none", true},
		{"no recordings", pass + ending("skip", "b.go:1: needs other people's recordings: no folder"), "b.go:1: needs other people's recordings: no folder", true},
		{"other skip", pass + ending("skip", "b.go:1: needs gcc"), "b.go:1: needs gcc", false},
		{"failure", pass + ending("fail", "wrong") + packageFails, "wrong", false},
		{"crash", pass + ending("pause", "panic") + packageFails, "panic", false},
		{"nothing ran", "", "", false},
		{"not JSON", pass + "oops", "", false},
	} {
		var out strings.Builder
		if err := check(strings.NewReader(c.input), &out); (err == nil) != c.ok || out.String() != c.printed {
			t.Errorf("%s: got %v and %q, want success %v and %q", c.name, err, out.String(), c.ok, c.printed)
		}
	}
}
