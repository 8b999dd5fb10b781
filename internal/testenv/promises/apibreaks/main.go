// Command apibreaks reads the output of apidiff -incompatible, and fails on the changes that
// break the promise of the release that its argument names. It runs in the project's root.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/cualloc/cualloc/internal/testenv/promises"
)

func main() {
	if err := check(os.Args[1:], os.Stdin); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func check(args []string, in io.Reader) error {
	if len(args) != 1 {
		return errors.New("usage: apibreaks RELEASE")
	}
	release, err := promises.Load(os.DirFS("."), args[0])
	if err != nil {
		return err
	}
	changes, err := io.ReadAll(in)
	if err != nil {
		return err
	}
	var breaks []error
	for line := range strings.Lines(string(changes)) {
		breaks = append(breaks, release.Check("api", strings.TrimSpace(line)))
	}
	return errors.Join(breaks...)
}
