// Package conformance checks that a [cudaext.Device] behaves as the allocator
// assumes. The same checks run on the simulator, on the binding over the mock
// library and on a GPU, which is what keeps the first two honest.
//
// So every check must be valid on a real GPU that other processes share. None
// fails for timing, or relies on the free bytes staying put or on undefined
// behaviour. One that needs work to be pending queues it behind a [Stall], and is
// inconclusive if that ends too soon. Each holds at most a few pages at a time and
// gives back all that it took, also when it fails.
package conformance

import (
	"fmt"

	"github.com/cualloc/cualloc/cudaext"
)

// Check is one property of a device.
type Check struct {
	Name string
	// Misuses is set if the check makes bad calls on purpose, to see them refused.
	Misuses bool
	body    func(*trial)
}

// Run returns nil if the device has the property. An error that wraps
// [ErrSkipped] means that the check does not apply to the device, and one that
// wraps [ErrInconclusive] that it could not tell.
func (c Check) Run(dev cudaext.Device) error {
	var t *trial
	for _, length := range StallLengths {
		t = &trial{dev: dev, stallLength: length}
		c.body(t)
		if err := t.finish(); err != nil || t.doubt == "" {
			return err
		}
	}
	return fmt.Errorf("%w: %s", ErrInconclusive, t.doubt)
}

// Checks returns every check of one device, simplest first. Some open a capture,
// so nothing else in the process may use the driver while they run.
func Checks() []Check {
	return []Check{
		{Name: "info", body: info},
		{Name: "processes", body: processes},
		{Name: "do", body: do},
		{Name: "alloc/aligned-and-disjoint", body: alignedAndDisjoint},
		{Name: "alloc/out-of-memory", body: outOfMemory},
		{Name: "alloc/bad-size", body: badSize, Misuses: true},
		{Name: "alloc/free-with-work-queued", body: freeWithWorkQueued},
		{Name: "copy/round-trip", body: roundTrip},
		{Name: "copy/exact-range", body: exactRange},
		{Name: "copy/source-reusable", body: sourceReusable},
		{Name: "stream/legacy-handles", body: legacyHandles},
		{Name: "stream/synchronize", body: synchronizeStream},
		{Name: "stream/synchronize-all", body: synchronizeAll},
		{Name: "stream/destroy-while-busy", body: destroyBusyStream},
		{Name: "stream/synchronize-destroyed", body: synchronizeDestroyed},
		{Name: "stream/ids-are-not-reused", body: idsAreNotReused},
		{Name: "event/new-is-complete", body: newEventIsComplete},
		{Name: "event/synchronize", body: synchronizeEvent},
		{Name: "event/query", body: queryEvent},
		{Name: "event/orders-streams", body: eventOrdersStreams},
		{Name: "event/wait-outlives-record", body: waitOutlivesRecord},
		{Name: "goroutines", body: goroutines},
		{Name: "virtual/adjacent-pages", body: adjacentPages},
		{Name: "virtual/alias", body: alias},
		{Name: "virtual/move", body: move},
		{Name: "virtual/reuse-address", body: reuseAddress},
		{Name: "virtual/release-while-mapped", body: releaseWhileMapped},
		{Name: "virtual/bad-size", body: badPageSize, Misuses: true},
		{Name: "virtual/own-peer-access", body: ownPeerAccess},
		{Name: "virtual/map-during-capture", body: mapRelaxed},
		{Name: "virtual/map-beside-capture", body: mapBesideCapture},
		{Name: "peer/itself", body: ownPeer},
		{Name: "ipc/export", body: exportKeepsMemory},
		{Name: "host/round-trip", body: hostRoundTrip},
		{Name: "host/free-with-copy-queued", body: hostFreeWithCopyQueued},
		{Name: "host/mapped", body: mappedHostMemory},
		{Name: "host/bad-calls", body: badHostCalls, Misuses: true},
		{Name: "graph/replay", body: replayGraph},
		{Name: "graph/fork-and-join", body: forkAndJoin},
		{Name: "graph/alloc-during-capture", body: allocRelaxed},
		{Name: "graph/host-copies", body: hostCopiesInGraph},
		{Name: "graph/stream-ids", body: idsDuringCapture},
		{Name: "graph/capture-ids", body: captureIDs},
		{Name: "graph/witness", body: witness},
		{Name: "graph/user-object", body: userObject},
		{Name: "graph/poll-beside-capture", body: pollBesideCapture},
		{Name: "graph/alloc-beside-capture", body: allocBesideCapture},
		{Name: "graph/events-around-capture", body: eventsAroundCapture},
		{Name: "graph/ends-on-failure", body: captureEndsOnFailure},
		{Name: "graph/forbidden-calls", body: forbiddenInCapture, Misuses: true},
		{Name: "graph/ruined-capture", body: ruinedCapture, Misuses: true},
		{Name: "graph/global-mode", body: relaxEnds, Misuses: true},
		{Name: "kernels/grid-and-arguments", body: gridAndArguments},
		{Name: "kernels/unload-with-work-queued", body: unloadWithWorkQueued},
		{Name: "kernels/in-a-graph", body: kernelInGraph},
		{Name: "kernels/bad-calls", body: badKernelCalls, Misuses: true},
		{Name: "kernels/agree-with-twins", body: agreeWithTwins},
		// Last, since a device that lacks one of these properties is ruined.
		{Name: "virtual/unmap-old-alias", body: unmapOldAlias},
		{Name: "virtual/map-beside-work", body: mapBesideWork},
		{Name: "virtual/remap-under-graph", body: func(t *trial) { remapUnderGraph(t, false) }},
		{Name: "kernels/remap-under-graph", body: func(t *trial) { remapUnderGraph(t, true) }},
	}
}
