package replay

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/format/trace/line"
	"github.com/cualloc/cualloc/internal/settings"
	"github.com/cualloc/cualloc/internal/simconfig"
	"github.com/cualloc/cualloc/internal/units"
)

// Sizes of the simulated device.
const (
	DefaultCapacity = 1 * units.TiB
	MaxCapacity     = 64 * units.TiB

	granule = 2 * units.MiB // what the device rounds its charges to
)

// Config describes the device and the allocator of a replay.
type Config struct {
	Capacity       int64
	Outside        int64    // bytes of Capacity that someone else holds
	Confs          []string // allocator settings; the later wins
	UseEnvironment bool
	Device         []sim.Option // how it departs from the peer's
	// MarkSteps tells the allocator of each step, so that its history has them.
	MarkSteps bool
	// GoOn plays past the failures that the run had too.
	GoOn bool
	// Initially, if not nil, sees the allocator before the first event of a Run.
	Initially func(*allocator.Allocator)
	// Finally, if not nil, sees the allocator at the end of a Run, or at its failure.
	Finally func(*allocator.Allocator) error
	Logger  *slog.Logger // for the allocator's warnings; nil drops them
}

// AsRecorded returns the device and the settings of the run that t records, or the defaults
// if it does not say.
func AsRecorded(t *trace.Trace) Config {
	run := t.Run
	if run == nil || run.Total == 0 || run.Total > MaxCapacity {
		return Config{Capacity: DefaultCapacity}
	}
	return Config{Capacity: run.Total, Outside: run.Outside, Confs: run.Confs()}
}

// For returns c with PyTorch's rules if t is of a snapshot that followed them, unless c or its
// environment chooses a policy.
func (c Config) For(t *trace.Trace) Config {
	inForce, err := c.settings() // a replay reports the error
	if err == nil && t.PyTorchRules && inForce.Get(settings.KeyPolicy).Source == settings.SourceDefault {
		c.Confs = append([]string{settings.PyTorchPolicy}, c.Confs...)
	}
	return c
}

// settings returns those in force. The allocator gives the warnings.
func (c Config) settings() (*settings.Config, error) {
	var lookupEnv func(string) (string, bool)
	if c.UseEnvironment {
		lookupEnv = os.LookupEnv
	}
	inForce, _, err := settings.Load(c.Confs, lookupEnv)
	return inForce, err
}

// Check reports a capacity or an outside share that no device can have.
func (c Config) Check() error {
	switch {
	case c.Capacity <= 0 || c.Capacity > MaxCapacity:
		return fmt.Errorf("the capacity must be above 0 and at most %s, not %s", units.Exact(MaxCapacity), units.Exact(c.Capacity))
	case c.Outside < 0 || c.Outside > c.Capacity:
		return fmt.Errorf("the memory held outside must be between 0 and the capacity of %s, not %s", units.Exact(c.Capacity), units.Exact(c.Outside))
	}
	return nil
}

// askTheDriver makes the calls that PyTorch makes, also those that cannot succeed.
// This device never spills, so no decision changes.
var askTheDriver = allocator.WithConf("oversubscribe:True")

// An allocator that records parks no block, and so places small ones otherwise.
var recordAsTheRunDid = allocator.WithConf("history:1")

// machine is an allocator on a device of its own.
type machine struct {
	device    *sim.Device
	allocator *allocator.Allocator
	addresses *addresses
	hinted    *hinted // between the two for a trace of format 2, or nil
}

func newMachine(t *trace.Trace, cfg Config) (*machine, error) {
	if err := cmp.Or(cfg.Check(), checkLimit(t.Slots, maxBuffers, "live buffers")); err != nil {
		return nil, err
	}
	m := &machine{addresses: new(addresses)}
	m.device = sim.New(cfg.Capacity, append([]sim.Option{simconfig.PeerRules, sim.Outside(cfg.Outside), m.addresses.option, limitPieces}, cfg.Device...)...)
	var device cudaext.Device = m.device
	if t.Format == 2 {
		m.hinted = newHinted(m.device)
		device = m.hinted
	}
	logger := cfg.Logger
	if logger == nil {
		logger = slog.New(slog.DiscardHandler)
	}
	options := []allocator.Option{allocator.WithLogger(logger)}
	if t.Run == nil {
		options = append(options, askTheDriver)
	} else {
		options = append(options, recordAsTheRunDid)
	}
	for _, conf := range cfg.Confs {
		options = append(options, allocator.WithConf(conf))
	}
	if !cfg.UseEnvironment {
		options = append(options, allocator.WithoutEnvironment())
	}
	var err error
	m.allocator, err = allocator.New(device, options...)
	return m, err
}

// close comes after the figures are taken. A trace may leave buffers live, so
// the report of them is no error here.
func (m *machine) close() {
	_ = m.allocator.Close()
	_ = m.device.Close()
}

// player turns events of format 1 into calls, for one goroutine.
type player struct {
	machine
	streams []allocator.Stream // by trace.Stream
	buffers []allocator.Buffer // by trace.Slot
}

// newPlayer creates the streams of t in order, which is how PyTorch sorts them.
// Only one player may have the default stream.
func (m *machine) newPlayer(t *trace.Trace, ownsDefaultStream bool) (*player, error) {
	p := &player{*m, make([]allocator.Stream, len(t.Streams)), make([]allocator.Buffer, t.Slots)}
	for i := range p.streams {
		if i == 0 && ownsDefaultStream {
			continue
		}
		var err error
		if p.streams[i], err = m.allocator.NewStream(); err != nil {
			return nil, err
		}
	}
	return p, nil
}

// play stops at the first error. This is the loop that Time measures, so it
// keeps no books.
func (p *player) play(events []trace.Event) error {
	for i := range events {
		var err error
		switch e := &events[i]; e.Op {
		case line.Free:
			err = p.buffers[e.Slot].Free()
		case line.Alloc:
			p.buffers[e.Slot], err = p.allocator.Alloc(e.Bytes, p.streams[e.Stream])
		default:
			err = p.playRare(e)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *player) playRare(e *trace.Event) error {
	switch e.Op {
	case line.Record:
		return p.buffers[e.Slot].RecordStream(p.streams[e.Stream])
	case line.EmptyCache:
		return p.allocator.EmptyCache()
	}
	p.device.Finish()
	return nil
}
