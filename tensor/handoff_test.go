package tensor_test

import (
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/tensor"
)

// filled is the float whose four bytes are all 0x40.
const filled = 3.0039215

func underEachPolicy(t *testing.T, test func(r rig, dev *sim.Device)) {
	for _, conf := range []string{"expandable_segments:False", "expandable_segments:True"} {
		t.Run(conf, func(t *testing.T) {
			dev := sim.New(256 * mib)
			test(newRigOn(t, dev, conf), dev)
		})
	}
}

func (r rig) graphs() cudaext.Graphs {
	graphs, err := r.memory.Device().Graphs()
	must(r.t, err)
	return graphs
}

func TestViewIsOrderedWithItsBuffersStream(t *testing.T) {
	underEachPolicy(t, func(r rig, dev *sim.Device) {
		t := r.t
		own, err1 := r.memory.NewStream()
		buf, err2 := r.memory.Alloc(8, own)
		owner, err3 := tensor.New(r.memory, own)
		must(t, errors.Join(err1, err2, err3))
		theirs := owner.View(buf, 2)

		must(t, dev.Fill(buf.Ptr(), 0x40, 8, own.Handle()))
		view := r.View(buf, 2).RequireGrad()
		near(t, "earlier work", r.floats(view), []float32{filled, filled}, 0)

		path := filepath.Join(t.TempDir(), "w.safetensors")
		must(t, tensor.Save(path, map[string]*tensor.Tensor{"w": r.Full(7, 2)}, nil, nil))
		file, err1 := tensor.OpenCheckpoint(path)
		sgd, err2 := r.SGD([]*tensor.Tensor{view}, 1, 0)
		must(t, errors.Join(err1, err2, r.Sum(view).Backward()))
		last := float32(filled)
		for _, write := range []struct {
			run  func() error
			want float32
		}{
			{func() error { return view.CopyFrom(r.Full(5)) }, 5},
			{sgd.Step, 4},
			{func() error { return file.Load(map[string]*tensor.Tensor{"w": view}, nil) }, 7},
		} {
			before := owner.Scale(theirs, 1) // still queued
			must(t, write.run())
			near(t, "after the write", r.floats(theirs), []float32{write.want, write.want}, 0)
			near(t, "before the write", r.floats(before), []float32{last, last}, 0)
			last = write.want
		}
		must(t, errors.Join(file.Close(), owner.Close(), buf.Free()))
	})
}

func TestViewOfAnotherStreamsBufferCanBeCaptured(t *testing.T) {
	underEachPolicy(t, func(r rig, dev *sim.Device) {
		buf, err := r.memory.Alloc(4, allocator.Stream{})
		must(r.t, err)
		must(r.t, dev.Fill(buf.Ptr(), 0x40, 4, 0))
		pool, err := r.memory.NewPool("graph", allocator.Segments)
		must(r.t, err)
		var graph cudaext.Graph
		var view *tensor.Tensor
		must(r.t, pool.Capturing(func() (err error) {
			graph, err = r.graphs().Capture(r.stream.Handle(), func() error {
				view = r.View(buf, 1)
				return view.CopyFrom(r.Scale(view, 2))
			})
			return err
		}, r.stream))
		must(r.t, r.graphs().Launch(graph, r.stream.Handle()))
		near(r.t, "the replay", r.floats(view), []float32{2 * filled}, 0)
		must(r.t, errors.Join(r.graphs().Destroy(graph), buf.Free(), pool.Close()))
	})
}

