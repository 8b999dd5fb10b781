// Command cualloc replays and explains allocation traces and snapshots, with no GPU,
// and tests the allocator on one.
//
// It holds only flags and printing, one file a subcommand. The exit status is 0
// when done, 1 when out of memory or a self-test fails, and 2 for bad input.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/internal/text"
)

const (
	exitDone     = 0
	exitFailed   = 1
	exitBadInput = 2
)

// prefix starts our messages, and also those of the library.
const prefix = "cualloc: "

// errFailed ends a command whose output has already said what failed.
var errFailed = errors.New("failed")

func main() {
	tidyOnSignal()
	os.Exit(run(os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

func run(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := &cobra.Command{
		Use:           "cualloc",
		Short:         "Replay and explain the GPU memory of a workload, with no GPU",
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(newExplainCommand())
	root.AddCommand(newReplayCommand())
	root.AddCommand(newInspectCommand())
	root.AddCommand(newTuneCommand())
	root.AddCommand(newReportCommand())
	root.AddCommand(newSelftestCommand())
	root.SetFlagErrorFunc(usageError)
	root.SetArgs(append([]string{}, args...)) // given nil, cobra reads os.Args
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)

	err := root.Execute()
	switch {
	case err == nil:
		return exitDone
	case errors.Is(err, errFailed):
		return exitFailed
	}
	fmt.Fprintln(stderr, prefix+forTerminal(err))
	if _, ok := errors.AsType[*allocator.OOMError](err); ok {
		return exitFailed
	}
	return exitBadInput
}

// version is the module's version, which in a checkout Go derives from the commit.
func version() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return "unknown"
	}
	return info.Main.Version
}

func usageError(cmd *cobra.Command, err error) error {
	return fmt.Errorf("%s\nSee '%s --help'", text.Printable(err.Error()), cmd.CommandPath())
}

// oneFile accepts exactly one argument.
func oneFile(cmd *cobra.Command, args []string) error {
	if len(args) != 1 {
		return usageError(cmd, fmt.Errorf("%s takes one FILE, or - for standard input, and got %d", cmd.Name(), len(args)))
	}
	return nil
}

// forTerminal keeps the lines of an error, but escapes other control characters.
func forTerminal(err error) string {
	lines := strings.Split(strings.TrimSpace(strings.TrimPrefix(err.Error(), prefix)), "\n")
	for i, line := range lines {
		lines[i] = text.Printable(strings.ReplaceAll(line, "\t", "  "))
	}
	return strings.Join(lines, "\n")
}
