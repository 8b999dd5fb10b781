//go:build amd64 || arm64

package allocator_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/mockcuda"
	"github.com/cualloc/cualloc/internal/testenv"
)

// These tests go through the real binding to the mock library. Each has a process of its
// own, since a fault that they provoke may ruin the context.

func openGPU(t *testing.T, ordinal int) cudaext.Device {
	dev, err := cudaext.Open(ordinal)
	must(t, err)
	t.Cleanup(func() { _ = dev.Close() }) // fails after a fault
	return dev
}

func TestGraphReplaysUnderPressureOnTheMock(t *testing.T) {
	eachPolicyAndPool(t, func(t *testing.T, conf string, policy allocator.Policy) {
		for name, how := range map[string]declare{"declared": declared, "undeclared": undeclared, "early": releasedEarly} {
			t.Run(name, func(t *testing.T) {
				if !testenv.InChild(t) {
					return
				}
				driver := mockcuda.Load(t)
				err := replayUnderPressure(t, openGPU(t, 0), conf, policy, how)
				if name != "early" {
					must(t, err)
					return
				}
				driver.TakeViolations()
				equal(t, "it fails without the safeguard", err != nil, true)
			})
		}
	})
}

// forgetful never passes peer access on to the driver.
type forgetful struct{ cudaext.Device }

type forgetfulMemory struct{ cudaext.VirtualMemory }

func (forgetful) AllowPeer(cudaext.Device) error { return nil }

func (d forgetful) VirtualMemory() (cudaext.VirtualMemory, error) {
	vm, err := d.Device.VirtualMemory()
	return forgetfulMemory{vm}, err
}

func (forgetfulMemory) SetPeerAccess(cudaext.Ptr, int64, cudaext.Device) error { return nil }

// readFromPeer has the second device copy from buffers of the first: one from before
// AllowPeer, one from after, and one that under pages lies on moved pages.
func readFromPeer(t *testing.T, first, second cudaext.Device, conf string) error {
	var rigs [2]rig
	for i, dev := range []cudaext.Device{first, second} {
		a, err := allocator.New(dev, allocator.WithConf(conf), allocator.WithoutEnvironment())
		must(t, err)
		rigs[i] = rig{Allocator: a, t: t}
	}
	owner, reader := rigs[0], rigs[1]
	target := reader.alloc(probe, legacy)
	wantErr(t, owner.Free(target), allocator.ErrForeign)

	before := owner.alloc(32*mib, legacy)
	must(t, owner.AllowPeer(second))
	after := owner.alloc(32*mib, legacy)
	owner.free(owner.alloc(32*mib, owner.stream()))
	moved := owner.alloc(32*mib, legacy)
	equal(t, "pages moved", owner.Stats().Pages.Moved > 0, strings.Contains(conf, paged))
	equal(t, "reserved on the second device", reader.Reserved(), 2*mib)
	for i, buf := range []allocator.Buffer{before, after, moved} {
		end := buf.Ptr().Add(buf.Len() - probe)
		must(t, errors.Join(first.Fill(end, byte(i), probe, 0), first.Synchronize()))
		if err := errors.Join(second.Copy(target.Ptr(), end, probe, 0), wantBytes(second, "the copy", target.Ptr(), byte(i), 0)); err != nil {
			return err
		}
	}
	return errors.Join(before.Free(), after.Free(), moved.Free(), target.Free(), owner.Close(), reader.Close())
}

func TestTwoDevicesOnTheMock(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		t.Run("allowed", func(t *testing.T) {
			if testenv.InChild(t, "MOCKCUDA_DEVICES=2") {
				mockcuda.Load(t)
				must(t, readFromPeer(t, openGPU(t, 0), openGPU(t, 1), conf))
			}
		})
		t.Run("forgotten", func(t *testing.T) {
			if testenv.InChild(t, "MOCKCUDA_DEVICES=2") {
				driver := mockcuda.Load(t)
				err := readFromPeer(t, forgetful{openGPU(t, 0)}, openGPU(t, 1), conf)
				driver.TakeViolations()
				equal(t, "it fails without the safeguard", err != nil, true)
			}
		})
	})
}

func TestCaptureOnOneDeviceLeavesTheOtherFree(t *testing.T) {
	if !testenv.InChild(t, "MOCKCUDA_DEVICES=2") {
		return
	}
	mockcuda.Load(t)
	var rigs [2]rig
	for i := range rigs {
		a, err := allocator.New(openGPU(t, i), allocator.WithoutEnvironment())
		must(t, err)
		rigs[i] = rig{Allocator: a, t: t}
	}
	graphs, err := rigs[0].Device().Graphs()
	must(t, err)
	p, s := rigs[0].pool(allocator.Segments), rigs[0].stream()
	must(t, p.Capturing(func() error {
		graph, err := graphs.Capture(s.Handle(), func() error {
			done := make(chan error)
			go func() {
				buf, err := rigs[1].Alloc(30*mib, legacy)
				done <- errors.Join(err, buf.Free(), rigs[1].EmptyCache())
			}()
			return <-done
		})
		if err != nil {
			return err
		}
		return graphs.Destroy(graph)
	}, s))
	must(t, errors.Join(p.Close(), rigs[0].Close(), rigs[1].Close()))
}
