package onnx

import (
	"errors"
	"strings"
	"testing"

	ort "github.com/yalue/onnxruntime_go"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/internal/testenv/onnxmodel"
	"github.com/cualloc/cualloc/internal/track/holders"
)

// The engine may write it on the session's stream, so a fill that another goroutine has queued on
// the legacy one would land on top of that.
func TestMemoryWithNoStreamWaitsForItsEarlierUse(t *testing.T) {
	if !onMock(t) {
		return
	}
	a := newAllocator(t, 0)
	m, err := newMemory(a, nil, allocator.Stream{})
	must(t, err)
	buf, err := a.Alloc(1, allocator.Stream{})
	must(t, err)
	earlier := buf.Ptr()
	must(t, errors.Join(m.device.Fill(earlier, 1, 1, 0), buf.Free()))
	weights, err := m.allocIdle(1)
	must(t, err)
	got := []byte{0}
	must(t, errors.Join(m.device.CopyToDevice(weights, []byte{2}, m.stream.Handle()), m.device.CopyToHost(got, weights, 0)))
	if weights != earlier || got[0] != 2 {
		t.Errorf("the byte at %v is %d, want 2 at %v", weights, got[0], earlier)
	}
	must(t, errors.Join(m.free(weights), m.close()))
}

func TestMemoryWithNoStreamOutlivesWorkOnTheSessionsStream(t *testing.T) {
	if !onMock(t) {
		return
	}
	a := newAllocator(t, 0)
	m, err := newMemory(a, nil, allocator.Stream{})
	must(t, err)
	first, err := m.allocIdle(4096)
	must(t, err)
	must(t, errors.Join(a.Device().Fill(first, 1, 4096, m.stream.Handle()), m.free(first)))
	second, err := m.allocIdle(4096)
	if must(t, err); second == first {
		t.Error("the legacy stream got memory that the session's has yet to write")
	}
	if err := m.free(first); !errors.Is(err, allocator.ErrNotLive) {
		t.Errorf("a second free gives %v", err)
	}
	must(t, errors.Join(m.free(second), m.close()))
}

// A provider that was not given the stream makes one of its own, and says nothing.
func TestEngineOnAnotherStreamFails(t *testing.T) {
	if !onMock(t) {
		return
	}
	a := newAllocator(t, 0)
	options, err := ort.NewSessionOptions()
	must(t, err)
	must(t, errors.Join(appendCUDA(options), options.AddSessionConfigEntry("session.use_env_allocators", "1")))
	m := model{&Session{}, onnxmodel.New(1, width, 16, width)}
	m.memory, err = newMemory(a, nil, allocator.Stream{})
	must(t, err)
	m.hook, err = openHook(m.memory)
	must(t, err)
	must(t, m.hook.registered(func() (err error) {
		m.engine, err = configOf(m.want, Config{}).open(options)
		return err
	}))
	if err := m.try(1, 4); !errors.Is(err, allocator.ErrStream) || !strings.Contains(err.Error(), "not on the session's") {
		t.Errorf("got %v, want ErrStream", err)
	}
	must(t, errors.Join(m.Destroy(), options.Destroy()))
}

func TestRetiredStreamStopsItsSession(t *testing.T) {
	if !onMock(t) {
		return
	}
	a := newAllocator(t, 0)
	stream, err := a.NewStream()
	must(t, err)
	m := load(t, a, 256, Config{Stream: stream})
	must(t, errors.Join(m.try(1, 4), stream.Retire()))
	if err := m.try(2, 4); !errors.Is(err, allocator.ErrStream) {
		t.Errorf("got %v, want ErrStream", err)
	}
}

func TestOverrunIsReportedWhenTheEngineFrees(t *testing.T) {
	if !onMock(t) {
		return
	}
	a := newAllocator(t, 0, allocator.WithConf("debug:True"))
	m := load(t, a, 256, Config{})
	for ptr, weights := range m.memory.live {
		must(t, a.Device().Fill(ptr, 0, weights.Len()+1, m.memory.stream.Handle()))
	}
	if _, ok := errors.AsType[*allocator.GuardError](m.Destroy()); !ok {
		t.Error("Destroy gave no GuardError")
	}
}

func TestWeightsOfManySessionsShareSegments(t *testing.T) {
	if !onMock(t) {
		return
	}
	want := onnxmodel.New(1, width, 1024, 1024, width) // 4 MiB in the middle
	config := configOf(want, Config{})
	for _, conf := range []string{"", "expandable_segments:False"} {
		a := newAllocator(t, 0, allocator.WithConf(conf))
		var m model
		for range 12 {
			config.Scope = a.Scope("model")
			session, err := NewSession(a, config)
			must(t, err)
			t.Cleanup(func() { must(t, session.Destroy()) })
			m = model{session, want}
		}
		loaded := a.Reserved()
		must(t, m.try(1, 1))
		// A last segment of 20 MiB may be partly used, and small weights have one of 2.
		if must(t, a.EmptyCache()); max(loaded, a.Reserved()) > a.Allocated()+22<<20 {
			t.Errorf("%q: %d bytes of weights took %d, and pin %d", conf, a.Allocated(), loaded, a.Reserved())
		}
	}
}

func TestHoldersNameTheCallersLine(t *testing.T) {
	if !onMock(t) {
		return
	}
	a := newAllocator(t, 0, allocator.WithConf("record_stacks:all"))
	m := load(t, a, 256, Config{})
	must(t, errors.Join(m.try(1, 4), m.wait(t.Context(), 1, 4)))
	if h := a.Holders(); len(h) != 1 || !strings.Contains(h[0].Site, "helpers_linux_test.go") || !strings.Contains(h[0].Site, "loadModel") {
		t.Errorf("the weights are held by %v", h)
	}
	for _, site := range a.Sites() { // what a profile shows
		if frame := holders.Frames(site.Stack)[0]; !strings.HasSuffix(frame.File, "helpers_linux_test.go") {
			t.Errorf("a stack starts at %s:%d", frame.File, frame.Line)
		}
	}
}
