package allocator

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/internal/format/lockedfile"
	"github.com/cualloc/cualloc/stats/snapshot"
)

// Snapshot returns every segment and block, and the latest events if the setting
// history is on. Its WriteFile gives a file for cualloc inspect, cualloc report and
// PyTorch's viewer. Other calls wait while the blocks are copied.
func (a *Allocator) Snapshot() *snapshot.Snapshot { return a.recorder.Snapshot() }

// RecordTrace writes every call from now on to w, as a trace for cualloc replay and
// cualloc tune. The streams, pools and buffers that already exist come first.
//
// Allocating goroutines call w a few times a second, one at a time, and it must not call the
// allocator. An *os.File is also written while the program allocates nothing. stop writes
// the rest and returns the first error of w. Close stops too. Only one trace can be recorded
// at a time.
//
// A trace has the labels of scopes and pools, and no stacks. While one is recorded, each miss
// also asks the driver for its free memory.
func (a *Allocator) RecordTrace(w io.Writer) (stop func() error, err error) {
	if w == nil {
		return nil, errors.New("cualloc: RecordTrace needs a writer")
	}
	_, isFile := w.(*os.File)
	return a.startTrace(w, isFile, func() error { return nil })
}

func (a *Allocator) startTrace(w io.Writer, background bool, finish func() error) (func() error, error) {
	end, err := a.recorder.StartTrace(w, background)
	if err != nil {
		return nil, err
	}
	var stop func() error
	finishOnce := sync.OnceValue(finish)
	stop = func() error {
		a.stopTrace.CompareAndSwap(&stop, nil)
		return heap.Failed("cualloc: writing the trace", errors.Join(end(), finishOnce()))
	}
	a.stopTrace.Store(&stop)
	return stop, nil
}

// traceToFile serves the setting trace_file. Refusing a second writer needs a file system with locks.
func (a *Allocator) traceToFile(path string) error {
	file, err := lockedfile.Create(a.expand(path))
	if errors.Is(err, lockedfile.ErrBusy) {
		return fmt.Errorf("cualloc: trace_file: %w by another allocator; put {pid} and {device} in the path, or give each its own", err)
	}
	if err != nil {
		return fmt.Errorf("cualloc: trace_file: %w", err)
	}
	var w io.Writer = file
	if strings.EqualFold(filepath.Ext(path), ".gz") {
		zipper, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed) // the level is valid
		w = &gzipMembers{out: file, zipper: zipper}
	}
	_, err = a.startTrace(w, true, file.Close)
	if err != nil {
		return errors.Join(err, file.Close())
	}
	a.recorder.Flush() // so that even the shortest run leaves a trace that opens
	return nil
}

// gzipMembers compresses each write by itself, so that the file is whole between any two.
type gzipMembers struct {
	out    io.Writer
	member bytes.Buffer
	zipper *gzip.Writer
}

func (g *gzipMembers) Write(p []byte) (int, error) {
	g.member.Reset()
	g.zipper.Reset(&g.member)
	_, _ = g.zipper.Write(p) // a buffer takes everything
	_ = g.zipper.Close()
	if _, err := g.out.Write(g.member.Bytes()); err != nil {
		return 0, err
	}
	return len(p), nil
}

// saveSnapshot serves the setting snapshot_on_oom. It writes before the error is returned, and
// passes over errors that occur meanwhile.
func (a *Allocator) saveSnapshot(path string) {
	// A burst of failures would spend its time writing much the same file.
	if path == "" || !a.dumping.CompareAndSwap(false, true) {
		return
	}
	err := a.Snapshot().WriteFile(a.expand(path))
	a.dumping.Store(false)
	if err != nil {
		a.logger.Error("cualloc: snapshot_on_oom failed", "error", err)
	}
}

// expand fills in a path's {pid} and {device}, which keep apart the files of the
// processes and allocators that share a setting.
func (a *Allocator) expand(path string) string {
	return strings.NewReplacer("{pid}", strconv.Itoa(os.Getpid()), "{device}", strconv.Itoa(a.device.Info().Ordinal)).Replace(path)
}
