package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"unicode/utf16"

	"github.com/spf13/cobra"

	"github.com/cualloc/cualloc/internal/text"
	"github.com/cualloc/cualloc/internal/tool/inspect"
	"github.com/cualloc/cualloc/internal/tool/workload"
	"github.com/cualloc/cualloc/internal/units"
)

type inspectCommand struct {
	json bool
	top  int
}

func newInspectCommand() *cobra.Command {
	c := &inspectCommand{}
	cmd := &cobra.Command{
		Use:   "inspect [flags] SNAPSHOT [SECOND]",
		Short: "Explain a snapshot, or the difference between two",
		Long: `Print a snapshot's totals, its waste by cause and its largest holders by site.
With a SECOND snapshot, print what changed from the first to it.

A SNAPSHOT is PyTorch's, its HTML export or ours, gzipped or not, or - for standard input.`,
		Example: `  cualloc inspect snapshot.pickle
  cualloc inspect step10.pickle step20.pickle`,
		Args: func(cmd *cobra.Command, args []string) error {
			switch {
			case len(args) < 1 || len(args) > 2:
				return usageError(cmd, fmt.Errorf("inspect takes one SNAPSHOT or two, and got %d", len(args)))
			case len(args) == 2 && args[0] == "-" && args[1] == "-":
				return usageError(cmd, errors.New("only one snapshot can come from standard input"))
			case c.top < 1:
				return usageError(cmd, errors.New("--top must be at least 1"))
			}
			return nil
		},
		RunE: c.run,
	}
	cmd.Flags().BoolVar(&c.json, "json", false, "print the result as one line of JSON, with every site")
	cmd.Flags().IntVar(&c.top, "top", 10, "list the `N` largest sites")
	return cmd
}

func (c *inspectCommand) run(cmd *cobra.Command, args []string) error {
	var reports []*inspect.Report
	for _, path := range args {
		s, err := workload.LoadSnapshot(path, cmd.InOrStdin())
		if err != nil {
			return err
		}
		report := inspect.Describe(s)
		var peaks []*inspect.Peak
		for _, device := range report.Devices {
			peaks = append(peaks, device.Peak)
		}
		warnOfFile(cmd, path, inspect.Contradictions(s, peaks...))
		reports = append(reports, report)
	}
	var out bytes.Buffer
	var err error
	switch first, last := reports[0], reports[len(reports)-1]; {
	case c.json && len(reports) == 1:
		err = writeASCIIJSON(&out, first)
	case c.json:
		err = writeASCIIJSON(&out, struct {
			*inspect.Report
			First      *inspect.Report    `json:"first"`
			Difference inspect.Difference `json:"difference"`
		}{last, first, inspect.Compare(first, last)})
	case len(reports) == 1:
		c.describe(&out, first)
	default:
		c.describeChange(&out, first, last)
	}
	if err == nil {
		_, err = out.WriteTo(cmd.OutOrStdout())
	}
	return err
}

// writeASCIIJSON also escapes what JSON leaves alone and a terminal acts on, such as C1
// controls and bidirectional overrides.
func writeASCIIJSON(out *bytes.Buffer, value any) error {
	encoded, err := json.Marshal(value)
	if err != nil {
		return err
	}
	for _, r := range string(encoded) {
		if r < 0x7f {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(out, `\u%04x`, unit)
		}
	}
	return out.WriteByte('\n')
}

func (c *inspectCommand) describe(out io.Writer, r *inspect.Report) {
	if r.Pinned != nil && len(r.Devices) == 0 {
		fmt.Fprintln(out, "The snapshot has only pinned host memory, and nothing of a device.")
	} else {
		fmt.Fprintf(out, "Reserved   %11s  in %s\n", units.Format(r.Reserved), count(r.Segments, "segment"))
		fmt.Fprintf(out, "Active     %11s  in %s\n", units.Format(r.Active), count(r.Blocks, "block"))
		fmt.Fprintf(out, "Requested  %11s\n", units.Format(r.Requested))
		fmt.Fprintf(out, "Idle       %11s  of which the largest block is %s\n", units.Format(r.Reserved-r.Active), units.Format(r.LargestIdle))
	}
	if p := r.Pinned; p != nil && p.Reserved == 0 {
		fmt.Fprintf(out, "Pinned     %11s  on the host in %s, whose sizes cualloc cannot find in the file\n", "unknown", count(p.Segments, "segment"))
	} else if p != nil {
		fmt.Fprintf(out, "Pinned     %11s  on the host in %s, of which %s is allocated\n", units.Format(p.Reserved), count(p.Segments, "segment"), units.Format(p.Allocated))
	}
	if o := r.Overflow; o != nil {
		fmt.Fprintf(out, "Overflow   %11s  on the host, of which %s is allocated; %s at the peak\n", units.Format(o.Reserved), units.Format(o.Allocated), units.Format(o.Peak))
	}
	if s := r.Sleeping; s != nil {
		fmt.Fprintf(out, "Asleep     %11s  in pools that take none of the device, of which %s is allocated\n", units.Format(s.Reserved), units.Format(s.Allocated))
	}
	if r.Conf != "" {
		fmt.Fprintf(out, "Settings   %s\n", text.Printable(text.Clip(r.Conf, 200)))
	}
	if r.ChangedToPages {
		fmt.Fprintln(out, "Policy     changed to pages when the device was full")
	}
	for _, d := range r.Devices {
		describeDevice(out, d)
	}
	if r.Waste.Total > 0 {
		fmt.Fprintf(out, "\nWaste: %s is reserved but not requested (%.1f%%)\n", units.Format(r.Waste.Total), 100*float64(r.Waste.Total)/float64(r.Reserved))
	}
	for _, cause := range r.Waste.Causes() {
		if cause.Bytes > 0 {
			fmt.Fprintf(out, "  %11s  %s: %s\n", units.Format(cause.Bytes), cause.Name, cause.Meaning)
		}
	}
	c.listSites(out, "Fragmented memory, by the largest block that pins each segment", r.Waste.Pins, false)
	c.listSites(out, "Largest holders", r.Holders, false)
	if r.Overflow != nil {
		c.listSites(out, "Largest holders on the host", r.Overflow.Holders, false)
	}
	if r.Pinned != nil {
		c.listSites(out, "Largest holders of pinned memory", r.Pinned.Holders, false)
	}
	if r.Sleeping != nil {
		c.listSites(out, "Largest holders asleep", r.Sleeping.Holders, false)
	}
	for _, d := range r.Devices {
		if d.Peak != nil && d.Peak.Requested > d.Requested {
			c.listSites(out, fmt.Sprintf("Largest holders at the peak of device %d", d.Device), d.Peak.Holders, false)
		}
	}
}

