// Train fits a small transformer to a text, character by character, and shows what the
// allocator does meanwhile:
//
//	go run ./examples/train
//	go run ./examples/train --text book.txt --steps 5000 --port 2112
//	go run ./examples/train --until 200 --save run.safetensors
//	go run ./examples/train --resume run.safetensors --save run.safetensors
//	go run ./examples/train --device sim:6MiB
//
// An interrupt ends the training early, and the results are still saved and printed.
// A resumed run ends with the same file as an unbroken one, unless --steps differs, which changes
// the schedule of the learning rate. The losses are the same to the bit with segments, pages
// and no caching.
//
// The model has two layers, and 76,416 parameters on the default text. A text is UTF-8, or
// UTF-16 with a byte-order mark, and may be gzipped. Its last tenth, up to 10,000 characters,
// is held out.
//
// See docs/tensor.md.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/signal"
	"strings"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext/devices"
	"github.com/cualloc/cualloc/examples/internal/compute"
	"github.com/cualloc/cualloc/examples/internal/progress"
	"github.com/cualloc/cualloc/internal/text"
)

const (
	defaultSteps = 500
	sampleLength = 300
	noPort       = -1
)

type options struct {
	device, text string
	steps        int // 0 is as many as the resumed run was to have
	port         int
	sample       int // characters
	save, resume string
	until        int // 0 is the last step
	clip         float64
}

func main() {
	o := options{sample: sampleLength}
	flag.StringVar(&o.device, "device", "auto", "auto, cuda:N or sim:SIZE")
	flag.StringVar(&o.text, "text", "", "a text `file` to learn, or - for standard input (default: Newton's Opticks)")
	flag.IntVar(&o.steps, "steps", defaultSteps, "how many batches to train on")
	flag.IntVar(&o.port, "port", noPort, "serve metrics and pprof on this port of 127.0.0.1; 0 picks a free one, -1 none")
	flag.StringVar(&o.save, "save", "", "write the model and the optimizer to this safetensors `file` at the end, or at an interrupt")
	flag.StringVar(&o.resume, "resume", "", "go on from a `file` that --save wrote; --steps then defaults to that run's")
	flag.IntVar(&o.until, "until", 0, "stop after this `step`, to resume later (default: the last)")
	flag.Float64Var(&o.clip, "clip", 0, "scale each gradient down to this `norm` (default: no clipping)")
	flag.Parse()
	if flag.NArg() > 0 || o.steps < 1 || o.until < 0 || !(o.clip >= 0) || o.port < noPort || o.port > 65535 {
		fmt.Fprintln(os.Stderr, "train: takes only flags, at least one step, no negative --until or --clip, and a port up to 65535")
		flag.Usage()
		os.Exit(2)
	}
	stepsGiven := false
	flag.Visit(func(f *flag.Flag) { stepsGiven = stepsGiven || f.Name == "steps" })
	if o.resume != "" && !stepsGiven {
		o.steps = 0
	}
	if err := run(context.Background(), os.Stdout, o); err != nil {
		fmt.Fprintln(os.Stderr, "train:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer, o options) (err error) {
	if err := checkSavePath(o.save, o.text); err != nil {
		return err
	}
	c, err := loadCorpus(o.text)
	if err != nil {
		return err
	}
	dev, err := compute.Open(o.device, out)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, dev.Close()) }()
	fmt.Fprintf(out, "Device: %s\nText: %v\n", devices.Describe(dev), c)

	var settings []allocator.Option
	if o.port != noPort {
		settings = append(settings, allocator.WithConf("record_stacks:all")) // for the profile
	}
	a, err := allocator.New(dev, settings...)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, a.Close()) }() // which reports any leak

	if o.port != noPort {
		var server *http.Server
		if server, err = expose(a, o.port); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, server.Close()) }()
		fmt.Fprintf(out, "Metrics: http://%s/metrics\nProfile: http://%[1]s/debug/pprof/cualloc\n", server.Addr)
	}

	t, err := newTrainer(a, c)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, t.root.Close()) }()
	fmt.Fprintf(out, "Model: %v\nBatches: %d passages of %d to %d characters\n\n", t.model, batchSize, minLength, maxLength)

	if err := session(ctx, out, t, o); err != nil {
		return err
	}
	return report(out, t, o.sample)
}

// session resumes, trains and saves. The sample comes later, since it draws random numbers.
func session(ctx context.Context, out io.Writer, t *trainer, o options) error {
	if o.resume != "" {
		planned, err := t.resume(o.resume)
		if err != nil {
			return err
		}
		o.steps = cmp.Or(o.steps, planned)
		fmt.Fprintf(out, "Resumed after step %d of %d.\n", t.done, o.steps)
	}
	t.clip = float32(o.clip)
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt)
	defer stop()
	if until := min(cmp.Or(o.until, o.steps), o.steps); t.done < until {
		meter := progress.New(out, until-t.done)
		_, err := t.train(ctx, until, o.steps, meter)
		if meter.Close(); err != nil {
			return err
		}
	}
	if o.save == "" {
		return nil
	}
	if err := t.save(o.save, max(o.steps, t.done)); err != nil {
		return err
	}
	fmt.Fprintf(out, "Saved %q after step %d.\n", o.save, t.done)
	return nil
}

func report(out io.Writer, t *trainer, sampleLength int) error {
	loss, err := t.heldOutLoss()
	if err != nil {
		return err
	}
	baseline := bigramLoss(t.corpus)
	fmt.Fprintf(out, "\nHeld-out loss: %.3f nats a character; a bigram model has %.3f\n", loss, baseline)
	if loss >= baseline {
		fmt.Fprintln(out, "That is no better. A long text needs more --steps, and a short one is learnt by heart.")
	}

	sample, err := t.sample(sampleLength)
	if err != nil {
		return err
	}
	fmt.Fprintln(out, "\nSample:")
	for line := range strings.SplitSeq(sample, "\n") {
		fmt.Fprintln(out, "   ", text.Printable(line))
	}
	fmt.Fprintf(out, "\n%s\n", strings.TrimRight(t.memory.Stats().String(), "\n"))
	return nil
}
