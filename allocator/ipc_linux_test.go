//go:build amd64 || arm64

package allocator_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/bridge"
	"github.com/cualloc/cualloc/internal/mockcuda"
	"github.com/cualloc/cualloc/internal/testenv"
)

// The importer is this test again, in a second process. It reads exports from its standard
// input, says on file 3 that it has them open, and closes them when its input ends.
const importerVariable = "CUALLOC_TEST_IMPORTER"

func rigOnDriver(t *testing.T) rig {
	a, err := allocator.New(openGPU(t, 0), allocator.WithoutEnvironment())
	must(t, err)
	return rig{Allocator: a, t: t}
}

func playImporter(t *testing.T) {
	r := rigOnDriver(t)
	var exports [][]byte
	must(t, json.NewDecoder(os.Stdin).Decode(&exports))
	var opened []*allocator.Imported
	for i, data := range exports {
		opened = append(opened, r.open(data))
		must(t, wantBytes(r.Device(), "the exporter's data", opened[i].Ptr(), byte(1+i), 0))
	}
	_, err := fmt.Fprint(os.NewFile(3, "opened"), "!")
	must(t, err)
	_, err = io.Copy(io.Discard, os.Stdin)
	must(t, err)
	for i, m := range opened { // so the later ones must outlive a Close in their segment
		must(t, wantBytes(r.Device(), "the exporter's data at the end", m.Ptr(), byte(1+i), 0))
		must(t, errors.Join(r.Device().Fill(m.Ptr(), byte(101+i), m.Len(), 0), m.Close()))
	}
	must(t, r.Close())
}

// sharing is two buffers of one segment and a slice of another, which a second process has open.
type sharing struct {
	rig
	pool         *allocator.Pool
	bufs, shared []allocator.Buffer
	importer     *exec.Cmd
	input        io.Closer
}

func startSharing(t *testing.T) sharing {
	s := sharing{rig: rigOnDriver(t)}
	s.pool = s.rig.pool(allocator.Segments)
	s.bufs = []allocator.Buffer{s.shareable(s.pool, probe), s.shareable(s.pool, probe), s.shareable(s.pool, 30*mib)}
	slice, err := s.bufs[2].Slice(17*mib, probe)
	must(t, err)
	s.shared = []allocator.Buffer{s.bufs[0], s.bufs[1], slice}
	var exports [][]byte
	for i, buf := range s.shared {
		must(t, s.Device().Fill(buf.Ptr(), byte(1+i), probe, 0))
		exports = append(exports, s.export(buf))
	}
	_, err = s.Import(exports[0])
	wantErrSaying(t, err, allocator.ErrImport, "this process")

	self, err := os.Executable()
	must(t, err)
	opened, signal, err := os.Pipe()
	must(t, err)
	cmd := exec.CommandContext(t.Context(), self, "-test.run=^"+t.Name()+"$")
	cmd.Env, cmd.ExtraFiles, cmd.Stdout, cmd.Stderr = append(os.Environ(), importerVariable+"=1"), []*os.File{signal}, os.Stderr, os.Stderr
	input, err := cmd.StdinPipe()
	must(t, err)
	must(t, errors.Join(cmd.Start(), signal.Close(), json.NewEncoder(input).Encode(exports)))
	_, err = opened.Read(make([]byte, 1))
	must(t, errors.Join(err, opened.Close()))
	s.importer, s.input = cmd, input
	return s
}

// finish has the importer check and overwrite the buffers, close them and end.
func (s sharing) finish() error { return errors.Join(s.input.Close(), s.importer.Wait()) }

func (s sharing) kill() error {
	err := s.importer.Process.Kill()
	_ = s.importer.Wait() // it reports the signal
	return err
}

// freeAndReuse frees the shared buffers, and overwrites whatever the pool gives next.
func (s sharing) freeAndReuse() {
	s.free(s.bufs...)
	for _, old := range s.bufs {
		next := s.shareable(s.pool, old.Len())
		must(s.t, errors.Join(s.Device().Fill(next.Ptr(), 0xEE, next.Len(), 0), next.Free()))
	}
	must(s.t, s.EmptyCache())
	equal(s.t, "leased", s.Stats().LeasedBytes, 30*mib+2*max(probe, 512))
}

