package main

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/settings"
	"github.com/cualloc/cualloc/internal/tool/replay"
	"github.com/cualloc/cualloc/internal/tool/workload"
)

const fromDeviceFlag = "from-device"

// addFromDevice gives a command the flag that loadWorkload reads.
func addFromDevice(cmd *cobra.Command) {
	cmd.Flags().Var(&ordinalFlag{workload.Busiest}, fromDeviceFlag, "take device `N` of a snapshot, in place of one that failed or else the busiest")
}

func loadWorkload(cmd *cobra.Command, path string) (*workload.Workload, error) {
	device := workload.Busiest
	if flag, ok := cmd.Flags().Lookup(fromDeviceFlag).Value.(*ordinalFlag); ok {
		device = flag.device
	}
	w, err := workload.LoadDevice(path, cmd.InOrStdin(), device)
	if err == nil {
		warnOfFile(cmd, path, w.Warnings)
	}
	return w, err
}

// completeConfig fills in what the flags leave open, from the run that t records and from the environment.
func completeConfig(cmd *cobra.Command, cfg replay.Config, t *trace.Trace, path string) (replay.Config, error) {
	given, run := cmd.Flags().Changed, replay.AsRecorded(t)
	// A search and a timing want room, not the run's failure.
	if !given("capacity") && !given("min-capacity") && !given("time") {
		if cfg.Capacity = run.Capacity; !given("outside") {
			cfg.Outside = run.Outside
		}
	}
	var lookupEnv func(string) (string, bool)
	if !given("conf") {
		cfg.Confs, cfg.UseEnvironment, lookupEnv = run.Confs, true, os.LookupEnv
	}
	cfg.Logger = slog.New(warningHandler{out: cmd.ErrOrStderr()})

	// The variable that recorded the file is often still set.
	inForce, _, err := settings.Load(cfg.Confs, lookupEnv)
	if err != nil {
		return cfg, err
	}
	for key, output := range map[string]string{"trace_file": inForce.TraceFile, settings.KeySnapshot: inForce.SnapshotOnOOM} {
		if output != "" && isSameFile(path, output) {
			return cfg, fmt.Errorf("%s names the input, which the replay would overwrite: unset it for this command", key)
		}
	}
	return cfg.For(t), cfg.Check()
}

// ordinalFlag is a device, written as 1 or as cuda:1.
type ordinalFlag struct{ device int }

func (f *ordinalFlag) Set(text string) error {
	n, err := strconv.ParseUint(strings.TrimPrefix(strings.ToLower(strings.TrimSpace(text)), "cuda:"), 10, 16)
	if err != nil {
		return errors.New("want the number of a device, such as 1 or cuda:1")
	}
	f.device = int(n)
	return nil
}

func (f *ordinalFlag) String() string {
	if f.device == workload.Busiest {
		return ""
	}
	return strconv.Itoa(f.device)
}

func (*ordinalFlag) Type() string { return "int" }
