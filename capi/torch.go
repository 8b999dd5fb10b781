//go:build cgo && linux

package capi

// #include "internal.h"
import "C"

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"unsafe"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/internal/bridge"
	"github.com/cualloc/cualloc/internal/settings"
)

// pytorch is what its shim has asked of every device, also of those that are opened later. It changes under opening.
var pytorch struct {
	started atomic.Bool
	confs   []string
}

//export cuallocGoTorchStart
func cuallocGoTorchStart(environ **C.char) {
	defer contain()
	opening.Lock()
	defer opening.Unlock()
	report(adoptEnvironment(environ))
	if pytorch.started.CompareAndSwap(false, true) {
		for s := range inUse {
			s.relieveByPyTorch()
		}
	}
}

// adoptEnvironment brings Go's copy of the variables up to date with C's, which Python changes.
func adoptEnvironment(environ **C.char) (err error) {
	isSetting := func(name string) bool {
		return strings.HasPrefix(name, "CUALLOC") || strings.HasPrefix(name, "PYTORCH")
	}
	now := map[string]string{}
	for ; environ != nil && *environ != nil; environ = (**C.char)(unsafe.Add(unsafe.Pointer(environ), unsafe.Sizeof(*environ))) {
		if name, value, _ := strings.Cut(C.GoString(*environ), "="); isSetting(name) {
			now[name] = value
		}
	}
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		if _, kept := now[name]; isSetting(name) && !kept {
			err = errors.Join(err, os.Unsetenv(name))
		}
	}
	for name, value := range now {
		if old, known := os.LookupEnv(name); !known || old != value {
			err = errors.Join(err, os.Setenv(name, value))
		}
	}
	return err
}

func (s *source) relieveByPyTorch() {
	if pytorch.started.Load() {
		s.allocator.OnPressure(func(int64) { C.cualloc_relieve(C.int(s.ordinal)) })
	}
}

//export cuallocGoTorchConfigure
func cuallocGoTorchConfigure(text *C.char) {
	defer contain()
	opening.Lock()
	defer opening.Unlock()
	conf := C.GoString(text)
	// Checked here too, or a bad string would stop every device that is opened later.
	named, _, err := settings.Load([]string{conf}, nil)
	for s := range inUse {
		if err == nil {
			err = configure(s.allocator, conf, named)
		}
	}
	if err == nil {
		pytorch.confs = append(pytorch.confs, conf)
	}
	report(err)
}

// configure is Configure, but a script may also turn expandable_segments on or off, as PyTorch allows.
// The default policy has both kinds of memory, so it stays and is told which to use.
func configure(a *allocator.Allocator, conf string, named *settings.Config) error {
	now := bridge.Settings(a)
	if named.AutoPages || now.Get(settings.KeyPolicy).Source == settings.EnvOwn {
		return a.Configure(conf)
	}
	if !now.AutoPages {
		if named.ExpandableSegments != now.ExpandableSegments {
			return fmt.Errorf("cualloc: %s cannot change at run time once the program has chosen it; choose it once, before the first tensor", settings.KeyPolicy)
		}
		return a.Configure(conf)
	}
	if err := bridge.ChoosePages(a, named.ExpandableSegments); err != nil {
		return err
	}
	return a.Configure(conf + "," + settings.KeyPolicy + ":auto")
}

//export cuallocGoTorchShareLimit
func cuallocGoTorchShareLimit(device C.int, reserved C.int64_t) {
	onDevice(device, func(s *source) error {
		bridge.ShareLimit(s.allocator, int64(reserved))
		return nil
	})
}
