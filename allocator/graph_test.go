package allocator_test

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"testing"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/internal/testenv"
)

// declare runs a capture as a program that has told the allocator of it, or not.
type declare func(a *allocator.Allocator, p *allocator.Pool, capture func() error, streams ...allocator.Stream) error

func declared(_ *allocator.Allocator, p *allocator.Pool, capture func() error, streams ...allocator.Stream) error {
	return p.Capturing(capture, streams...)
}

func undeclared(_ *allocator.Allocator, _ *allocator.Pool, capture func() error, _ ...allocator.Stream) error {
	return capture()
}

// releasedEarly takes away the pool's hold on the graph's memory.
func releasedEarly(_ *allocator.Allocator, p *allocator.Pool, capture func() error, streams ...allocator.Stream) error {
	return errors.Join(p.Capturing(capture, streams...), p.Close())
}

const probe = 64 // the bytes of a buffer that the scenarios look at

func wantBytes(dev cudaext.Device, what string, at cudaext.Ptr, value byte, s cudaext.Stream) error {
	got := make([]byte, probe)
	if err := dev.CopyToHost(got, at, s); err != nil {
		return err
	}
	if !bytes.Equal(got, bytes.Repeat([]byte{value}, probe)) {
		return fmt.Errorf("%s holds %v, want %d", what, got[:4], value)
	}
	return nil
}

// replayUnderPressure captures a copy through buffers that are allocated and freed in
// the capture, with a pending free, an EmptyCache and a miss on another stream meanwhile.
// Then it replays the graph while other buffers take all the memory that they can get.
func replayUnderPressure(t *testing.T, dev cudaext.Device, conf string, policy allocator.Policy, how declare) (err error) {
	a, err := allocator.New(dev, allocator.WithConf(conf), allocator.WithLimit(160*mib),
		allocator.WithoutEnvironment(), allocator.WithLogger(slog.New(slog.DiscardHandler)))
	must(t, err)
	r := rig{Allocator: a, t: t}
	graphs, err := dev.Graphs()
	must(t, err)
	p, s, other, all := r.pool(policy), r.stream(), r.stream(), a.Scope("")
	defer func() { err = errors.Join(err, all.Close(), p.Close(), a.Check(), a.Close()) }()
	alloc := func(size int64, s allocator.Stream) allocator.Buffer {
		buf, failure := all.Alloc(size, s)
		err = errors.Join(err, failure)
		return buf
	}

	input, constant, pending := alloc(probe, s), alloc(16*mib, s), alloc(16*mib, legacy)
	must(t, errors.Join(err, dev.Fill(constant.Ptr(), 7, probe, s.Handle()), pending.RecordStream(other), pending.Free()))
	var graph cudaext.Graph
	var output allocator.Buffer
	failure := how(a, p, func() (failure error) {
		graph, failure = graphs.Capture(s.Handle(), func() error {
			last := input
			for range 3 {
				next := alloc(16*mib, s)
				err = errors.Join(err, dev.Copy(next.Ptr(), last.Ptr(), probe, s.Handle()))
				if last != input {
					err = errors.Join(err, last.Free())
				}
				last = next
			}
			output = alloc(2*probe, s)
			elsewhere := alloc(4*mib, other)
			return errors.Join(err,
				dev.Copy(output.Ptr(), last.Ptr(), probe, s.Handle()), dev.Copy(output.Ptr().Add(probe), constant.Ptr(), probe, s.Handle()),
				last.Free(), constant.Free(), elsewhere.RecordStream(s), elsewhere.Free(), a.EmptyCache())
		})
		return failure
	}, s)
	if failure != nil {
		return failure
	}
	defer func() { err = errors.Join(err, graphs.Destroy(graph)) }()

	for round := range byte(3) {
		pressure := a.Scope("pressure")
		var others []allocator.Buffer
		for on := [2]allocator.Stream{s, other}[round%2]; ; {
			buf, failure := pressure.Alloc(16*mib, on)
			if errors.Is(failure, cudaext.ErrOutOfMemory) {
				break
			}
			if err := errors.Join(failure, dev.Fill(buf.Ptr(), 99, probe, on.Handle())); err != nil {
				return errors.Join(err, pressure.Close())
			}
			others = append(others, buf)
		}
		err = errors.Join(dev.Synchronize(), dev.Fill(input.Ptr(), round, probe, s.Handle()), graphs.Launch(graph, s.Handle()),
			wantBytes(dev, "the output", output.Ptr(), round, s.Handle()), wantBytes(dev, "the constant", output.Ptr().Add(probe), 7, s.Handle()))
		for _, buf := range others {
			err = errors.Join(err, wantBytes(dev, "another buffer", buf.Ptr(), 99, s.Handle()))
		}
		if err = errors.Join(err, pressure.Close(), a.EmptyCache()); err != nil {
			return err
		}
		equal(t, "there was pressure", len(others) >= 4, true)
	}
	return nil
}

// eachPolicyAndPool is eachPolicy with each policy for a pool.
func eachPolicyAndPool(t *testing.T, test func(t *testing.T, conf string, policy allocator.Policy)) {
	eachPolicy(t, func(t *testing.T, conf string) {
		t.Run("pool of segments", func(t *testing.T) { test(t, conf, allocator.Segments) })
		t.Run("pool of pages", func(t *testing.T) { test(t, conf, allocator.Pages) })
	})
}

func TestGraphReplaysUnderPressure(t *testing.T) {
	eachPolicyAndPool(t, func(t *testing.T, conf string, policy allocator.Policy) {
		for _, mode := range []string{"", ",debug:True", ",no_caching:True", ",garbage_collection_threshold:0.1"}[:testenv.Size(4, 1)] {
			for _, how := range []declare{declared, undeclared} {
				dev := sim.New(gib)
				must(t, errors.Join(replayUnderPressure(t, dev, conf+mode, policy, how), dev.Err()))
				equal(t, "left on the device", dev.Resources(), sim.Resources{})
			}
		}
		if replayUnderPressure(t, sim.New(gib), conf, policy, releasedEarly) == nil {
			t.Error("with the pool closed early, nothing went wrong")
		}
	})
}
