// Package testenv serves tests that need more than Go. On a developer's machine
// they skip and say why. In CI, where everything is installed, they fail, unless
// what they lack is a GPU or other people's recordings, which CI cannot install.
package testenv

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// Missing ends a test that lacks something: with a skip, or with a failure if CI=true.
func Missing(t testing.TB, format string, args ...any) {
	t.Helper()
	reason := fmt.Sprintf(format, args...)
	if os.Getenv("CI") == "true" {
		t.Fatalf("required in CI: %s", reason)
	}
	t.Skip(reason)
}

// NoGPU skips a test, also in CI. .ci/run knows this skip by its first words.
func NoGPU(t testing.TB, reason error) {
	t.Helper()
	t.Skipf("needs a GPU: %v", reason)
}

// Recording returns the path of a file that other people recorded on a GPU. Such files are kept
// in a folder beside the repository. Without that folder the test skips, also in CI, and .ci/run
// knows this skip by its first words. A folder that lacks the file is a case of Missing.
func Recording(t testing.TB, folder, name string) string {
	t.Helper()
	if _, err := os.Stat(folder); errors.Is(err, fs.ErrNotExist) {
		t.Skipf("needs other people's recordings: %v", err)
	}
	path := filepath.Join(folder, name)
	if _, err := os.Stat(path); err != nil {
		Missing(t, "needs %s: %v", name, err)
	}
	return path
}

// Size returns how many seeds, steps or the like a test takes: fewer under -short.
func Size(full, short int) int {
	if testing.Short() {
		return short
	}
	return full
}

// Program returns the path of a program on PATH.
func Program(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(t, "needs %s on PATH", name)
	}
	return path
}

// Variable returns an environment variable. purpose says what it should hold.
func Variable(t testing.TB, name, purpose string) string {
	t.Helper()
	value := os.Getenv(name)
	if value == "" {
		Missing(t, "needs %s set to %s", name, purpose)
	}
	return value
}

const childVariable = "CUALLOC_TEST_CHILD"

// InChild runs the calling test again in a new process, with env ("KEY=value")
// added. It returns true there. Here it returns false, having taken over the
// child's outcome:
//
//	if !testenv.InChild(t, "KEY=value") {
//		return
//	}
func InChild(t *testing.T, env ...string) bool {
	t.Helper()
	if os.Getenv(childVariable) == t.Name() {
		return true
	}
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	cmd := exec.CommandContext(t.Context(), self, "-test.v", "-test.run="+pattern, fmt.Sprint("-test.short=", testing.Short()))
	// A race-enabled process otherwise sleeps for a second as it exits.
	cmd.Env = append(os.Environ(), childVariable+"="+t.Name(), "GORACE=atexit_sleep_ms=0 "+os.Getenv("GORACE"))
	cmd.Env = append(cmd.Env, env...)
	output, err := cmd.CombinedOutput()
	quoted := "| " + strings.ReplaceAll(string(output), "\n", "\n| ")
	switch {
	case err == nil && strings.Contains(quoted, "--- SKIP: "+t.Name()+" "):
		t.Skipf("skipped in a child process:\n%s", quoted)
	case err != nil || !strings.Contains(quoted, "--- PASS: "+t.Name()+" "):
		t.Fatalf("did not pass in a child process (%v):\n%s", err, quoted)
	}
	return false
}
