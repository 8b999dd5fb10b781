package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"text/tabwriter"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/cualloc/cualloc/internal/tool/advice"
	"github.com/cualloc/cualloc/internal/tool/replay"
	"github.com/cualloc/cualloc/internal/tool/tune"
	"github.com/cualloc/cualloc/internal/units"
)

type tuneCommand struct {
	capacity int64
	json     bool
}

func newTuneCommand() *cobra.Command {
	c := &tuneCommand{}
	cmd := &cobra.Command{
		Use:   "tune [flags] FILE",
		Short: "Find the settings with which a workload needs the smallest card",
		Long: `Replay a workload under candidate settings, and rank them by the smallest card that completes.

FILE is a trace or a PyTorch snapshot, gzipped or not, or - for standard input. Settings in the environment are ignored.
The exit status is 0 when done, 1 when no setting fits and 2 for bad input.`,
		Example: `  cualloc tune benchmarks/traces/bidaf.trace.gz
  cualloc tune --capacity 24GiB benchmarks/traces/wsi-caption.trace.gz`,
		Args: oneFile,
		RunE: c.run,
	}
	cmd.Flags().Var((*sizeFlag)(&c.capacity), "capacity", "memory that the workload must fit in; by default, what it had if it ran out")
	cmd.Flags().BoolVar(&c.json, "json", false, "print the result as one line of JSON")
	addFromDevice(cmd)
	return cmd
}

func (c *tuneCommand) run(cmd *cobra.Command, args []string) error {
	if cmd.Flags().Changed("capacity") {
		if err := (replay.Config{Capacity: c.capacity}).Check(); err != nil {
			return err
		}
	}
	w, err := loadWorkload(cmd, args[0])
	if err != nil {
		return err
	}
	failure, err := advice.Repeat(w)
	if err != nil {
		return err
	}
	if failure != nil && failure.Counted && c.capacity == 0 {
		c.capacity = failure.Allowed
	}
	advance, wipe := progressBar(cmd.ErrOrStderr(), tune.Candidates())
	r, err := tune.Run(w.Trace, c.capacity, advance)
	wipe()
	if err != nil {
		return err
	}
	if c.json {
		warnOf(slog.New(warningHandler{out: cmd.ErrOrStderr()}), r.Departures)
		err = json.NewEncoder(cmd.OutOrStdout()).Encode(struct {
			*tune.Result
			Failure         *advice.Recorded `json:"recorded_failure"`
			FailedElsewhere []int            `json:"other_failed_devices,omitempty"`
		}{r, failure, w.FailedElsewhere()})
	} else {
		_, err = cmd.OutOrStdout().Write(slices.Concat(describeTuning(r, len(w.Trace.Events)), describeRun(w, failure, r), describeDepartures(r.Departures)))
	}
	if err == nil && (r.Best == nil || !r.Best.Fits) {
		return errFailed
	}
	return err
}

// progressBar draws only on a terminal.
func progressBar(out io.Writer, total int) (advance, wipe func()) {
	if file, ok := out.(*os.File); !ok || !term.IsTerminal(int(file.Fd())) {
		return nil, func() {}
	}
	bar := progressbar.NewOptions(total, progressbar.OptionSetWriter(out), progressbar.OptionSetDescription("Trying settings"),
		progressbar.OptionShowCount(), progressbar.OptionSetWidth(24), progressbar.OptionSetRenderBlankState(true), progressbar.OptionClearOnFinish())
	return func() { _ = bar.Add(1) }, func() { _ = bar.Clear() }
}

func describeTuning(r *tune.Result, events int) []byte {
	var b bytes.Buffer
	fmt.Fprintf(&b, "Replayed %s under %s on a simulated device. Live buffers peak at %s.\n\n",
		count(events, "event"), count(tune.Candidates(), "setting"), units.Format(r.PeakLive))
	if r.Best == nil {
		fmt.Fprintf(&b, "No setting will fit, even in %s.\n", units.Format(replay.MaxCapacity))
		return b.Bytes()
	}
	writeRanking(&b, r)
	writeRecommendation(&b, r)
	if r.Best.Fits {
		writeForPyTorch(&b, r)
	}
	return b.Bytes()
}

