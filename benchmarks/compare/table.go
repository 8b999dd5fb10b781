package main

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/text"
	"github.com/cualloc/cualloc/internal/tool/replay/peer"
)

// table has a row for each trace and a last row of geometric means or sums.
type table struct {
	name      string // for -tables
	title     string
	caption   string
	columns   []column
	sums      bool     // the last row adds up, instead of taking geometric means
	shapes    []string // folders of benchmarks whose traces it also has, each set in a table of its own
	uncounted []string // traces that the last row leaves out
	// row returns a figure for each column; NaN stands for none, and nil for no row.
	row func(b *bench, trace []byte) ([]float64, error)
}

type column struct {
	heading    string
	format     string
	summarised bool // whether it has a figure in the last row
}

// print writes each row as soon as it is measured.
func (t table) print(out io.Writer, b *bench, files []peer.TraceFile) error {
	head := fmt.Sprintf("### %s\n\n%s\n\n| trace |", t.title, t.caption)
	for _, c := range t.columns {
		head += " " + c.heading + " |"
	}
	if _, err := fmt.Fprintf(out, "%s\n|---|%s\n", head, strings.Repeat("--:|", len(t.columns))); err != nil {
		return err
	}

	var rows [][]float64
	for _, file := range files {
		content, err := readForPeer(file.Path)
		if err != nil {
			return err
		}
		figures, err := t.row(b, content)
		if err != nil {
			return fmt.Errorf("%q: %w", file.Path, err)
		}
		if figures == nil {
			continue
		}
		if !slices.Contains(t.uncounted, file.Name) {
			rows = append(rows, figures)
		}
		if _, err := fmt.Fprintln(out, t.line(markdownEscaper.Replace(text.Printable(file.Name)), figures)); err != nil {
			return err
		}
	}

	end := "\n"
	if len(rows) > 0 && slices.ContainsFunc(t.columns, func(c column) bool { return c.summarised }) {
		end = t.lastLine(rows) + "\n\n"
	}
	_, err := io.WriteString(out, end)
	return err
}

func (t table) lastLine(rows [][]float64) string {
	figures := make([]float64, len(t.columns))
	for i, c := range t.columns {
		var sum, logSum float64
		for _, row := range rows {
			sum, logSum = sum+row[i], logSum+math.Log(row[i])
		}
		switch {
		case !c.summarised:
			figures[i] = math.NaN()
		case t.sums:
			figures[i] = sum
		default:
			figures[i] = math.Exp(logSum / float64(len(rows)))
		}
	}
	if t.sums {
		return t.line("**sum**", figures)
	}
	return t.line("**geometric mean**", figures)
}

var markdownEscaper = strings.NewReplacer(`\`, `\\`, "|", `\|`, "<", `\<`, "[", `\[`, "*", `\*`, "`", "\\`")

func (t table) line(label string, figures []float64) string {
	cells := []string{label}
	for i, figure := range figures {
		cell := ""
		if !math.IsNaN(figure) {
			cell = fmt.Sprintf(t.columns[i].format, figure)
		}
		cells = append(cells, cell)
	}
	return "| " + strings.Join(cells, " | ") + " |"
}

// errFormat2 keeps the columns from being of different programs.
var errFormat2 = errors.New("the trace has format 2, and the other allocators' harness reads only format 1")

// readForPeer leaves any other fault of the file to the programs that play it.
func readForPeer(path string) ([]byte, error) {
	if t, err := trace.Load(path, nil); err == nil && t.Format == 2 {
		return nil, fmt.Errorf("%q: %w", path, errFormat2)
	}
	return os.ReadFile(path)
}
