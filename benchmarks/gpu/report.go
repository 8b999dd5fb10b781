//go:build linux

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/cualloc/cualloc/internal/text"
	"github.com/cualloc/cualloc/internal/units"
)

// report is results.json.
type report struct {
	card
	Commit  string     `json:"commit"`
	Started time.Time  `json:"started"`
	Seconds float64    `json:"seconds"`
	Short   bool       `json:"short"`
	OK      bool       `json:"ok"`
	Parts   []*outcome `json:"parts"`
}

// outcome is what one part found.
type outcome struct {
	Name      string   `json:"name"`
	Seconds   float64  `json:"seconds"`
	Failures  []string `json:"failures,omitempty"`
	Unchecked []string `json:"unchecked,omitempty"` // what a pass does not show
	Runs      []any    `json:"runs,omitempty"`      // as the programs printed them

	title  string
	tables []*table
}

// table has a first column of labels.
type table struct {
	caption string
	rows    [][]string // the first has the headings
}

func (o *outcome) fail(format string, args ...any) {
	o.Failures = append(o.Failures, fmt.Sprintf(format, args...))
}

func (o *outcome) table(caption string, headings ...string) *table {
	t := &table{caption, [][]string{headings}}
	o.tables = append(o.tables, t)
	return t
}

func (t *table) add(label string, cells ...string) {
	t.rows = append(t.rows, append([]string{label}, cells...))
}

func (o *outcome) verdict() string {
	if len(o.Failures) > 0 {
		return "FAIL"
	}
	return "ok"
}

func (r *report) write(folder string) error {
	r.Seconds = time.Since(r.Started).Seconds()
	r.OK = !slices.ContainsFunc(r.Parts, func(o *outcome) bool { return len(o.Failures) > 0 })
	data, err := json.MarshalIndent(r, "", " ")
	if err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(filepath.Join(folder, "results.json"), append(data, '\n'), 0o666),
		os.WriteFile(filepath.Join(folder, "results.md"), []byte(r.markdown()), 0o666))
}

// markdown ends with the verdicts, which a terminal then still shows.
func (r *report) markdown() string {
	var b strings.Builder
	for _, o := range r.Parts {
		if len(o.tables) > 0 {
			fmt.Fprintf(&b, "### %s\n\n", o.title)
		}
		for _, t := range o.tables {
			t.print(&b)
		}
	}
	summary := table{
		fmt.Sprintf("%s with %s, driver %s, at commit %s, in %.0f s.", plain(r.Name), units.Format(r.TotalBytes), plain(r.Driver), r.Commit, r.Seconds),
		[][]string{{"part", "result", "seconds"}},
	}
	if r.Mock {
		summary.caption += " **This is the mock driver: no GPU was checked, and the times mean nothing.**"
	}
	if r.Short {
		summary.caption += " The run was shortened."
	}
	var remarks strings.Builder
	for _, o := range r.Parts {
		summary.add(o.Name, o.verdict(), fmt.Sprintf("%.0f", o.Seconds))
		for _, failure := range o.Failures {
			fmt.Fprintf(&remarks, "- FAIL, %s: %s\n", o.Name, plain(failure))
		}
		for _, gap := range o.Unchecked {
			fmt.Fprintf(&remarks, "- Unchecked, %s: %s\n", o.Name, plain(gap))
		}
	}
	b.WriteString("### Summary\n\n")
	summary.print(&b)
	return b.String() + remarks.String()
}

func (t *table) print(b *strings.Builder) {
	fmt.Fprintf(b, "%s\n\n", t.caption)
	for i, row := range t.rows {
		for _, cell := range row {
			fmt.Fprintf(b, "| %s ", plain(cell))
		}
		b.WriteString("|\n")
		if i == 0 {
			fmt.Fprintf(b, "|---|%s\n", strings.Repeat("--:|", len(row)-1))
		}
	}
	b.WriteString("\n")
}

var escaper = strings.NewReplacer(`\`, `\\`, "|", `\|`, "<", `\<`, "[", `\[`, "*", `\*`, "`", "\\`")

// plain makes one short line of text from a program's words. The JSON and the log have all of them.
func plain(s string) string {
	return escaper.Replace(text.Printable(fmt.Sprintf("%.300s", strings.Join(strings.Fields(s), " "))))
}

// gib leaves the cell empty if the size is not known.
func gib(bytes int64) string {
	if bytes == 0 {
		return ""
	}
	return fmt.Sprintf("%.2f", float64(bytes)/units.GiB)
}