func writeRanking(b *bytes.Buffer, r *tune.Result) {
	table := tabwriter.NewWriter(b, 0, 0, 2, ' ', tabwriter.AlignRight)
	row := func(card, fits, time, waits, reserved, roomy, pytorch, conf string) {
		if r.Capacity > 0 {
			card += "\t" + fits
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\t  %s\n", card, time, waits, reserved, roomy, pytorch, conf)
	}
	row("Card", "Fits", "Driver", "Waits", "Reserved", "Roomy", "PyTorch", "Settings")
	for _, o := range r.Ranked {
		fits, pytorch := "no", "-"
		if o.Fits {
			fits = "yes"
		}
		if o.PyTorch == tune.Same {
			pytorch = "same"
		} else if o.PyTorchMinCapacity > 0 {
			pytorch = units.Exact(o.PyTorchMinCapacity) // it may differ by only 2 MiB
		}
		row(units.Format(o.MinCapacity), fits, millis(o.DriverMicros), fmt.Sprint(o.Waits),
			units.Format(o.Reserved), millis(o.RoomyMicros), pytorch, cmp.Or(o.Conf, "(defaults)"))
	}
	_ = table.Flush() // a buffer takes everything

	where := "on that card"
	if r.Capacity > 0 {
		where = "in " + units.Format(r.Capacity) + " where that fits, else " + where
	}
	fmt.Fprintf(b, `
Card      the smallest that completes, not counting the CUDA context or other processes
Driver    modelled time in the driver, without waits, %s
Waits     how often the host waits for the device there; the ranking counts each as 1 ms
Reserved  the peak with memory to spare; Roomy is the modelled time in the driver then
PyTorch   its card, which is larger where only our further recovery steps complete the workload;
          - does not carry over: our defaults, our pages, segment_slack, or a threshold that PyTorch ignores without a fraction

`, where)
}

func writeRecommendation(b *bytes.Buffer, r *tune.Result) {
	best := r.Best
	if !best.Fits {
		fmt.Fprintf(b, "No setting will fit %s: ", units.Format(r.Capacity))
		if r.PeakLive > r.Capacity {
			fmt.Fprintf(b, "live buffers alone need %s more.", units.Format(r.PeakLive-r.Capacity))
		} else {
			b.WriteString("live buffers would, but none of these packs them that tightly.")
		}
		fmt.Fprintf(b, " Use a smaller batch or a larger card.\nThe smallest is %s, with %s.\n", describeCard(best.MinCapacity), cmp.Or(best.Conf, "the defaults"))
		if o := r.Overflow; o != nil {
			fmt.Fprintf(b, "\nOr let up to %s overflow to the host. It then completes, but kernels reach that memory many times more slowly:\n\n  %s\n",
				units.Format(o.Peak), exportLine("CUALLOC_CONF", o.Conf))
		}
		return
	}
	if r.DefaultsSuffice {
		writeSufficiency(b, r)
		return
	}
	fmt.Fprintf(b, "The best needs %s, and takes %s of modelled driver time", describeCard(best.MinCapacity), millis(best.DriverMicros))
	for _, o := range r.Ranked[1:] {
		if o.Conf != "" {
			continue
		}
		fmt.Fprintf(b, ".\nThe defaults need %s, and take %s", units.Format(o.MinCapacity), millis(o.DriverMicros))
		if best.Reserved > o.Reserved {
			fmt.Fprintf(b, ".\nWith memory to spare the best reserves %s more than they do, so on a shared card add a memory_limit", units.Format(best.Reserved-o.Reserved))
		}
	}
	if o := r.Pages(); o != nil && best.PyTorch != tune.OurPages && o.MinCapacity > best.MinCapacity {
		fmt.Fprintf(b, ".\nPages need %s at best, so remove expandable_segments:True wherever it is set", units.Format(o.MinCapacity))
	}
	fmt.Fprintf(b, ".\n\n  %s\n", exportLine("CUALLOC_CONF", best.Conf))
	if o := r.Cheaper; o != nil {
		fmt.Fprintf(b, "\nThe next line needs only %s more, and the best takes %.1f times its %s of modelled driver time and waits:\n\n  %s\n",
			units.Format(o.MinCapacity-best.MinCapacity), float64(best.Cost())/float64(o.Cost()), millis(o.Cost()), exportLine("CUALLOC_CONF", o.Conf))
	}
}

// writeSufficiency prints no line to export, which a reader would take for advice to set it.
func writeSufficiency(b *bytes.Buffer, r *tune.Result) {
	defaults := r.Defaults()
	b.WriteString("No setting is needed: ")
	switch saved := defaults.MinCapacity - r.Best.MinCapacity; {
	case r.Capacity > 0:
		fmt.Fprintf(b, "the defaults already fit %s.\n", units.Format(r.Capacity))
	case r.Best.Conf == "":
		b.WriteString("the defaults are the best.\n")
	case saved <= 0:
		b.WriteString("none fits a smaller card than the defaults do.\n")
	default:
		fmt.Fprintf(b, "the best saves only %s.\n", units.Format(saved))
	}
	fmt.Fprintf(b, "The defaults need %s, and take %s of modelled driver time.\n", describeCard(defaults.MinCapacity), millis(defaults.DriverMicros))
}

func writeForPyTorch(b *bytes.Buffer, r *tune.Result) {
	b.WriteString("\nFor PyTorch's own allocator, without cualloc:\n")
	carry := map[tune.Carry]string{
		tune.Same:          "The best carries over to PyTorch.",
		tune.OurDefault:    "The best does not carry over to PyTorch, which has no expandable_segments:auto.",
		tune.OurRecovery:   "The best does not quite carry over to PyTorch, which gives up before our last steps of recovery.",
		tune.OurPages:      "The best does not carry over to PyTorch: its expandable_segments is another policy, worth trying there.",
		tune.OurFeatures:   "The best does not carry over to PyTorch, which lacks some of the calls in this workload or treats them otherwise.",
		tune.OurSlack:      "The best does not carry over to PyTorch, which has no segment_slack.",
		tune.OurCollection: "The best does not carry over to PyTorch, which ignores the threshold without a fraction.",
	}[r.Best.PyTorch]
	if !r.DefaultsSuffice || r.PyTorch == nil || r.Best.PyTorch == tune.OurFeatures { // else no best was recommended
		fmt.Fprintln(b, carry)
	}
	switch o := r.PyTorch; {
	case o == nil:
	case o.PyTorchFits:
		fmt.Fprintf(b, "On segments PyTorch's smallest card is %s, with %s of modelled driver time:\n\n  %s\n",
			units.Format(o.PyTorchMinCapacity), millis(o.PyTorchMicros), exportLine("PYTORCH_CUDA_ALLOC_CONF", tune.ForPyTorch(o.Conf)))
	default:
		fmt.Fprintf(b, "On segments PyTorch does not fit %s. Its smallest card is %s, with %s.\n",
			units.Format(r.Capacity), units.Format(o.PyTorchMinCapacity), cmp.Or(tune.ForPyTorch(o.Conf), "its defaults"))
	}
}

func describeCard(capacity int64) string {
	return fmt.Sprintf("%s (--capacity %s)", units.Format(capacity), units.Exact(capacity))
}

func exportLine(variable, conf string) string {
	if conf == "" {
		return "export " + variable + "=   # the defaults"
	}
	return "export " + variable + "=" + conf
}

func millis(micros int64) string { return fmt.Sprintf("%.1f ms", float64(micros)/1000) }
