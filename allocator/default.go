package allocator

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/internal/units"
)

const (
	deviceVariable = "CUALLOC_DEVICE"
	simulatedBytes = 24 * units.GiB
)

var defaults struct {
	byOrdinal sync.Map   // int to *Allocator
	making    sync.Mutex // held to add one
}

// Default returns the process's allocator for the GPU with this ordinal, on its primary context.
// Libraries that use it share one cache, so none keeps idle memory from another. The first call
// that succeeds makes it, with the settings in the environment. [Allocator.Close] leaves it open,
// and its device must not be closed.
//
// With CUALLOC_DEVICE=sim in the environment the GPU is a simulated one of 24 GiB, or of the
// size in a value such as sim:8GiB.
func Default(ordinal int) (*Allocator, error) {
	a, _, err := defaultOn(defaultDevice, ordinal, nil)
	return a, err
}

// defaultOn is Default, and reports whether it made the allocator. Only then does it use open and
// the options. open is an argument so that only programs that call Default link the simulator.
func defaultOn(open func(int) (cudaext.Device, error), ordinal int, opts []Option) (a *Allocator, made bool, err error) {
	if known, ok := defaults.byOrdinal.Load(ordinal); ok {
		return known.(*Allocator), false, nil
	}
	defaults.making.Lock()
	defer defaults.making.Unlock()
	if known, ok := defaults.byOrdinal.Load(ordinal); ok {
		return known.(*Allocator), false, nil
	}
	dev, err := open(ordinal)
	if err != nil {
		return nil, false, fmt.Errorf("cualloc: %w", err)
	}
	if a, err = New(dev, opts...); err != nil {
		return nil, false, errors.Join(err, dev.Close())
	}
	a.isDefault = true
	defaults.byOrdinal.Store(ordinal, a)
	return a, true, nil
}

// defaultDevice never falls back to the simulator, or a job whose driver is broken would seem to run.
func defaultDevice(ordinal int) (cudaext.Device, error) {
	value := strings.TrimSpace(os.Getenv(deviceVariable))
	kind, size, hasSize := strings.Cut(value, ":")
	switch {
	case value == "" || strings.EqualFold(value, "cuda"):
		dev, err := cudaext.Open(ordinal)
		if err != nil && ordinal == 0 {
			err = fmt.Errorf("%w\nTo run on the simulator instead, set %s=sim", err, deviceVariable)
		}
		return dev, err
	case !strings.EqualFold(kind, "sim"):
		return nil, fmt.Errorf("%s is %.40q; want cuda, sim or sim:SIZE, such as sim:8GiB", deviceVariable, value)
	}
	capacity, err := int64(simulatedBytes), error(nil)
	if hasSize {
		capacity, err = units.ParseBytes(size)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", deviceVariable, err)
	}
	dev := sim.New(capacity, sim.Ordinal(ordinal))
	if err := dev.Err(); err != nil {
		return nil, fmt.Errorf("%s: %w", deviceVariable, err)
	}
	return dev, nil
}
