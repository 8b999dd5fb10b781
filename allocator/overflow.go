package allocator

import (
	"errors"
	"sync/atomic"

	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/internal/core/overflow"
	"github.com/cualloc/cualloc/internal/oom"
	"github.com/cualloc/cualloc/internal/settings"
)

// Overflowed reports whether the buffer is live and in the host's memory, where the setting
// host_overflow put it for want of room on the device. Kernels and copies use it as any
// other, but many times slower, and it stays there until it is freed.
//
// Holders, MarkStep and leak reports include such buffers, and freeing one never waits. The
// setting bounds the host memory that is reserved for them, in units of 2 MiB.
func (b Buffer) Overflowed() bool { return b.x.Overflowed() }

// overflowRouter logs the first request that overflows, with the error that it would have had.
type overflowRouter struct {
	overflow.Router
	a      *Allocator
	logged atomic.Bool
}

func (o *overflowRouter) Serve(r *heap.Request) error {
	a := o.a
	if o.logged.Load() || !o.MayServe(r) {
		return o.Router.Serve(r)
	}
	f, err := a.figures(r)
	if err != nil || r.Done() {
		return err
	}
	f.Overflow = oom.Overflow{} // as if the setting did not exist
	d := oom.Diagnose(f)
	if err := o.Router.Serve(r); err != nil || !r.Buffer().Overflowed() {
		return err
	}
	if before := o.logged.Swap(true); before {
		return nil
	}
	logged := false
	defer func() {
		if !logged { // the handler panicked, so no caller will see the buffer
			a.heap.Discard(r.Buffer())
		}
	}()
	a.logger.Warn("cualloc: the device is full, so buffers overflow to the host's memory, which is many times slower; this is logged once",
		"key", settings.KeyOverflow, "diagnosis", d.Text())
	logged = true
	return nil
}

// warnIfOverflowIgnored follows a change of the settings from a bound of before.
func (a *Allocator) warnIfOverflowIgnored(before int64) {
	config := a.heap.Settings()
	if config.HostOverflow == 0 || config.HostOverflow == before {
		return
	}
	warning := settings.Warning{Key: settings.KeyOverflow, Source: config.Get(settings.KeyOverflow).Source}
	if a.device.Info().Integrated {
		warning.Message = "is ignored: an integrated GPU's memory is the host's already"
	} else if _, err := a.device.HostMemory(); errors.Is(err, errors.ErrUnsupported) {
		warning.Message = "has no effect: " + err.Error()
	} else {
		return
	}
	settings.Log(a.logger, warning)
}
