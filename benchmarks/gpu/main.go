//go:build linux

// Command prove checks and measures cualloc on the first GPU, from the folder that the script
// build makes:
//
//	FOLDER/prove [-parts A,B] [-short] [-limit DURATION] [-python PROGRAM] [-out FOLDER]
//
// A run is a list of parts. Each starts programs of the folder and makes tables of what they print.
//
// Invariants:
//   - This process never calls the driver, so no crash or hang there can stop it.
//   - Each part has a share of the time that is left. What it did not get to is a failure.
//   - A wrong result, an error and silence fail. A time or a size never does.
//   - The results are written after each part, so a run that is killed leaves those before.
//   - No allocator setting comes from the environment.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

var commit = "unknown" // set by build

// part is what -parts can choose.
type part struct {
	name, title string
	share       int // of the time, beside the later parts'
	run         func(context.Context, *machine, *outcome)
}

// The first two need no Python, which meanwhile compiles what the others need. The length of the
// last is the least certain, so it gets all the time that is left.
var parts = []part{
	{"selftest", "Self-test and conformance suite", 4, selftest},
	{"examples", "Examples", 2, examples},
	{"training", "Training in PyTorch", 7, training},
	{"traces", "Traces", 5, traces},
	{"goroutines", "Goroutines", 2, goroutines},
	{"batches", "The largest batch", 3, batches},
}

type options struct {
	parts, python, out string
	short              bool
	limit              time.Duration
}

// windUp is kept from the limit, to end the last program and write the results.
const windUp = 2 * patience

func main() {
	log.SetFlags(0)
	var names []string
	for _, p := range parts {
		names = append(names, p.name)
	}
	var o options
	flag.StringVar(&o.parts, "parts", strings.Join(names, ","), "the `parts` to run")
	flag.BoolVar(&o.short, "short", false, "run a little of each part: its checks count, and its figures do not")
	flag.DurationVar(&o.limit, "limit", 8*time.Minute, "the longest that the whole run may take")
	flag.StringVar(&o.python, "python", "python3", "a Python `program` that has PyTorch for CUDA")
	flag.StringVar(&o.out, "out", "results", "the `folder` for results.md, results.json and log.txt")
	describeOnly := flag.Bool("describe", false, "only print the card and the driver, as JSON")
	flag.Parse()
	if flag.NArg() > 0 {
		log.Fatal("prove: takes only flags; -help lists them")
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	var err error
	if *describeOnly {
		err = printCard()
	} else {
		err = prove(ctx, o)
	}
	if stop(); err != nil {
		log.Fatal("prove: ", err)
	}
}

func prove(ctx context.Context, o options) error {
	chosen, err := choose(o.parts)
	if err != nil {
		return err
	}
	if o.limit <= windUp {
		return fmt.Errorf("-limit must be more than %v", windUp)
	}
	ctx, cancel := context.WithTimeout(ctx, o.limit-windUp)
	defer cancel()
	r := &report{Commit: commit, Started: time.Now(), Short: o.short}

	self, err := os.Executable()
	if err != nil {
		return err
	}
	m, err := newMachine(filepath.Dir(self), o)
	if err != nil {
		return err
	}
	defer m.close()
	if err := m.unpack(); err != nil {
		return fmt.Errorf("run this from the folder that benchmarks/gpu/build makes: %w", err)
	}
	m.compileFor(ctx, chosen)
	if m.card, err = m.describe(ctx, self); err != nil {
		return fmt.Errorf("opening the GPU: %w", err)
	}
	r.card = m.card

	if err := runParts(ctx, m, chosen, r, o.out); err != nil {
		return err
	}
	fmt.Print(r.markdown())
	if !r.OK {
		return errors.New("failed; each program's output is in " + m.logFile.Name())
	}
	return nil
}

func choose(list string) ([]part, error) {
	names := strings.Split(list, ",")
	for _, name := range names {
		if !slices.ContainsFunc(parts, func(p part) bool { return p.name == name }) {
			return nil, fmt.Errorf("there is no part %q: -help lists them", name)
		}
	}
	return slices.DeleteFunc(slices.Clone(parts), func(p part) bool { return !slices.Contains(names, p.name) }), nil
}

// runParts divides the time until ctx's deadline. What one part leaves goes to the later ones.
func runParts(ctx context.Context, m *machine, chosen []part, r *report, out string) error {
	end, _ := ctx.Deadline()
	shares := 0
	for _, p := range chosen {
		shares += p.share
		r.Parts = append(r.Parts, &outcome{Name: p.name, title: p.title, Failures: []string{"did not run"}})
	}
	for i, p := range chosen {
		start, o := time.Now(), r.Parts[i]
		allowed := time.Until(end) * time.Duration(p.share) / time.Duration(shares)
		shares -= p.share
		log.Printf("%s, for at most %.0f s", p.name, allowed.Seconds())

		partCtx, cancel := context.WithTimeout(ctx, allowed)
		o.Failures = nil
		p.run(partCtx, m, o)
		cancel()
		o.Seconds = time.Since(start).Seconds()
		log.Printf("%s: %s in %.0f s", p.name, o.verdict(), o.Seconds)
		if err := r.write(out); err != nil {
			return err
		}
	}
	return nil
}
