package main

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cualloc/cualloc/internal/mockcuda"
	"github.com/cualloc/cualloc/stats/snapshot"
)

// program is a C program that is linked with the library and the mock driver.
type program string

// link builds the Go package as the library, and the C source against it.
func link(t testing.TB, library, source string) program {
	t.Helper()
	mock, dir := mockcuda.Dir(t), t.TempDir()
	toolkit, err := mockcuda.Toolkit()
	if err != nil {
		t.Fatal(err)
	}
	if _, err := os.ReadDir("../../capi"); err != nil { // so that a change there ends the caching of this test
		t.Fatal(err)
	}
	path := filepath.Join(dir, "program")
	for _, args := range [][]string{
		{"go", "build", "-buildmode=c-shared", "-o", filepath.Join(dir, "libcualloc.so"), library},
		{
			"gcc", "-O2", "-Wall", "-Wextra", "-Werror", "-pthread", "-I../../capi", "-isystem", filepath.Join(toolkit, "include"),
			"-o", path, source, "-L" + dir, "-lcualloc", filepath.Join(mock, mockcuda.LibraryName), "-Wl,-rpath," + dir + ":" + mock,
		},
	} {
		cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
		cmd.Env = append(os.Environ(), "CGO_ENABLED=1")
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v: %v\n%s", args, err, output)
		}
	}
	return program(path)
}

// run runs the program in dir, with no variables but env, and returns its output.
func (p program) run(t testing.TB, dir, argument string, env ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, string(p), argument)
	cmd.Dir, cmd.Env = dir, append([]string{}, env...)
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", argument, err, output)
	}
	return string(output)
}

func TestFromC(t *testing.T) {
	if testing.Short() {
		t.Skip("compiles the allocator again, as a shared library")
	}
	const pages, two = "CUALLOC_CONF=expandable_segments:True", "MOCKCUDA_DEVICES=2"
	user := link(t, ".", "testdata/user.c")
	for _, c := range [][]string{
		{"basics"}, {"handler"},
		{"streams"}, {"streams", pages},
		{"capture"}, {"capture", pages},
		{"threads_and_forks", "CUALLOC_CONF=trace_file:/dev/null"},
		{"two_devices", two}, {"two_devices", two, pages},
		{"peer_of_later_pages", two}, {"peer_of_later_pages", two, "MOCKCUDA_PEER_ACCESS=0"},
		{"stream_of_another_device", two},
		{"per_thread", "MOCKCUDA_PER_THREAD=1"},
		{"per_thread_capture", "MOCKCUDA_PER_THREAD=1"},
		{"one_trace_for_two_devices", two, "CUALLOC_CONF=trace_file:t"},
		{"bad_settings", "CUALLOC_CONF=memory_limit:lots"},
	} {
		t.Run(strings.Join(c, ","), func(t *testing.T) { user.run(t, t.TempDir(), c[0], c[1:]...) })
	}
	t.Run("misuse is logged", func(t *testing.T) {
		if output := user.run(t, t.TempDir(), "misuse"); !strings.Contains(output, "already freed") {
			t.Errorf("no word of the double free in:\n%s", output)
		}
	})
	t.Run("files", func(t *testing.T) {
		const step = `^# cualloc trace, format 2\n(\w\w.*\n)*a \d+ 1234 0\nf \d+\ns marked\n`
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, "stopped.trace"), make([]byte, 1000), 0o600); err != nil {
			t.Fatal(err)
		}
		user.run(t, dir, "files")
		user.run(t, dir, "step", "CUALLOC_CONF=trace_file:setting{device}.trace")
		for name, want := range map[string]string{"stopped": step + `stop\n$`, "running": step + `a \d+ 777 0\nstop\n$`, "setting0": step + `stop\n$`} {
			if text, err := os.ReadFile(filepath.Join(dir, name+".trace")); !regexp.MustCompile(want).Match(text) {
				t.Errorf("%s.trace is %q (%v), want %s", name, text, err, want)
			}
		}
		file, err := os.Open(filepath.Join(dir, "snapshot.pickle"))
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = file.Close() }()
		if s, err := snapshot.Read(file); err != nil || len(s.Segments) != 1 {
			t.Errorf("the snapshot is %+v (%v), want one segment", s, err)
		}
	})
}

// BenchmarkCallFromC reports the cost of an allocation or a free over that of an empty call into
// Go. The target is 3. On a created stream, it includes the mock driver's cuStreamGetId.
func BenchmarkCallFromC(b *testing.B) {
	calls := link(b, "./testdata/bridge", "testdata/calls.c")
	for b.Loop() {
		for line := range strings.Lines(calls.run(b, "", "")) {
			unit, number, _ := strings.Cut(strings.TrimSpace(line), " ")
			value, err := strconv.ParseFloat(number, 64)
			if err != nil {
				b.Fatal(err)
			}
			b.ReportMetric(value, unit)
		}
	}
	b.ReportMetric(0, "ns/op")
}
