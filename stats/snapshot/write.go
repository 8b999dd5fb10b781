package snapshot

import (
	"bufio"
	"compress/gzip"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/cualloc/cualloc/internal/format/atomicfile"
)

// writtenFormat is stored as "cualloc_format". It rises only if older readers would
// misread a file.
const writtenFormat = 1

// changedKey holds [Snapshot.ChangedToPages].
const changedKey = "cualloc_changed_to_pages"

// Write writes the snapshot as a pickle that PyTorch's tools read.
func (s *Snapshot) Write(w io.Writer) error {
	p := &pickler{out: bufio.NewWriter(w), memo: map[any]uint32{}}
	p.op("\x80\x04") // PROTO 4
	p.dict(func() {
		p.setInt("cualloc_format", writtenFormat)
		p.setList("segments", len(s.Segments), func(i int) { p.segment(&s.Segments[i]) })
		if len(s.Pinned) > 0 {
			p.setList(pinnedKey, len(s.Pinned), func(i int) { p.segment(&s.Pinned[i]) })
		}
		p.history(s.History)
		p.poolsAndQuotas(s)
		p.mark(changedKey, s.ChangedToPages)
		p.text("allocator_settings")
		p.dict(func() { p.setText("PYTORCH_CUDA_ALLOC_CONF", s.Conf) })
	})
	p.op(".") // STOP
	return p.out.Flush()
}

// WriteFile writes the snapshot to path, gzipped if that ends in ".gz". The file is
// replaced in one step, so a crash leaves the old one or the new.
func (s *Snapshot) WriteFile(path string) error {
	if !strings.HasSuffix(path, ".gz") {
		return atomicfile.Write(path, s.Write)
	}
	return atomicfile.Write(path, func(w io.Writer) error {
		zipped := gzip.NewWriter(w)
		return errors.Join(s.Write(zipped), zipped.Close())
	})
}

func (p *pickler) segment(s *Segment) {
	var allocated, active, requested int64
	for _, b := range s.Blocks {
		if b.State == Live {
			allocated += b.Size
		}
		if b.State != Idle {
			active, requested = active+b.Size, requested+b.Requested
		}
	}
	kind := "large"
	if s.Small {
		kind = "small"
	}
	p.dict(func() {
		p.setInt("device", int64(s.Device))
		p.setUint("address", uint64(s.Addr))
		p.setInt("total_size", s.Size)
		p.setInt("allocated_size", allocated)
		p.setInt("active_size", active)
		p.setInt("requested_size", requested)
		p.setUint("stream", uint64(s.Stream))
		p.setText("segment_type", kind)
		p.setPair("segment_pool_id", s.Pool)
		p.setBool("is_expandable", s.Expandable)
		p.mark(onHostKey, s.OnHost)
		p.mark(asleepKey, s.Asleep)
		p.origin(nil)
		p.setList("blocks", len(s.Blocks), func(i int) { p.block(&s.Blocks[i]) })
	})
}

// These mark a segment or event that overflowed, or whose pool sleeps or is a graph's. PyTorch's
// tools pass over them.
const onHostKey, asleepKey, graphKey = "cualloc_on_host", "cualloc_asleep", "cualloc_graph"

func (p *pickler) mark(key string, applies bool) {
	if applies {
		p.setBool(key, true)
	}
}

func (p *pickler) block(b *Block) {
	state := "inactive"
	switch b.State {
	case Live:
		state = "active_allocated"
	case Pending:
		state = "active_pending_free"
	}
	p.dict(func() {
		p.setUint("address", uint64(b.Addr))
		p.setInt("size", b.Size)
		p.setInt("requested_size", b.Requested)
		p.setText("state", state)
		p.origin(b.Origin)
	})
}

func (p *pickler) origin(o *Origin) {
	var frames []Frame
	if o != nil {
		frames = o.Frames
	}
	p.text("frames")
	p.shared(o, func() {
		p.list(len(frames), func(i int) {
			p.shared(frames[i], func() {
				p.dict(func() {
					p.setText("name", frames[i].Function)
					p.setText("filename", frames[i].File)
					p.setInt("line", int64(frames[i].Line))
				})
			})
		})
	})
	if o != nil && o.Label != "" {
		p.setText("user_metadata", o.Label)
	}
}

// history stores annotations apart: PyTorch's viewer knows no such actions.
func (p *pickler) history(devices [][]Event) {
	type annotation struct {
		device int64
		Event
	}
	var apart []annotation
	p.setList("device_traces", len(devices), func(device int) {
		events := slices.DeleteFunc(slices.Clone(devices[device]), func(e Event) bool {
			if e.Action.isAnnotation() {
				apart = append(apart, annotation{int64(device), e})
			}
			return e.Action.isAnnotation()
		})
		p.list(len(events), func(i int) { p.event(&events[i]) })
	})
	p.setList("external_annotations", len(apart), func(i int) {
		a := &apart[i]
		p.dict(func() {
			p.setText("name", string(a.Action))
			p.setText("stage", "END")
			p.setInt("device", a.device)
			p.setInt("time_us", a.Micros)
			if a.Action == StreamRetired {
				p.setUint("stream", uint64(a.Stream))
			}
			p.pool(a.Pool)
		})
	})
}

func (p *pickler) pool(id [2]int64) {
	if id != [2]int64{} {
		p.setPair("pool_id", id)
	}
}

func (p *pickler) event(e *Event) {
	p.dict(func() {
		p.setText("action", string(e.Action))
		if e.Action == OutOfMemory {
			p.setInt("device_free", e.Free)
		} else {
			p.setUint("addr", uint64(e.Addr))
		}
		p.setInt("size", e.Size)
		p.setUint("stream", uint64(e.Stream))
		p.setInt("time_us", e.Micros)
		p.mark(onHostKey, e.OnHost)
		p.mark(asleepKey, e.Asleep)
		p.mark(graphKey, e.Graph)
		p.pool(e.Pool)
		p.origin(e.Origin)
	})
}
