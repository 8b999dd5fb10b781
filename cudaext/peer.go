package cudaext

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/cualloc/cualloc/internal/seal"
)

func (d *gpu) AllowPeer(peer Device) error {
	other, err := d.findPeer(peer)
	if err != nil || other.context == d.context {
		return err
	}
	if err := d.checkReachableFrom(other); err != nil {
		return err
	}
	if !d.hold() {
		return errClosed
	}
	defer func() { _ = d.drop() }()
	// The context that gains the access asks for it.
	err = other.run(cuCtxEnablePeerAccess, uintptr(d.context), 0)
	if errors.Is(err, errPeerAlreadyEnabled) {
		return nil
	}
	if errors.Is(err, errPeerUnsupported) || errors.Is(err, errTooManyPeers) {
		return fmt.Errorf("%w (%w)", err, errors.ErrUnsupported)
	}
	return err
}

func (v *gpuVirtual) SetPeerAccess(p Ptr, size int64, peer Device) error {
	other, err := v.device.findPeer(peer)
	if err != nil {
		return err
	}
	if other.handle != v.device.handle {
		if err := v.device.checkReachableFrom(other); err != nil {
			return err
		}
	}
	return v.setAccess(p, size, &memAccessDesc{location: other.location(), flags: accessReadWrite})
}

// ReachableFrom fails as AllowPeer does if the hardware cannot, and enables nothing.
func (g gpuInner) ReachableFrom(peer Device) error {
	other, err := g.device.findPeer(peer)
	if err != nil {
		return err
	}
	return g.device.checkReachableFrom(other)
}

// findPeer returns the GPU behind peer, if both it and d are open.
func (d *gpu) findPeer(peer Device) (*gpu, error) {
	inner, ok := seal.Inner(peer).(gpuInner)
	switch {
	case peer == nil:
		return nil, fmt.Errorf("the peer is nil: %w", ErrInvalidValue)
	case !ok:
		return nil, fmt.Errorf("a simulated device cannot be the peer of a GPU: %w", ErrNotSupported)
	case d.closed.Load():
		return nil, errClosed
	case inner.device.closed.Load():
		return nil, fmt.Errorf("the peer: %w", errClosed)
	}
	return inner.device, nil
}

func (d *gpu) checkReachableFrom(peer *gpu) error {
	var can int32
	if err := cuDeviceCanAccessPeer.call(uintptr(unsafe.Pointer(&can)), uintptr(peer.handle), uintptr(d.handle)); err != nil {
		return err
	}
	if can == 0 {
		return fmt.Errorf("CUDA device %d cannot reach the memory of device %d as a peer: %w",
			peer.info.Ordinal, d.info.Ordinal, ErrNotSupported)
	}
	return nil
}
