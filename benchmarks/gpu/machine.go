//go:build linux

package main

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// patience is how long a killed program may take to end. One that is stuck in the driver never does.
const patience = 3 * time.Second

var errOutOfTime = errors.New("out of time")

// machine runs the folder's programs.
type machine struct {
	options
	card            card
	folder, scratch string
	logFile         *os.File

	timer, shim *compilation // nil unless a chosen part needs it
}

func newMachine(folder string, o options) (m *machine, err error) {
	m = &machine{options: o, folder: folder}
	if err := os.MkdirAll(o.out, 0o777); err != nil {
		return nil, err
	}
	if m.logFile, err = os.Create(filepath.Join(o.out, "log.txt")); err != nil {
		return nil, err
	}
	if m.scratch, err = os.MkdirTemp("", "cualloc-prove"); err != nil {
		return nil, errors.Join(err, m.logFile.Close())
	}
	return m, nil
}

func (m *machine) close() {
	for _, c := range []*compilation{m.timer, m.shim} {
		if c != nil {
			c.cancel()
			<-c.done
		}
	}
	_ = os.RemoveAll(m.scratch)
	_ = m.logFile.Close()
}

func (m *machine) path(names ...string) string {
	return filepath.Join(m.folder, filepath.Join(names...))
}

// unpack makes the programs of the folder bin ready to run.
func (m *machine) unpack() error {
	for _, name := range []string{"cualloc", "paths", "serve", "train"} {
		data, err := gunzip(m.path("bin", name+".gz"))
		if err == nil {
			err = os.WriteFile(m.program(name), data, 0o700)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (m *machine) program(name string) string { return filepath.Join(m.scratch, name) }

func gunzip(path string) ([]byte, error) {
	packed, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var data []byte
	r, err := gzip.NewReader(bytes.NewReader(packed))
	if err == nil {
		data, err = io.ReadAll(r)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return data, nil
}

// command is a program, with its only allocator settings and its standard input.
type command struct {
	args  []string
	conf  string
	input string
}

// run returns what the program printed, also if it failed. It and its children end with ctx.
func (m *machine) run(ctx context.Context, c command) (string, error) {
	if ctx.Err() != nil {
		return "", errOutOfTime
	}
	cmd := exec.CommandContext(ctx, c.args[0], c.args[1:]...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "PYTORCH_") || strings.HasPrefix(v, "CUALLOC_")
	})
	if c.conf != "" {
		cmd.Env = append(cmd.Env, "PYTORCH_CUDA_ALLOC_CONF="+c.conf)
	}
	var stdout, stderr transcript
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(c.input), &stdout, &stderr
	cmd.SysProcAttr, cmd.WaitDelay = &syscall.SysProcAttr{Setpgid: true}, patience/2
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }

	start, ended := time.Now(), make(chan error, 1)
	go func() { ended <- cmd.Run() }()
	var err error
	select {
	case err = <-ended:
	case <-ctx.Done():
		select {
		case <-ended:
		case <-time.After(patience):
		}
		err = errOutOfTime
	}
	if err != nil && ctx.Err() != nil {
		err = errOutOfTime
	}
	// The mock driver reports misuse this way, also where the program ignores the error.
	if err == nil && strings.Contains(stderr.String(), "mock libcuda: violation") {
		err = errors.New("the driver was misused")
	}
	fmt.Fprintf(m.logFile, "$ %s %s\n%s%s[%.1f s, error: %v]\n\n", c.conf, strings.Join(c.args, " "), &stderr, &stdout, time.Since(start).Seconds(), err)
	if words := strings.TrimSpace(stderr.String()); err != nil && words != "" {
		err = fmt.Errorf("%w: %s", err, words[strings.LastIndexByte(words, '\n')+1:])
	}
	return stdout.String(), err
}

// halfOf gives a program half of the time that is left, so that one which hangs leaves time for the next.
func halfOf(ctx context.Context) (context.Context, func()) {
	end, _ := ctx.Deadline()
	return context.WithTimeout(ctx, time.Until(end)/2)
}

// transcript can be read while a program that would not end still writes to it.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(p)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

// records returns the lines of JSON that a program printed. Libraries print other lines between them.
func records[T any](ctx context.Context, m *machine, c command) (all []T, err error) {
	stdout, err := m.run(ctx, c)
	for line := range strings.Lines(stdout) {
		var record T
		if strings.HasPrefix(line, "{") && json.Unmarshal([]byte(line), &record) == nil {
			all = append(all, record)
		}
	}
	if err == nil && len(all) == 0 {
		err = fmt.Errorf("%s printed no result: %w", filepath.Base(c.args[0]), io.ErrUnexpectedEOF)
	}
	return all, err
}

// compilation is a run of pytorch/compile.py in the background.
type compilation struct {
	cancel func()
	done   chan struct{}
	err    error
}

func (m *machine) compileFor(ctx context.Context, chosen []part) {
	start := func(args ...string) *compilation {
		ctx, cancel := context.WithCancel(ctx)
		c := &compilation{cancel: cancel, done: make(chan struct{})}
		go func() {
			defer close(c.done)
			_, c.err = m.run(ctx, m.script("compile.py", args...))
		}()
		return c
	}
	has := func(names ...string) bool {
		return slices.ContainsFunc(chosen, func(p part) bool { return slices.Contains(names, p.name) })
	}
	if has("training", "batches") {
		m.shim = start("shim")
	}
	if has("traces", "goroutines") {
		m.timer = start("timer", m.program("laps"))
	}
}

func (c *compilation) wait(ctx context.Context) error {
	select {
	case <-c.done:
		return c.err
	case <-ctx.Done():
		return errOutOfTime
	}
}

func (m *machine) script(name string, args ...string) command {
	return command{args: append([]string{m.python, "-B", m.path("pytorch", name)}, args...)}
}
