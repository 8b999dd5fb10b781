// Package workload loads what the command replays: a trace, or the history in a
// snapshot.
//
// A snapshot becomes the trace of its busiest device. Whatever was allocated when the
// history began comes first, by address, and a block is freed at the event that let the
// real allocator reuse it. So a history that starts on an empty device leads to the same
// decisions. Whatever a trace cannot express is named in a note, never dropped in silence.
//
//   - New segments and mapped pages are left to the allocator, as are pages that cualloc unmapped.
//   - Each run of releases empties the cache, unless a failure follows at once.
//   - A failure with no allocation after it is requested, and freed at once. Others are skipped.
//   - The end of Optimizer.step, and of the history, ends a step.
//   - A missing allocation or free is inferred from the final state or from a reused address.
//   - PyTorch's private pools, and those of graphs, keep their memory until they are released.
//   - A pool that slept is closed, and is a new pool when it wakes.
//   - A growable buffer is resized where its pool is on segments. A failed resize is an allocation.
//   - Of the settings, only expandable_segments:False is kept, since it stands for PyTorch's rules.
package workload

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/cualloc/cualloc/internal/format/input"
	"github.com/cualloc/cualloc/internal/format/memviz"
	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/settings"
	"github.com/cualloc/cualloc/internal/text"
	"github.com/cualloc/cualloc/internal/tool/inspect"
	"github.com/cualloc/cualloc/internal/units"
	"github.com/cualloc/cualloc/stats/snapshot"
)

// Workload is a trace, and what is known of where it came from.
type Workload struct {
	Trace    *trace.Trace
	Snapshot *snapshot.Snapshot // nil for a trace
	Device   int                // the one replayed: the busiest
	// Origins has an entry, which may be nil, for each Alloc and Growable of Trace in order. It is
	// nil for a trace.
	Origins []*snapshot.Origin
	Notes   []string // what could not be replayed as it happened; safe to print
	// Warnings say where a snapshot contradicts itself.
	Warnings []string
}

// Settings returns those of the recorded run, with the policy named, or "" if the file has none.
func (w *Workload) Settings() string {
	switch {
	case w.Snapshot != nil:
		return settings.OfFile(w.Snapshot.Conf)
	case w.Trace.Run != nil:
		return w.Trace.Run.Settings
	}
	return ""
}

// underPyTorchRules reports whether a snapshot is PyTorch's, or of a run that made its decisions.
func (w *Workload) underPyTorchRules() bool {
	conf := w.Settings()
	return strings.Contains(conf, settings.PyTorchPolicy) || w.FromPyTorch() && !strings.Contains(conf, settings.AutoPolicy)
}

// Busiest lets [LoadDevice] choose the device.
const Busiest = -1

// Load reads a trace, a snapshot or PyTorch's page of one, gzipped or not, from a file, or
// from stdin if path is "-". It tells them apart by content.
func Load(path string, stdin io.Reader) (*Workload, error) { return LoadDevice(path, stdin, Busiest) }

// LoadDevice is like Load, but keeps only one device of a snapshot.
func LoadDevice(path string, stdin io.Reader, device int) (*Workload, error) {
	return load(path, stdin, func(f *input.File, kind format) (*Workload, error) {
		if kind == traceFormat {
			t, err := trace.Parse(f.Reader)
			if err == nil && device != Busiest {
				err = errors.New("a trace is of one device, so --from-device does not apply")
			}
			return &Workload{Trace: t}, err
		}
		s, err := readSnapshot(f, kind)
		if err != nil {
			return nil, err
		}
		if pinned := inspect.PinnedOf(s); pinned != nil && len(inspect.Devices(s)) == 0 {
			return nil, fmt.Errorf("the snapshot has only pinned host memory (%s), and nothing of a device: 'cualloc inspect' shows it", units.Format(pinned.Reserved))
		}
		if device != Busiest {
			if s, err = onlyDevice(s, device); err != nil {
				return nil, err
			}
		}
		return FromSnapshot(s)
	})
}

func onlyDevice(s *snapshot.Snapshot, device int) (*snapshot.Snapshot, error) {
	if devices := inspect.Devices(s); !slices.Contains(devices, device) {
		return nil, fmt.Errorf("the snapshot has nothing of device %d; its devices are %s", device, text.Clip(fmt.Sprint(devices), 200))
	}
	only := *s
	only.Segments = slices.DeleteFunc(slices.Clone(s.Segments), func(s snapshot.Segment) bool { return s.Device != device })
	only.History = make([][]snapshot.Event, len(s.History))
	if device < len(s.History) {
		only.History[device] = s.History[device]
	}
	return &only, nil
}

// LoadSnapshot is like Load, but takes only a snapshot and makes no trace of it.
func LoadSnapshot(path string, stdin io.Reader) (*snapshot.Snapshot, error) {
	return load(path, stdin, func(f *input.File, kind format) (*snapshot.Snapshot, error) {
		if head, _ := f.Peek(1); len(head) == 0 || kind != traceFormat {
			return readSnapshot(f, kind)
		}
		if t, err := trace.Parse(f.Reader); err == nil && len(t.Events) > 0 {
			return nil, errors.New("a trace, not a snapshot: 'cualloc replay --snapshot FILE' makes one of it")
		}
		return nil, errors.New("not a snapshot, which is a pickle such as torch.cuda.memory._dump_snapshot writes")
	})
}

func load[T any](path string, stdin io.Reader, read func(*input.File, format) (*T, error)) (*T, error) {
	f, err := input.Open(path, stdin)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }() // only read from
	head := openingOf(f)
	result, err := read(f, head.format())
	if err != nil {
		return nil, fmt.Errorf("%s: %w", f.Name, head.explain(err))
	}
	return result, nil
}

func readSnapshot(f *input.File, kind format) (*snapshot.Snapshot, error) {
	var pickle io.Reader = f.Reader
	if kind == pageFormat {
		var err error
		if pickle, err = memviz.Pickle(f.Reader); err != nil {
			return nil, err
		}
	}
	s, err := snapshot.Read(pickle)
	if err != nil {
		return nil, err
	}
	// The checksum of gzip comes after the pickle's end.
	if _, err := io.Copy(io.Discard, pickle); err != nil {
		return nil, err
	}
	return s, nil
}