// waitFor has AllocWait need the leased memory, which end gives back.
func (s sharing) waitFor(end func() error) {
	must(s.t, s.Configure("memory_limit:40MiB"))
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	ended := make(chan error)
	go func() {
		for s.Stats().Waiting == 0 && ctx.Err() == nil {
			time.Sleep(time.Millisecond)
		}
		ended <- end()
	}()
	bufs, err := s.pool.AllocWait(ctx, legacy, 30*mib)
	cancel()
	must(s.t, errors.Join(err, <-ended))
	s.free(bufs...)
}

func shareBetweenProcesses(t *testing.T) {
	if os.Getenv(importerVariable) != "" {
		playImporter(t)
		return
	}
	s := startSharing(t)
	must(t, s.finish())
	for i, buf := range s.shared {
		must(t, wantBytes(s.Device(), "the importer's data", buf.Ptr(), byte(101+i), 0))
	}
	s.free(s.bufs...)
	must(t, s.Close())

	for _, end := range []func(sharing) error{sharing.finish, sharing.kill} {
		s := startSharing(t)
		s.freeAndReuse()
		s.waitFor(func() error { return end(s) })
		must(t, s.Close())
		equal(t, "reserved", s.Reserved(), 0)
	}

	s = startSharing(t)
	s.freeAndReuse()
	must(t, s.pool.Close())
	equal(t, "Close reports the importer", s.Close() != nil, true)
	must(t, errors.Join(s.finish(), s.Close()))
	equal(t, "reserved", s.Reserved(), 0)
}

// The mock counts a release under an importer as a violation, which fails the test.
func TestTwoProcessesShareBuffersOnTheMock(t *testing.T) {
	if !testenv.InChild(t) {
		return
	}
	driver := mockcuda.Load(t)
	shareBetweenProcesses(t)
	if os.Getenv(importerVariable) != "" {
		return
	}
	s := startSharing(t)
	equal(t, "a free under the importer is refused", s.Device().Free(s.bufs[2].Ptr()) != nil, true)
	n, first := driver.TakeViolations()
	equal(t, "violation", fmt.Sprint(n, " ", first), "1 freed memory that another process has open")
	must(t, s.finish())
}

func TestTwoProcessesShareBuffersOnAGPU(t *testing.T) {
	dev, err := cudaext.Open(0)
	if err != nil {
		testenv.NoGPU(t, err)
	}
	shareBetweenProcesses(t)
	must(t, dev.Close())
}

func TestOnlyThePagesOfALiveBufferAreExported(t *testing.T) {
	if !testenv.InChild(t) {
		return
	}
	mockcuda.Load(t)
	r := rigOnDriver(t)
	pool := r.pool(allocator.Pages)
	r.shareable(pool, 3*mib)
	buf := r.shareable(pool, 45*mib)
	at, end := buf.Ptr(), buf.Ptr()+cudaext.Ptr(buf.Len())
	for at < end {
		page, err := bridge.ExportPage(buf, at)
		must(t, err)
		must(t, page.File.Close())
		if page.Start > at || at != buf.Ptr() && page.Start != at || page.Start+cudaext.Ptr(page.Size) <= at {
			t.Fatalf("got %+v at %#x", page, at)
		}
		at = page.Start + cudaext.Ptr(page.Size)
	}
	plain := r.alloc(512, legacy)
	simulated := newRig(t, 64*mib, "expandable_segments:True").alloc(512, legacy)
	for at, buf := range map[cudaext.Ptr]allocator.Buffer{buf.Ptr() - 1: buf, end: buf, plain.Ptr(): plain, simulated.Ptr(): simulated} {
		_, err := bridge.ExportPage(buf, at)
		wantErr(t, err, errors.ErrUnsupported)
	}
	r.free(buf)
	_, err := bridge.ExportPage(buf, end-1)
	wantErr(t, err, allocator.ErrNotLive)
}
