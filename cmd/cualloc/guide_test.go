package main

import (
	"bufio"
	"errors"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

// guideReader does what docs/guide.md tells its reader to do, in the current folder.
type guideReader struct {
	t       *testing.T
	address string // in place of the guide's
	source  string // of main.go
	program string // built from source
}

// save keeps a listing in the file that its first line names.
func (r *guideReader) save(listing string) {
	name, _, _ := strings.Cut(strings.TrimPrefix(listing, "// "), "\n")
	if name == "main.go" {
		r.source, r.program = listing, buildIn(r.t, ".", listing)
	} else if err := os.WriteFile(name, []byte(listing), 0o666); err != nil {
		r.t.Fatal(err)
	}
}

// do returns the output of a command. Commands that fail on purpose are judged by that too.
func (r *guideReader) do(command string) string {
	if variables, ok := strings.CutSuffix(command, "go run ."); ok {
		return r.run(strings.Fields(variables))
	}
	if args, ok := strings.CutPrefix(command, "./cualloc "); ok {
		got := cualloc("", strings.Fields(args)...)
		return got.stdout + got.stderr
	}
	if strings.HasPrefix(command, "curl -s "+r.address+"/metrics ") {
		metrics, err := scrape("http://" + r.address + "/metrics")
		if err != nil {
			r.t.Fatal(err)
		}
		return metrics
	}
	if command != "go test" {
		r.t.Fatalf("this test cannot run %q", command)
	}
	output, _ := goIn(r.t, ".", "test", "-vet=off").CombinedOutput()
	return string(output)
}

// run runs the program to its end. Of a server it returns the first line, and leaves it running.
func (r *guideReader) run(variables []string) string {
	cmd := exec.CommandContext(r.t.Context(), r.program)
	cmd.Env = append(os.Environ(), "CUALLOC_DEVICE=sim", "CUALLOC_CONF=", "PYTORCH_CUDA_ALLOC_CONF=", "PYTORCH_ALLOC_CONF=")
	cmd.Env = append(cmd.Env, variables...)
	if !strings.Contains(r.source, "ListenAndServe") {
		output, _ := cmd.CombinedOutput()
		return string(output)
	}
	stdout, err := cmd.StdoutPipe()
	if err := errors.Join(err, cmd.Start()); err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { _ = cmd.Wait() }) // the end of the test's context has killed it
	line, _ := bufio.NewReader(stdout).ReadString('\n')
	return line
}

func TestGuideProgramsPrintWhatItShows(t *testing.T) {
	if testing.Short() {
		t.Skip("builds many programs; the README's stands for them")
	}
	r := guideReader{t: t, address: freeAddress(t)}
	text := strings.ReplaceAll(manualPage(t, "docs/guide.md"), "127.0.0.1:2112", r.address)
	t.Chdir(outsideModule(t))

	var command, streams string
	for _, block := range regexp.MustCompile("(?ms)^```(\\w+)\n(.*?)^```").FindAllStringSubmatch(text, -1) {
		switch language, body := block[1], block[2]; language {
		case "go":
			r.save(body)
			if strings.Contains(body, "RecordStream") {
				streams = body
			}
		case "sh": // the lines before the last only prepare the module, which would take the network
			lines := strings.Split(strings.TrimSpace(body), "\n")
			command = lines[len(lines)-1]
		case "text":
			shown := strings.NewReplacer(`\.\.\.`+"\n", "(?s:.*)", `\.\.\.`, ".*").Replace(regexp.QuoteMeta(body))
			if got := r.do(command); !regexp.MustCompile("(?m)^" + shown).MatchString(got) {
				t.Errorf("%s printed:\n%s\nThe guide shows:\n%s", command, got, body)
			}
		}
	}

	r.save(regexp.MustCompile(`.*RecordStream.*\n`).ReplaceAllString(streams, ""))
	if got := r.run(nil); !strings.Contains(text, "It prints `"+strings.TrimSpace(got)+"`") {
		t.Errorf("without RecordStream it printed %q, which the guide does not say", got)
	}
}
