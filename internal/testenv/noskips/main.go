// Command noskips reads the output of go test -json and prints a line for each
// package and the output of what went wrong. It fails if a test failed, or
// skipped for any reason but the lack of a GPU or of other people's recordings.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
)

// excused matches how testenv.NoGPU and testenv.Recording word their skips.
var excused = regexp.MustCompile(`: needs (a GPU|other people's recordings): `)

type testID struct{ Package, Test string }

type event struct {
	testID
	Action, Output string
}

func main() {
	if err := check(os.Stdin, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "noskips:", err)
		os.Exit(1)
	}
}

func check(in io.Reader, out io.Writer) error {
	running := map[testID][]string{} // the output of each unfinished test
	var passed, failed, skipped int
	for decoder := json.NewDecoder(in); ; {
		var e event
		if err := decoder.Decode(&e); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return fmt.Errorf("reading go test -json: %w", err)
		}
		switch {
		case e.Test == "":
			if e.Action == "fail" {
				failed++
			}
			if e.Output != "PASS\n" {
				fmt.Fprint(out, e.Output)
			}
		case e.Action == "output":
			running[e.testID] = append(running[e.testID], e.Output)
		case e.Action == "pass":
			passed++
			delete(running, e.testID)
		case e.Action == "fail", e.Action == "skip":
			output := strings.Join(running[e.testID], "")
			if e.Action == "skip" && !excused.MatchString(output) {
				skipped++
			}
			fmt.Fprint(out, output)
			delete(running, e.testID)
		}
	}
	for _, lines := range running { // cut short by a crash or a timeout
		fmt.Fprint(out, strings.Join(lines, ""))
	}
	if failed > 0 || skipped > 0 || passed == 0 {
		return fmt.Errorf("%d packages failed, %d tests passed, %d skipped with no excuse", failed, passed, skipped)
	}
	return nil
}
