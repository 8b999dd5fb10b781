package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/cualloc/cualloc/internal/testenv"
)

// manualPage returns the text of a page, and moves to the project's root.
func manualPage(t *testing.T, path string) string {
	t.Helper()
	t.Chdir("../..")
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(content), "\r\n", "\n")
}

func firstBlock(t *testing.T, markdown, language string) string {
	t.Helper()
	_, rest, opened := strings.Cut(markdown, "```"+language+"\n")
	block, _, closed := strings.Cut(rest, "```")
	if !opened || !closed {
		t.Fatalf("the README has no %s block", language)
	}
	return block
}

// outsideModule makes the folder of a module named hello, which has this one's requirements.
func outsideModule(t *testing.T) (dir string) {
	t.Helper()
	const module = "github.com/cualloc/cualloc"
	here, noFolder := os.Getwd()
	mod, noMod := os.ReadFile("go.mod")
	sum, noSum := os.ReadFile("go.sum")
	ours := fmt.Sprintf("module hello\nrequire %s v0.0.0\nreplace %[1]s => %q", module, here)
	dir = t.TempDir()
	err := errors.Join(noFolder, noMod, noSum, os.CopyFS(dir, fstest.MapFS{
		"go.mod": {Data: []byte(strings.Replace(string(mod), "module "+module, ours, 1))},
		"go.sum": {Data: sum},
	}))
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

// goIn returns a go command for the module in dir, as someone with only Go has it.
func goIn(t *testing.T, dir string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), testenv.Program(t, "go"), args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOWORK=off", "CGO_ENABLED=0")
	return cmd
}

// buildIn builds the module in dir, with this source as its main.go.
func buildIn(t *testing.T, dir, source string) (program string) {
	t.Helper()
	if err := os.WriteFile(filepath.Join(dir, "main.go"), []byte(source), 0o666); err != nil {
		t.Fatal(err)
	}
	program = filepath.Join(t.TempDir(), "hello.exe")
	if output, err := goIn(t, dir, "build", "-ldflags=-w", "-o", program, ".").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return program
}

// freeAddress returns a local address at which nothing listens.
func freeAddress(t *testing.T) string {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err == nil {
		err = l.Close()
	}
	if err != nil {
		t.Fatal(err)
	}
	return l.Addr().String()
}

// scrape waits for the server to begin listening.
func scrape(url string) (string, error) {
	response, err := http.Get(url)
	for deadline := time.Now().Add(time.Minute); err != nil && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
		response, err = http.Get(url)
	}
	if err != nil {
		return "", err
	}
	body, err := io.ReadAll(response.Body)
	return string(body), errors.Join(err, response.Body.Close())
}

func TestReadmeProgramRunsInAnotherModule(t *testing.T) {
	text, address := manualPage(t, "README.md"), freeAddress(t)
	_, whole, _ := strings.Cut(text, "\n## A whole program\n")
	source := firstBlock(t, whole, "go")
	for line := range strings.Lines(firstBlock(t, text, "go")) {
		if code, _, _ := strings.Cut(line, "//"); !strings.Contains(source, strings.TrimSpace(code)) {
			t.Errorf("the program lacks a line of the first screen: %s", line)
		}
	}
	main := regexp.MustCompile(`(?ms)^func main.*?^}\n`).FindString(source)
	if lines := strings.Count(main, "\n"); lines == 0 || lines > 15 || !strings.Contains(main, "127.0.0.1:2112") {
		t.Fatalf("want a main of at most 15 lines that listens on 127.0.0.1:2112, got %d:\n%s", lines, main)
	}
	program := buildIn(t, outsideModule(t), strings.ReplaceAll(source, "127.0.0.1:2112", address))
	command := func(device string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), program)
		cmd.Env = append(os.Environ(), "CUDA_VISIBLE_DEVICES=", "CUALLOC_CONF=", "CUALLOC_DEVICE="+device, "PYTORCH_CUDA_ALLOC_CONF=max_split_size_mb:128")
		return cmd
	}
	if output, err := command("").CombinedOutput(); err == nil || !strings.Contains(string(output), "set CUALLOC_DEVICE=sim") {
		t.Errorf("with no GPU: %v\n%s", err, output)
	}

	server := command("sim")
	server.Stderr = t.Output()
	stdout, err := server.StdoutPipe()
	if err := errors.Join(err, server.Start()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Wait() }) // the end of the test's context has killed it
	if got, err := bufio.NewReader(stdout).ReadString('\n'); got != firstBlock(t, text, "text") {
		t.Fatalf("it printed %q: %v", got, err)
	}
	metrics, err := scrape("http://" + address + "/metrics")
	setting := regexp.MustCompile(`(?m)^cualloc_setting_info{.*key="max_split_size_mb",source="PYTORCH_CUDA_ALLOC_CONF",.*value="128"} 1$`)
	if err != nil || !setting.MatchString(metrics) {
		t.Errorf("the metrics do not show the setting: %v\n%s", err, metrics)
	}
}

func TestReadmeCommandGivesItsFigures(t *testing.T) {
	text := manualPage(t, "README.md")
	command := regexp.MustCompile(`(?m)^go run ./cmd/cualloc replay .*`).FindString(text)
	got := cualloc("", strings.Fields(strings.TrimPrefix(command, "go run ./cmd/cualloc "))...)
	peaks := regexp.MustCompile(`Peak live +(\S+ GiB)\nPeak reserved +(\S+ GiB)`).FindStringSubmatch(got.stdout)
	if got.status != exitDone || peaks == nil {
		t.Fatalf("%s: got %+v", command, got)
	}
	if want := "reserves " + peaks[2] + " for " + peaks[1]; !strings.Contains(text, want) {
		t.Errorf("the README does not say %q", want)
	}
}
