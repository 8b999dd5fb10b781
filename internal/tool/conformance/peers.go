package conformance

import (
	"errors"
	"fmt"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/optional"
)

// PeerChecks returns the checks that need peer, a second device. They leave it
// with access to the memory of the device that they run on.
func PeerChecks(peer cudaext.Device) []Check {
	return []Check{
		{Name: "peer/allocation", body: func(t *trial) { peerAllocation(t, peer) }},
		{Name: "peer/pages", body: func(t *trial) { peerPages(t, peer) }},
		{Name: "peer/stream-is-refused", body: func(t *trial) { peerStream(t, peer) }},
	}
}

// grant runs a call that gives access, and skips the check where the hardware cannot.
func (t *trial) grant(what string, f func() error) {
	t.step(what, func() error { return skipIfUnsupported(f()) })
}

// expectReach has peer fill p, and reads the result on the trial's device.
func (t *trial) expectReach(peer cudaext.Device, p cudaext.Ptr, value byte) {
	if t.err == nil && peer.Info().Simulated {
		t.err = fmt.Errorf("%w: simulated devices share no memory", ErrSkipped)
	}
	t.step("Fill on the peer", func() error { return errors.Join(peer.Fill(p, value, bufferSize, 0), peer.Synchronize()) })
	t.expect(p, repeated(value, bufferSize), 0)
}

func peerAllocation(t *trial, peer cudaext.Device) {
	before := t.zeroedBuffer()
	for range 2 {
		t.grant("AllowPeer", func() error { return t.dev.AllowPeer(peer) })
	}
	t.expectReach(peer, before, 1)
	t.expectReach(peer, t.zeroedBuffer(), 2)
}

func peerPages(t *trial, peer cudaext.Device) {
	base, size := t.reserve(1)
	page, _ := t.page(size)
	t.mapWithAccess(base, size, page)
	t.grant("SetPeerAccess", func() error { return t.vm.SetPeerAccess(base, size, peer) })
	t.expectReach(peer, base, 3) // and the owner has kept its access
}

func peerStream(t *trial, peer cudaext.Device) {
	if peer.Info().Simulated {
		t.err = fmt.Errorf("%w: simulated devices have no contexts", ErrSkipped)
	}
	s, _ := acquire(t, "a stream of the peer", peer.CreateStream, peer.DestroyStream)
	t.refused("StreamID", cudaext.ErrInvalidHandle, func() error {
		_, err := optional.Of(t.dev).StreamID(s)
		return err
	})
}

func ownPeer(t *trial) {
	wrapped := struct{ cudaext.Device }{t.dev}
	t.step("AllowPeer", func() error { return t.dev.AllowPeer(wrapped) })
}

func ownPeerAccess(t *trial) {
	base, size := t.reserve(1)
	page, _ := t.page(size)
	t.mapPage(base, size, page)
	t.step("SetPeerAccess", func() error { return t.vm.SetPeerAccess(base, size, t.dev) })
	t.fill(base, 1, bufferSize, 0)
	t.expect(base, repeated(1, bufferSize), 0)
}
