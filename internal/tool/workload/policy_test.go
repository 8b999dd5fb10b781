package workload_test

import (
	"strings"
	"testing"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/internal/settings"
	"github.com/cualloc/cualloc/internal/tool/replay"
	"github.com/cualloc/cualloc/internal/tool/workload"
	"github.com/cualloc/cualloc/stats/snapshot"
)

// policyOf returns the policy that a replay of w runs on.
func policyOf(t *testing.T, w *workload.Workload, cfg replay.Config) (policy string) {
	t.Helper()
	cfg.Initially = func(a *allocator.Allocator) {
		for _, s := range a.Settings() {
			if s.Key == settings.KeyPolicy {
				policy = s.Value
			}
		}
	}
	_, err := replay.Run(w.Trace, cfg.For(w.Trace), nil)
	check(t, err)
	return policy
}

func TestThePolicyOfATrace(t *testing.T) {
	const header = "# cualloc trace, format 2\ndevice 1073741824"
	for text, want := range map[string]string{
		"a 1 512 0\n":                                 "auto",
		"# cualloc trace, format 1\na 1 512 0\n":      "auto",
		header + "\n":                                 "False",
		header + ` "max_split_size_mb:64"` + "\n":     "False",
		header + ` "expandable_segments:auto"` + "\n": "auto",
		header + ` "expandable_segments:True"` + "\n": "True",
	} {
		w, err := workload.Load("-", strings.NewReader(text))
		check(t, err)
		if got := policyOf(t, w, replay.AsRecorded(w.Trace)); got != want {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}

func TestThePolicyOfASnapshot(t *testing.T) {
	for _, row := range []struct {
		native                     bool
		recorded, given, env, want string
	}{
		{want: "False"},
		{recorded: settings.PagesPolicy, want: "False"},
		{given: "max_split_size_mb:64", want: "False"},
		{given: settings.AutoPolicy, want: "auto"},
		{env: settings.PagesPolicy, want: "True"},
		{native: true, recorded: "history:100", want: "False"},
		{native: true, recorded: settings.PyTorchPolicy, want: "False"},
		{native: true, recorded: settings.AutoPolicy, want: "auto"},
	} {
		t.Setenv(settings.EnvPyTorchCUDA, row.env)
		w, err := workload.FromSnapshot(&snapshot.Snapshot{Conf: row.recorded, Native: row.native})
		check(t, err)
		cfg := replay.Config{Capacity: replay.DefaultCapacity, Confs: []string{row.given}, UseEnvironment: row.env != ""}
		if got := policyOf(t, w, cfg); got != row.want {
			t.Errorf("%+v: got %s", row, got)
		}
	}
}