func TestViewFromBeforeASleepGivesErrAsleepUntilWake(t *testing.T) {
	underEachPolicy(t, func(r rig, dev *sim.Device) {
		t := r.t
		pool, err1 := r.memory.NewPool("model", allocator.Pages)
		buf, err2 := pool.Alloc(16, r.stream)
		must(t, errors.Join(err1, err2))
		w, spare, x := r.View(buf, 2, 2).RequireGrad(), r.View(buf, 4), r.Full(1, 2, 2).RequireGrad()
		named, path := map[string]*tensor.Tensor{"w": w}, filepath.Join(t.TempDir(), "w.safetensors")
		must(t, errors.Join(w.CopyFrom(r.Full(3)), tensor.Save(path, named, nil, nil), r.Sum(w).Backward()))
		file, err1 := tensor.OpenCheckpoint(path)
		adam, err2 := r.Adam([]*tensor.Tensor{x, w}, 1)
		loss, turned := r.Sum(r.Mul(x, w)), r.Transpose(w, 0, 1)
		must(t, errors.Join(err1, err2, pool.Sleep(allocator.KeepContents)))

		_, download := turned.Floats()
		_, buffer := w.Buffer()
		_, clip := adam.ClipGradNorm(1)
		for op, err := range map[string]error{
			"Err": w.Err(), "Floats": download, "Buffer": buffer, "ClipGradNorm": clip, "Step": adam.Step(), "Backward": loss.Backward(),
			"Add": r.Add(x, w).Err(), "MatMul": r.MatMul(x, turned).Err(), "Sum": r.Sum(w).Err(), "Softmax": r.Softmax(w).Err(),
			"Reshape": r.Reshape(turned, 4).Err(), "copy to": w.CopyFrom(x), "copy from": x.CopyFrom(w),
			"Save": tensor.Save(path, named, nil, nil), "Load": file.Load(named, nil),
		} {
			if !errors.Is(err, allocator.ErrAsleep) {
				t.Errorf("%s gave %v", op, err)
			}
		}
		adam.ZeroGrad()
		must(t, errors.Join(spare.Free(), dev.Synchronize(), pool.Wake(t.Context()), loss.Backward()))
		near(t, "the gradient that needs the weights", r.floats(x.Grad()), []float32{3, 3, 3, 3}, 0)
		near(t, "the gradient that was zeroed", r.floats(w.Grad()), []float32{1, 1, 1, 1}, 0)
		must(t, errors.Join(file.Close(), buf.Free(), pool.Close()))
	})
}

func TestResultOfACaptureSleepsWithItsPool(t *testing.T) {
	underEachPolicy(t, func(r rig, _ *sim.Device) {
		pool, err := r.memory.NewPool("graph", allocator.Pages)
		must(r.t, err)
		var result *tensor.Tensor
		must(r.t, pool.Capturing(func() error { result = r.Full(1, 4); return result.Err() }, r.stream))
		must(r.t, pool.Sleep(allocator.KeepContents))
		if err := r.Exp(result).Err(); !errors.Is(err, allocator.ErrAsleep) {
			r.t.Errorf("got %v", err)
		}
		must(r.t, errors.Join(result.Free(), pool.Close()))
	})
}

func TestOperationWhoseAllocationPutsItsInputToSleep(t *testing.T) {
	underEachPolicy(t, func(r rig, dev *sim.Device) {
		pool, err1 := r.memory.NewPool("model", allocator.Pages)
		buf, err2 := pool.Alloc(160*mib, r.stream)
		must(r.t, errors.Join(err1, err2))
		w := r.View(buf, 40, mib)
		defer r.memory.OnPressure(func(int64) { must(r.t, pool.Sleep(allocator.DiscardContents)) })()
		for _, op := range []func(*tensor.Tensor) *tensor.Tensor{r.Exp, r.Softmax} {
			if err := op(w).Err(); !errors.Is(err, allocator.ErrAsleep) {
				r.t.Errorf("got %v", err)
			}
			must(r.t, errors.Join(dev.Synchronize(), pool.Wake(r.t.Context())))
		}
		must(r.t, errors.Join(buf.Free(), pool.Close()))
	})
}

func TestGraphKeepsTheMemoryOfTensorsThatEnd(t *testing.T) {
	const count = mib / 2
	for _, end := range []string{"dropped", "freed", "closed"} {
		for _, declared := range []bool{false, true} {
			t.Run(fmt.Sprint(end, ", declared ", declared), func(t *testing.T) {
				underEachPolicy(t, func(r rig, _ *sim.Device) {
					pool, err := r.memory.NewPool("graph", allocator.Segments)
					must(r.t, err)
					scope := r.Scope
					if end == "closed" {
						scope = scope.Scope("step")
					}
					out, x := r.Full(0), scope.Full(3, count)
					must(r.t, r.Full(0, count).Free()) // so that the capture meets no miss
					var doubled *tensor.Tensor
					var graph cudaext.Graph
					capture := func() (err error) {
						graph, err = r.graphs().Capture(r.stream.Handle(), func() error {
							doubled = scope.Scale(x, 2)
							return out.CopyFrom(scope.Mean(doubled))
						})
						return err
					}
					if declared {
						must(r.t, pool.Capturing(capture, r.stream))
					} else {
						must(r.t, capture())
					}
					switch end {
					case "freed":
						must(r.t, errors.Join(x.Free(), doubled.Free()))
					case "closed":
						must(r.t, scope.Close())
					}
					x, doubled = nil, nil
					r.collect()

					others := []*tensor.Tensor{r.Full(5, count), r.Full(5, count)} // which would get their memory
					must(r.t, r.graphs().Launch(graph, r.stream.Handle()))
					near(r.t, "the replay", r.floats(out), []float32{6}, 1e-3)
					for _, other := range others {
						near(r.t, "a later tensor", r.floats(r.Mean(other)), []float32{5}, 1e-3)
						must(r.t, other.Free())
					}

					must(r.t, errors.Join(r.graphs().Destroy(graph), pool.Close(), out.Free()))
					r.collect()
					if live := r.memory.Stats().RequestedBytes.All.Current; live != 0 {
						r.t.Errorf("%d bytes outlived the graph", live)
					}
				})
			})
		}
	}
}

