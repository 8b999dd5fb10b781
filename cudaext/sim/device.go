package sim

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/seal"
	"github.com/cualloc/cualloc/internal/simconfig"
)

// Device is a simulated GPU. Make one with [New]. It is safe for any number of
// goroutines, and the collector reclaims it whether or not it is closed.
type Device struct {
	seal.Seal

	config   simconfig.Config
	capacity int64
	others   int64  // bytes held by config.OtherProcesses
	serial   uint32 // tells this device's handles from those of others

	// Read without the lock.
	mayFail     atomic.Bool           // one of the next four has ever been set
	unusable    atomic.Pointer[error] // badly configured or closed
	fault       atomic.Pointer[error] // the first sticky error
	interceptor atomic.Pointer[func(Call) error]
	planned     atomic.Int32  // the number of errors in failures
	epoch       atomic.Uint64 // under the peer's rules, one more than the waits so far
	otherWaits  atomic.Uint64 // those inside a free or a copy
	events      table[event]
	counts      callCounts
	used, peak  atomic.Int64
	refused     atomic.Int64

	openCaptures atomic.Int32 // len(captures)
	relaxedEarly atomic.Int32 // goroutines in a Relax from before the open captures

	mu        sync.Mutex
	failures  [numCalls][]error
	findings  findings
	outside   int64
	notReady  int // calls of SetAccess that config.AccessNotReady has failed
	addresses addressSpace
	pages     table[memory]
	resources Resources
	streams   table[stream]
	legacy    stream
	perThread stream
	streamIDs uint64
	exports   uint64
	queue     queue
	runner    runner

	hostBlocks rangeIndex[*mapping]
	peers      peerSet // of the memory from Alloc
	graphs     table[graph]
	captures   []*capture        // the open ones
	relaxed    map[goroutine]int // how deep each is in Relaxed
}

// inner is what a Device keeps in its seal. Its methods serve internal/optional.
type inner struct{ *Device }

var (
	_       cudaext.Device = (*Device)(nil)
	serials atomic.Uint32
)

// New makes a device with capacity bytes of memory, from 1 byte to 64 PiB. Host
// memory is spent only on what is touched. If the capacity or an option is bad,
// every call on the device returns an error that says so.
func New(capacity int64, opts ...Option) *Device {
	config, err := configure(capacity, opts)
	d := &Device{
		config:     config,
		serial:     serials.Add(1),
		addresses:  newAddressSpace(cudaext.Ptr(firstAddress).Add(int64(config.Ordinal)*maxBytes), !config.Peer),
		hostBlocks: newRangeIndex[*mapping](),
		relaxed:    map[goroutine]int{},
		legacy:     stream{id: 1, handle: cudaext.LegacyStream},
		perThread:  stream{id: 2, handle: cudaext.PerThreadStream},
		streamIDs:  2,
	}
	d.Seal = seal.Around(inner{d})
	d.addresses.place = config.Place
	d.epoch.Store(1)
	d.graphs.tag = handleTag(d.serial, graphHandle)
	d.streams.tag = handleTag(d.serial, streamHandle)
	d.events.tag = handleTag(d.serial, eventHandle)
	d.pages.tag = handleTag(d.serial, pageHandle)
	if err != nil {
		err = fmt.Errorf("sim.New: %w: %w", err, cudaext.ErrInvalidValue)
		d.findings.add(func() error { return err })
		d.unusable.Store(&err)
		d.mayFail.Store(true)
		return d
	}
	d.capacity, d.outside = capacity, config.Outside
	for _, p := range config.OtherProcesses {
		d.others += max(0, p.Bytes)
	}
	return d
}

// Info describes the device.
func (d *Device) Info() cudaext.Info {
	uuid := fmt.Sprintf("GPU-00000000-0000-0000-0000-%012x", d.serial)
	if d.config.HasOrdinal {
		uuid = fmt.Sprintf("GPU-00000000-0000-0000-0001-%012x", d.config.Ordinal)
	}
	return cudaext.Info{
		Name:          "Simulated GPU",
		Ordinal:       d.config.Ordinal,
		UUID:          uuid,
		TotalBytes:    d.capacity,
		DriverVersion: 12090,
		Simulated:     true,
		Integrated:    d.config.Integrated,
		SpillsToHost:  d.config.SpillToHost,
	}
}

// Do runs f, unless the device is closed. There is no context to make current.
func (d *Device) Do(f func() error) error {
	if err := d.unusable.Load(); err != nil {
		return *err
	}
	if f == nil {
		return fmt.Errorf("sim: Do: the function is nil: %w", cudaext.ErrInvalidValue)
	}
	return f()
}

// Close makes later calls fail. The counts, Resources and Err stay readable.
// Closing again does nothing.
func (d *Device) Close() error {
	err := fmt.Errorf("sim: the device is closed: %w", cudaext.ErrInvalidContext)
	d.unusable.CompareAndSwap(nil, &err)
	d.mayFail.Store(true)
	return nil
}

// Resources counts what has been made on a device and not given back.
type Resources struct {
	Allocations          int
	Pages                int // unreleased or still mapped
	Mappings             int
	Reservations         int
	ReservedAddressBytes int64
	Streams              int
	Events               int
	Graphs               int
	HostAllocations      int
	HostBytes            int64
}

// Resources returns what is held now. It is the zero value if nothing leaked.
func (d *Device) Resources() Resources {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.resources
}

// broken returns the error that every call now fails with, if there is one.
func (d *Device) broken() error {
	if err := d.unusable.Load(); err != nil {
		return *err
	}
	if err := d.fault.Load(); err != nil {
		return *err
	}
	return nil
}

// begin counts and intercepts a call. If it returns nil, the caller holds the lock.
func (d *Device) begin(c Call) error {
	d.counts.add(c, 0)
	if err := d.intercept(c); err != nil {
		return err
	}
	d.mu.Lock()
	if err := d.broken(); err != nil {
		d.mu.Unlock()
		return err
	}
	return nil
}
