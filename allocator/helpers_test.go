package allocator_test

import (
	"errors"
	"flag"
	"log/slog"
	"os"
	"slices"
	"testing"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/cudaext/sim"
)

const (
	mib = int64(1 << 20)
	gib = int64(1 << 30)
)

var legacy allocator.Stream

var raceDetector bool

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	flag.Parse()
	if testing.Short() && !raceDetector { // under which CI runs most tests only with -short
		policies = slices.DeleteFunc(policies, func(p struct{ name, conf string }) bool { return p.conf != "" && p.conf != paged })
		*traceSeeds = 4
		flag.Parse() // so that the command line has the last word
	}
	os.Exit(m.Run())
}

// tester is what testing.T, testing.B and rapid.T share.
type tester interface {
	Helper()
	Fatalf(string, ...any)
	Cleanup(func())
}

func must(t tester, err error) {
	if err != nil {
		t.Helper()
		t.Fatalf("unexpected error: %v", err)
	}
}

func wantErr(t tester, err, want error) {
	if !errors.Is(err, want) {
		t.Helper()
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func equal[T comparable](t tester, what string, got, want T) {
	if got != want {
		t.Helper()
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// rig is an allocator on a simulated device. The test ends with a check of both.
type rig struct {
	*allocator.Allocator
	t   tester
	dev *sim.Device
}

func newRig(t tester, capacity int64, conf string, opts ...sim.Option) rig {
	t.Helper()
	dev := sim.New(capacity, opts...)
	return newRigOn(t, dev, dev, allocator.WithConf(conf))
}

func newRigOn(t tester, dev *sim.Device, seen cudaext.Device, opts ...allocator.Option) rig {
	t.Helper()
	quiet := []allocator.Option{allocator.WithoutEnvironment(), allocator.WithLogger(slog.New(slog.DiscardHandler))}
	a, err := allocator.New(seen, append(quiet, opts...)...)
	must(t, err)
	r := rig{a, t, dev}
	t.Cleanup(r.check)
	return r
}

func (r rig) check() {
	r.t.Helper()
	must(r.t, r.Check())
	must(r.t, r.dev.Err())
	s := r.Stats()
	requested, active, reserved := s.RequestedBytes.All.Current, s.ActiveBytes.All.Current, s.ReservedBytes.All.Current
	if requested > active || s.AllocatedBytes.All.Current > active || active > reserved {
		r.t.Fatalf("the counters are out of order:\n%v", s)
	}
	equal(r.t, "reserved against the driver's charge", reserved, r.dev.Used())
}

func (r rig) alloc(size int64, s allocator.Stream) allocator.Buffer {
	buf, err := r.Alloc(size, s)
	if err != nil {
		r.t.Helper()
		r.t.Fatalf("allocating %d bytes: %v", size, err)
	}
	return buf
}

func (r rig) free(bufs ...allocator.Buffer) {
	for _, buf := range bufs {
		must(r.t, buf.Free())
	}
}

func (r rig) stream() allocator.Stream {
	s, err := r.NewStream()
	must(r.t, err)
	return s
}

func (r rig) oom(size int64, s allocator.Stream) *allocator.OOMError {
	r.t.Helper()
	_, err := r.Alloc(size, s)
	var oom *allocator.OOMError
	if !errors.As(err, &oom) {
		r.t.Fatalf("allocating %d bytes: got %v, want out of memory", size, err)
	}
	return oom
}

// closeClean closes the allocator and expects the device to be as new.
func (r rig) closeClean() {
	r.t.Helper()
	must(r.t, r.Close())
	equal(r.t, "left on the device", r.dev.Resources(), sim.Resources{})
}

const (
	pytorch = "expandable_segments:False"
	paged   = "expandable_segments:True"
	thrifty = pytorch + ",segment_slack:0.03"
)

// policies are the settings under which every behaviour must hold.
var policies = []struct{ name, conf string }{{"auto", ""}, {"segments", pytorch}, {"pages", paged}, {"slack", thrifty}}

func eachPolicy(t *testing.T, test func(t *testing.T, conf string)) {
	for _, p := range policies {
		t.Run(p.name, func(t *testing.T) { test(t, p.conf) })
	}
}