func TestOperationOnARetiredStreamDoesNotReachTheDriver(t *testing.T) {
	underEachPolicy(t, func(r rig, _ *sim.Device) {
		stream, err := r.memory.NewStream()
		must(r.t, err)
		root, err := tensor.New(r.memory, stream)
		must(r.t, err)
		x, y := root.Full(1, 4), root.Full(2, 4)
		must(r.t, stream.Retire())
		for _, err := range []error{x.CopyFrom(y), root.Exp(x).Err()} {
			if !errors.Is(err, allocator.ErrStream) {
				r.t.Errorf("got %v, want ErrStream", err)
			}
		}
		must(r.t, root.Close())
	})
}

// collect asks for the whole card, so that the allocator frees all that was dropped.
func (r rig) collect() {
	if all, err := r.memory.Alloc(256*mib, r.stream); err == nil {
		must(r.t, all.Free())
	}
}

// borrow returns four floats of another library's, and a channel that closes as they are returned.
func (r rig) borrow(dev *sim.Device) (*tensor.Tensor, <-chan struct{}) {
	ptr, err := dev.Alloc(16)
	must(r.t, err)
	must(r.t, dev.Fill(ptr, 0x40, 16, r.stream.Handle()))
	r.t.Cleanup(func() { must(r.t, dev.Free(ptr)) })
	returned := make(chan struct{})
	return r.Borrow(tensor.Loan{Ptr: ptr, Shape: []int{4}, Return: func() error { close(returned); return nil }}), returned
}

// collectedUntil runs the collector until done closes, and reports false if that takes too long.
func collectedUntil(done <-chan struct{}, patience time.Duration) bool {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		runtime.GC()
		select {
		case <-done:
			return true
		case <-time.After(time.Millisecond):
		}
	}
	return false
}

func TestDroppedLoanRuinsNoCapture(t *testing.T) {
	underEachPolicy(t, func(r rig, dev *sim.Device) {
		other, err := r.memory.NewStream()
		must(r.t, err)
		for _, captured := range []allocator.Stream{r.stream, other} {
			x, returned := r.borrow(dev)
			sum := r.Sum(x) // still queued
			graph, err := r.graphs().Capture(captured.Handle(), func() error {
				runtime.KeepAlive(x)
				x = nil
				if !collectedUntil(returned, time.Minute) {
					return errors.New("the loan was not returned")
				}
				return nil
			})
			must(r.t, err)
			near(r.t, "sum", r.floats(sum), []float32{4 * filled}, 1e-6)
			must(r.t, r.graphs().Destroy(graph))
		}
	})
}

func TestLoanOutlastsAGraphThatUsesIt(t *testing.T) {
	for name, end := range map[string]func(*tensor.Tensor) error{
		"freed": (*tensor.Tensor).Free, "dropped": func(*tensor.Tensor) error { return nil },
	} {
		t.Run(name, func(t *testing.T) {
			underEachPolicy(t, func(r rig, dev *sim.Device) {
				x, returned := r.borrow(dev)
				out := r.Full(0, 4)
				graph, err := r.graphs().Capture(r.stream.Handle(), func() error { return errors.Join(out.CopyFrom(x), end(x)) })
				must(r.t, err)
				x = nil
				if collectedUntil(returned, 60*time.Millisecond) {
					r.t.Fatal("the loan was returned under the graph")
				}
				must(r.t, errors.Join(r.graphs().Launch(graph, r.stream.Handle()), r.graphs().Destroy(graph)))
				near(r.t, "the replay", r.floats(out), []float32{filled, filled, filled, filled}, 0)
				if !collectedUntil(returned, time.Minute) {
					r.t.Error("the loan was not returned")
				}
			})
		})
	}
}

func TestCloseReturnsALoanWhoseWorkCouldNotBeNoted(t *testing.T) {
	underEachPolicy(t, func(r rig, dev *sim.Device) {
		x, returned := r.borrow(dev)
		dev.FailNext(sim.CallRecordEvent, cudaext.ErrUnknown)
		if err := r.Exp(x).Err(); !errors.Is(err, cudaext.ErrUnknown) {
			r.t.Errorf("got %v", err)
		}
		must(r.t, errors.Join(x.Free(), r.Close()))
		select {
		case <-returned:
		default:
			r.t.Error("the loan was not returned")
		}
	})
}