func describeDevice(out io.Writer, d inspect.DeviceReport) {
	fmt.Fprintf(out, "\nDevice %d: %s reserved and %s active on %s, with %s of history\n",
		d.Device, units.Format(d.Reserved), units.Format(d.Active), count(d.Streams, "stream"), count(d.Events, "event"))
	if d.Peak != nil {
		fmt.Fprintf(out, "  Peaks: %s reserved, %s requested\n", units.Format(d.Peak.Reserved), units.Format(d.Peak.Requested))
	}
	if f := d.LastFailure; f != nil {
		fmt.Fprintf(out, "  Out of memory %s, last for %s from %s\n", count(d.Failures, "time"), units.Format(f.Bytes), text.Printable(f.Site))
		fmt.Fprintf(out, "  The device then had %s free, and the cache %s idle with a largest block of %s\n",
			units.Format(f.Free), units.Format(f.State.Reserved-f.State.Active), units.Format(f.State.LargestIdle))
		if f.Survived {
			fmt.Fprintln(out, "  The program went on allocating after it")
		}
	}
	if d.MissingFrees+d.MissingAllocs > 0 {
		fmt.Fprintf(out, "  The history lacks %s and %s, so figures from before the end may be off\n", count(d.MissingFrees, "free"), count(d.MissingAllocs, "allocation"))
	}
}

func (c *inspectCommand) describeChange(out io.Writer, a, b *inspect.Report) {
	const columns = "%-15s  %11s  %11s  %12s\n"
	sizes := func(name string, a, b int64) {
		fmt.Fprintf(out, columns, name, units.Format(a), units.Format(b), signedSize(b-a))
	}
	counts := func(name string, a, b int) {
		fmt.Fprintf(out, columns, name, strconv.Itoa(a), strconv.Itoa(b), fmt.Sprintf("%+d", b-a))
	}
	fmt.Fprintf(out, columns, "", "first", "second", "change")
	counts("Segments", a.Segments, b.Segments)
	counts("Active blocks", a.Blocks, b.Blocks)
	sizes("Reserved", a.Reserved, b.Reserved)
	sizes("Active", a.Active, b.Active)
	sizes("Requested", a.Requested, b.Requested)
	if a.Overflow != nil || b.Overflow != nil {
		none := new(inspect.Overflow)
		sizes("Overflow", cmp.Or(a.Overflow, none).Reserved, cmp.Or(b.Overflow, none).Reserved)
	}
	if a.Sleeping != nil || b.Sleeping != nil {
		none := new(inspect.Sleeping)
		sizes("Asleep", cmp.Or(a.Sleeping, none).Reserved, cmp.Or(b.Sleeping, none).Reserved)
	}
	if a.Pinned != nil || b.Pinned != nil {
		none := new(inspect.Pinned)
		sizes("Pinned", cmp.Or(a.Pinned, none).Reserved, cmp.Or(b.Pinned, none).Reserved)
	}
	sizes("Waste", a.Waste.Total, b.Waste.Total)
	for i, before := range a.Waste.Causes() {
		if after := b.Waste.Causes()[i]; before.Bytes > 0 || after.Bytes > 0 {
			sizes("  "+before.Name, before.Bytes, after.Bytes)
		}
	}
	changed := inspect.Compare(a, b).Holders
	if len(changed) == 0 && a.Pinned == nil && b.Pinned == nil {
		fmt.Fprintln(out, "\nEvery site holds the same in both.")
	}
	c.listSites(out, "Largest changes by site", changed, true)
}

// listSites puts the site last, so that no name can disturb the columns.
func (c *inspectCommand) listSites(out io.Writer, title string, holders []inspect.Holder, signed bool) {
	if len(holders) == 0 {
		return
	}
	fmt.Fprintf(out, "\n%s\n", title)
	shown := holders[:min(len(holders), c.top)]
	if rest := holders[len(shown):]; len(rest) > 0 {
		others := inspect.Holder{Site: "(" + count(len(rest), "more site") + ")"}
		for _, h := range rest {
			others.Bytes, others.Blocks = others.Bytes+h.Bytes, others.Blocks+h.Blocks
		}
		shown = append(slices.Clip(shown), others)
	}
	for _, h := range shown {
		size, blocks := units.Format(h.Bytes), strconv.Itoa(h.Blocks)
		if signed {
			size, blocks = signedSize(h.Bytes), fmt.Sprintf("%+d", h.Blocks)
		}
		noun := "blocks"
		if h.Blocks == 1 || h.Blocks == -1 {
			noun = "block"
		}
		fmt.Fprintf(out, "  %11s  %6s %-6s  %s\n", size, blocks, noun, text.Printable(h.Site))
	}
}

func signedSize(n int64) string {
	if n < 0 {
		return "-" + units.Format(-n)
	}
	return "+" + units.Format(n)
}
