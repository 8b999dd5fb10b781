package main

import (
	"runtime/debug"
	"testing"
)

// .ci/outside checks that an installed command prints its tag.
func TestVersionIsTheBuilds(t *testing.T) {
	info, _ := debug.ReadBuildInfo()
	cualloc("", "--version").mentions(t, exitDone, "cualloc version "+info.Main.Version+"\n")
}
