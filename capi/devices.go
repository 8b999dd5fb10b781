//go:build cgo && linux

package capi

// #include "internal.h"
import "C"

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/bridge"
	"github.com/cualloc/cualloc/internal/seal"
	"github.com/cualloc/cualloc/internal/settings"
)

// A key names a source: it is a device's ordinal, or from firstHooksKey on the number of a Hooks.
// No C int is that large, and no number is used twice.
type key int64

const (
	maxDevices        = 64
	firstHooksKey key = 1 << 32
)

var (
	devices [maxDevices]atomic.Pointer[source]
	opening sync.Mutex // held to fill an entry of devices

	byKey     sync.Map // key to *source, for each open Hooks
	hooksMade atomic.Int64
)

// find returns the source for a key, which is nil for a device that is not in use yet.
func find(k key) (*source, error) {
	if 0 <= k && k < maxDevices {
		return devices[k].Load(), nil
	}
	if k < firstHooksKey {
		return nil, fmt.Errorf("cualloc: %w: %d is not from 0 to %d", cudaext.ErrNoDevice, k, maxDevices-1)
	}
	if s, ok := byKey.Load(k); ok {
		return s.(*source), nil
	}
	return nil, fmt.Errorf("%w: these callbacks' hooks", allocator.ErrClosed)
}

// findOrOpen is find, but sets up a device that is not in use yet.
func findOrOpen(k key) (*source, error) {
	if s, err := find(k); s != nil || err != nil {
		return s, err
	}
	opening.Lock()
	defer opening.Unlock()
	if s := devices[k].Load(); s != nil {
		return s, nil
	}
	a, err := openDevice(int(k))
	if err != nil {
		return nil, err
	}
	s := newSource(a, nil)
	s.relieveByPyTorch()
	devices[k].Store(s)
	return s, nil
}

// inUse yields the source of each device that has one.
func inUse(yield func(*source) bool) {
	for i := range devices {
		if s := devices[i].Load(); s != nil && !yield(s) {
			return
		}
	}
}

func openDevice(ordinal int) (*allocator.Allocator, error) {
	for other := range inUse {
		path := setting(other.allocator, "trace_file")
		if path.Source != "code" && path.Value != "off" && !strings.Contains(path.Value, "{device}") {
			return nil, fmt.Errorf("cualloc: device %d would overwrite another's trace; put {device} in trace_file", ordinal)
		}
	}
	a, err := defaultAllocator(ordinal)
	if err != nil {
		return nil, err
	}
	if setting(a, "trace_file").Value != "off" {
		C.cualloc_note_trace()
	}
	for other := range inUse {
		sharePages(a, other.allocator)
		sharePages(other.allocator, a)
	}
	return a, nil
}

// defaultAllocator returns the one that the program's Go code shares, with what PyTorch has set.
func defaultAllocator(ordinal int) (*allocator.Allocator, error) {
	shared, made, err := bridge.Default(ordinal, pytorch.confs)
	if err != nil {
		return nil, err
	}
	a := shared.(*allocator.Allocator)
	if made {
		return a, nil
	}
	if a.Device().Info().Simulated {
		return nil, fmt.Errorf("cualloc: the default allocator of device %d is simulated, so CUDA could not use its memory; to use it all the same, call Hooks.Install", ordinal)
	}
	for _, conf := range pytorch.confs {
		named, _, err := settings.Load([]string{conf}, nil)
		if err == nil {
			err = configure(a, conf, named)
		}
		if err != nil {
			return nil, err
		}
	}
	return a, nil
}

// sharePages lets a peer reach the owner's pages. Libraries call cudaDeviceEnablePeerAccess and
// take it that kernels may then read the other device, but that call does not cover pages,
// which by default can begin at any time. The call itself is left to them, since a second one fails.
func sharePages(owner, peer *allocator.Allocator) {
	gpu := seal.Inner(owner.Device()).(interface{ ReachableFrom(cudaext.Device) error })
	err := gpu.ReachableFrom(peer.Device())
	if err == nil {
		err = bridge.SharePages(owner, peer.Device())
	}
	if err != nil && !errors.Is(err, errors.ErrUnsupported) {
		slog.Warn("cualloc: a device cannot reach another's pages", "error", err)
	}
}

func setting(a *allocator.Allocator, name string) allocator.Setting {
	for _, s := range a.Settings() {
		if s.Key == name {
			return s
		}
	}
	return allocator.Setting{}
}
