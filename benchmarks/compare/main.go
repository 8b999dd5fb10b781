// Command compare prints Markdown tables that set cualloc beside PyTorch's
// allocator and RMM's pool. From the repository's root:
//
//	go run ./benchmarks/compare [-tables A,B] [-traces REGEXP] [-rounds N] [-plot FILE] [FOLDER...]
//
// It uses benchmarks/traces, the traces in each FOLDER, and for some tables
// benchmarks/serving and benchmarks/pinning. The peers are the program that CUALLOC_PEER
// names, or else what benchmarks/peer/setup.sh builds.
// Every figure comes from a process of its own.
//
// To add a table, write a file like memory.go and list it in tables.
package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/cualloc/cualloc/internal/tool/replay/peer"
)

var tables = []table{
	pathsTable, pendingTable, threadsTable, fitTable, leastCardTable, memoryTable, slackTable,
	pagesMemoryTable, pagesWarmTable, pagesFullTable, pagesSpeedTable, costTable,
}

// bench is what a table measures with.
type bench struct {
	cualloc, pytorch, rmm peer.Program
	binding               peer.Program // benchmarks/paths
	rounds                int
}

func main() {
	log.SetFlags(0)
	var names []string
	for _, t := range tables {
		names = append(names, t.name)
	}
	var j job
	chosen := flag.String("tables", strings.Join(names, ","), "the tables to print; with -plot, none unless given")
	flag.StringVar(&j.traces, "traces", "", "use only the traces whose name matches this `regexp`; with -plot, "+plottedTraces+" unless given")
	flag.IntVar(&j.rounds, "rounds", 3, "times that each allocator is timed on each trace, in turn")
	flag.StringVar(&j.plot, "plot", "", "draw reserved and live bytes over time into this SVG `file`")
	flag.Parse()
	wantTables := j.plot == ""
	flag.Visit(func(f *flag.Flag) { wantTables = wantTables || f.Name == "tables" })
	if wantTables {
		j.tables = strings.Split(*chosen, ",")
	}
	j.folders = flag.Args()
	if err := compare(os.Stdout, j); err != nil {
		log.Fatal("compare: ", err)
	}
}

// job is the command line.
type job struct {
	tables, folders []string
	traces, plot    string
	rounds          int
}

func compare(out io.Writer, j job) error {
	if j.rounds < 1 {
		return errors.New("-rounds must be at least 1")
	}
	var chosen []table
	for _, name := range j.tables {
		i := slices.IndexFunc(tables, func(t table) bool { return t.name == name })
		if i < 0 {
			return fmt.Errorf("there is no table %q: -help lists them", name)
		}
		chosen = append(chosen, tables[i])
	}
	root, err := moduleRoot()
	if err != nil {
		return err
	}
	folders := append([]string{filepath.Join(root, "benchmarks", "traces")}, j.folders...)
	unasked := map[string]string{} // the folders that only some tables use, and their names
	for _, name := range []string{"serving", "pinning"} {
		if folder := filepath.Join(root, "benchmarks", name); !slices.ContainsFunc(j.folders, sameAs(folder)) {
			unasked[folder], folders = name, append(folders, folder)
		}
	}
	files, err := chooseTraces(j.traces, folders)
	if err != nil {
		return err
	}
	harness, err := peer.Find(filepath.Join(root, "benchmarks", "peer", "setup.sh"))
	if err != nil {
		return err
	}

	scratch, err := os.MkdirTemp("", "cualloc-compare")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	build := exec.Command("go", "build", "-o", scratch, "./cmd/cualloc", "./benchmarks/paths")
	build.Dir, build.Stderr, build.Env = root, os.Stderr, append(os.Environ(), "CGO_ENABLED=0")
	if err := build.Run(); err != nil {
		return fmt.Errorf("building cualloc: %w", err)
	}

	b := &bench{
		cualloc: peer.Program{filepath.Join(scratch, "cualloc"), "replay", "--json"},
		binding: peer.Program{filepath.Join(scratch, "paths")},
		pytorch: harness, rmm: harness.With("--allocator", "rmm-pool"), rounds: j.rounds,
	}
	for _, t := range chosen {
		for _, set := range append([]string{""}, t.shapes...) {
			rows := slices.DeleteFunc(slices.Clone(files), func(f peer.TraceFile) bool { return unasked[filepath.Dir(f.Path)] != set })
			if len(rows) == 0 {
				continue
			}
			part := t
			if set != "" {
				part.title += " (" + set + ")"
			}
			if err := part.print(out, b, rows); err != nil {
				return err
			}
		}
	}
	if j.plot == "" {
		return nil
	}
	if files, err = chooseTraces(cmp.Or(j.traces, plottedTraces), folders); err != nil {
		return err
	}
	return b.plot(j.plot, files)
}

func sameAs(absolute string) func(path string) bool {
	return func(path string) bool {
		path, err := filepath.Abs(path)
		return err == nil && path == absolute
	}
}

func moduleRoot() (string, error) {
	out, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/cualloc/cualloc").Output()
	if err != nil {
		return "", fmt.Errorf("run this inside the repository, with go on the PATH: %w", err)
	}
	return strings.TrimSpace(string(out)), nil
}

func chooseTraces(pattern string, folders []string) ([]peer.TraceFile, error) {
	match, err := regexp.Compile(pattern)
	if err != nil {
		return nil, err
	}
	files, err := peer.TraceFiles(folders...)
	if err != nil {
		return nil, err
	}
	files = slices.DeleteFunc(files, func(f peer.TraceFile) bool { return !match.MatchString(f.Name) })
	if len(files) == 0 {
		return nil, fmt.Errorf("no trace matches %q", pattern)
	}
	return files, nil
}
