package tensor

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"

	"github.com/cualloc/cualloc/internal/format/safetensors"
)

// Checkpoint is an open safetensors file, from [Save] or another program.
type Checkpoint struct {
	file     *os.File
	entries  map[string]safetensors.Entry
	metadata map[string]string
}

// OpenCheckpoint checks a file's header, and reads nothing else. The header may have
// 16 MiB and 100,000 tensors, each described in 4,096 bytes with up to 64 dimensions.
// It refuses a name that comes twice, and tensors that do not exactly fill the file.
// The format has no checksum, so a changed value passes.
func OpenCheckpoint(path string) (*Checkpoint, error) {
	const op = "OpenCheckpoint"
	// Opening a pipe could wait for ever.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, errorIn(op, fmt.Errorf("%q is not a regular file", path))
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, errorIn(op, err)
	}
	var header safetensors.Header
	info, err := file.Stat()
	if err == nil {
		header, err = safetensors.Read(file, info.Size())
	}
	if err != nil {
		return nil, errorIn(op, errors.Join(fmt.Errorf("%q: %w", path, err), file.Close()))
	}
	c := &Checkpoint{file, map[string]safetensors.Entry{}, header.Metadata}
	for _, e := range header.Entries {
		c.entries[e.Name] = e
	}
	return c, nil
}

func (c *Checkpoint) opened() bool { return c != nil && c.file != nil }

// Metadata returns the strings that were saved with the tensors.
func (c *Checkpoint) Metadata() map[string]string {
	if !c.opened() {
		return nil
	}
	return maps.Clone(c.metadata)
}

// Shapes returns the shape of each tensor in the file, by name.
func (c *Checkpoint) Shapes() map[string][]int {
	if !c.opened() {
		return nil
	}
	shapes := map[string][]int{}
	for name, e := range c.entries {
		shapes[name] = slices.Clone(e.Shape)
	}
	return shapes
}

// Load overwrites tensors with the file's of the same names, and the state and learning
// rate of an optimizer of theirs, which may be nil. It ignores the rest of the file, and
// allocates no device memory. Floats may be stored as F32, F16, BF16 or F64. If anything
// is missing, or has another shape or type, it changes nothing.
// Only a failure of the disk or the driver can stop it halfway. An F64 that is too large
// for a float32 becomes infinity.
func (c *Checkpoint) Load(tensors map[string]*Tensor, optimizer *Optimizer) error {
	if !c.opened() {
		return errorIn("Load", errors.New("the checkpoint is closed, or does not come from OpenCheckpoint"))
	}
	items, err := stateOf(tensors, optimizer)
	if err != nil {
		return errorIn("Load", err)
	}
	for _, pass := range []func(item) error{c.check, c.read} {
		for _, it := range items {
			if err := pass(it); err != nil {
				return errorIn("Load", fmt.Errorf("%q: %s: %w", c.file.Name(), safetensors.Quote(it.Name), err))
			}
		}
	}
	return nil
}

func (c *Checkpoint) check(it item) error {
	switch e, found := c.entries[it.Name]; {
	case !found:
		return errors.New("the file has no such tensor")
	case it.Type == safetensors.F32 && !safetensors.IsFloat(e.Type):
		return fmt.Errorf("%w: the file has %s, where F32, F16, BF16 or F64 is needed", ErrShape, e.Type)
	case it.Type != safetensors.F32 && e.Type != it.Type || !slices.Equal(e.Shape, it.Shape):
		return fmt.Errorf("%w: the file has %s %v, where %s %v is needed", ErrShape, e.Type, e.Shape, it.Type, it.Shape)
	case it.steps != nil:
		var steps int64
		err := binary.Read(c.data(it), binary.LittleEndian, &steps)
		if err == nil && (steps < 0 || steps > 1<<53) {
			err = fmt.Errorf("%d is no number of steps", steps)
		}
		return err
	case it.tensor == nil:
		return nil
	case !it.tensor.contiguous():
		return fmt.Errorf("%w: the view's elements are not in order", ErrShape)
	}
	return it.tensor.checkWritable()
}

func (c *Checkpoint) data(it item) io.Reader {
	e := c.entries[it.Name]
	return io.NewSectionReader(c.file, e.Offset, e.Size)
}

func (c *Checkpoint) read(it item) error {
	data, stored, t := c.data(it), c.entries[it.Name].Type, it.tensor
	switch {
	case it.steps != nil:
		return binary.Read(data, binary.LittleEndian, it.steps)
	case it.rate != nil:
		var rate [elementSize]byte
		if err := safetensors.ReadF32(rate[:], data, stored); err != nil {
			return err
		}
		_, err := binary.Decode(rate[:], binary.LittleEndian, it.rate)
		return err
	}
	load := func(chunk []byte, at int64) error {
		if err := safetensors.ReadF32(chunk, data, stored); err != nil {
			return err
		}
		return t.engine.queue([]*Tensor{t}, func() error {
			return t.engine.device.CopyToDevice(t.ptr().Add(at), chunk, t.engine.stream.Handle())
		})
	}
	return t.overwrite(func() error { return t.inChunks(load) })
}

// Close closes the file. Closing again does nothing.
func (c *Checkpoint) Close() error {
	if !c.opened() {
		return nil
	}
	file := c.file
	c.file = nil
	return errorIn("Close", file.Close())
}
