package cudaext

import (
	"encoding/binary"
	"fmt"
	"reflect"
	"runtime"
	"strings"
	"unsafe"

	"github.com/cualloc/cualloc/internal/seal"
)

// gpuKernels is the Kernels of a gpu.
type gpuKernels struct {
	seal.Seal
	device *gpu
}

func (d *gpu) Kernels() (Kernels, error) {
	if err := needSymbols("launching kernels", cuModuleLoadData, cuModuleUnload, cuModuleGetFunction, cuLaunchKernel); err != nil {
		return nil, err
	}
	return gpuKernels{device: d}, nil
}

// cString refuses text that the driver would cut short.
func cString(what, text string) (*byte, error) {
	if text = strings.TrimSuffix(text, "\x00"); strings.Contains(text, "\x00") {
		return nil, fmt.Errorf("%s has a zero byte in it: %w", what, ErrInvalidValue)
	}
	return &append([]byte(text), 0)[0], nil
}

func (k gpuKernels) Load(image string) (Module, error) {
	start, err := moduleImage(image)
	if err != nil {
		return 0, err
	}
	var m Module
	if err := k.device.call(cuModuleLoadData, uintptr(unsafe.Pointer(&m)), uintptr(unsafe.Pointer(start))); err != nil {
		return 0, err
	}
	return m, nil
}

func (k gpuKernels) Unload(m Module) error {
	if err := k.device.Synchronize(); err != nil {
		return err
	}
	return k.device.run(cuModuleUnload, uintptr(m))
}

func (k gpuKernels) Function(m Module, name string) (Function, error) {
	text, err := cString("the kernel's name", name)
	if err != nil {
		return 0, err
	}
	var f Function
	if err := k.device.call(cuModuleGetFunction, uintptr(unsafe.Pointer(&f)), uintptr(m), uintptr(unsafe.Pointer(text))); err != nil {
		return 0, fmt.Errorf("finding kernel %q: %w", name, err)
	}
	return f, nil
}

func (k gpuKernels) Launch(f Function, grid Grid, s Stream, args ...any) error {
	values, offsets, err := encodeArguments(args)
	if err != nil {
		return err
	}
	// The driver reads the values through a table of pointers to them.
	var pinner runtime.Pinner
	defer pinner.Unpin()
	table := make([]*byte, len(offsets)+1)
	for i, offset := range offsets {
		table[i] = &values[offset]
	}
	if len(offsets) > 0 {
		pinner.Pin(table[0])
	}
	return k.device.call(cuLaunchKernel, uintptr(f),
		uintptr(grid.Blocks[0]), uintptr(grid.Blocks[1]), uintptr(grid.Blocks[2]),
		uintptr(grid.Threads[0]), uintptr(grid.Threads[1]), uintptr(grid.Threads[2]),
		uintptr(grid.SharedBytes), uintptr(s), uintptr(unsafe.Pointer(&table[0])), 0)
}

// encodeArguments lays the arguments out in one array, each at a multiple of 8.
func encodeArguments(args []any) (values []byte, offsets []int, err error) {
	values, offsets = make([]byte, 0, 8*len(args)), make([]int, len(args))
	for i, arg := range args {
		t := reflect.TypeOf(arg)
		if t == nil || t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice || t.Size() == 0 || binary.Size(arg) != int(t.Size()) {
			return nil, nil, fmt.Errorf("kernel argument %d is a %T, not a value of fixed size without hidden padding: %w", i, arg, ErrInvalidValue)
		}
		offsets[i] = len(values)
		if values, err = binary.Append(values, binary.NativeEndian, arg); err != nil {
			return nil, nil, fmt.Errorf("kernel argument %d: %w", i, err)
		}
		values = append(values, make([]byte, -len(values)&7)...)
	}
	return values, offsets, nil
}
