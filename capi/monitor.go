//go:build cgo && linux

package capi

// #include "internal.h"
import "C"

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/cualloc/cualloc/internal/bridge"
	"github.com/cualloc/cualloc/stats/prometheus"
)

//export cuallocGoMetrics
func cuallocGoMetrics() *C.char {
	defer contain()
	var allocators []prometheus.Source
	for s := range inUse {
		allocators = append(allocators, s.allocator)
	}
	var text strings.Builder
	if err := prometheus.WriteText(&text, allocators...); err != nil {
		report(err)
		return nil
	}
	return C.CString(text.String())
}

//export cuallocGoStats
func cuallocGoStats(device C.int) (text *C.char) {
	onDevice(device, func(s *source) error {
		stats := s.allocator.Stats()
		byName := stats.Map()
		byName["overflow_bytes.current"] = stats.Overflow.AllocatedBytes.Current
		byName["overflow_bytes.peak"] = stats.Overflow.AllocatedBytes.Peak
		counters, err := json.Marshal(byName)
		if err == nil {
			text = C.CString(string(counters))
		}
		return err
	})
	return text
}

//export cuallocGoWriteSnapshot
func cuallocGoWriteSnapshot(device C.int, path *C.char) {
	onDevice(device, func(s *source) error { return s.allocator.Snapshot().WriteFile(C.GoString(path)) })
}

//export cuallocGoStartTrace
func cuallocGoStartTrace(device C.int, path *C.char) {
	onDevice(device, func(s *source) error { return s.startTrace(C.GoString(path)) })
}

//export cuallocGoStopTrace
func cuallocGoStopTrace(device C.int) { onDevice(device, (*source).stopTrace) }

//export cuallocGoMarkStep
func cuallocGoMarkStep() {
	defer contain()
	for s := range inUse {
		s.allocator.MarkStep()
	}
}

// cuallocGoExit closes nothing: the driver may be gone, and other threads may still allocate.
//
//export cuallocGoExit
func cuallocGoExit() {
	defer contain()
	for s := range inUse {
		reportAndLog("exit", s.stopTrace())
	}
}

func (s *source) startTrace(path string) error {
	s.traceMu.Lock()
	defer s.traceMu.Unlock()
	// It is emptied only once the trace has begun, since it may be the file of one that is running.
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o666)
	if err != nil {
		return fmt.Errorf("cualloc: starting a trace: %w", err)
	}
	if _, err := s.allocator.RecordTrace(&replacer{file: file}); err != nil {
		return errors.Join(err, file.Close())
	}
	s.traceFile = file
	C.cualloc_note_trace()
	return nil
}

func (s *source) stopTrace() error {
	s.traceMu.Lock()
	defer s.traceMu.Unlock()
	err := bridge.StopTrace(s.allocator)
	if s.traceFile != nil {
		err, s.traceFile = errors.Join(err, s.traceFile.Close()), nil
	}
	return err
}

// replacer empties its file before the first write.
type replacer struct {
	file  *os.File
	begun bool
}

func (r *replacer) Write(p []byte) (int, error) {
	if !r.begun {
		r.begun = true
		if info, err := r.file.Stat(); err == nil && info.Mode().IsRegular() {
			if err := r.file.Truncate(0); err != nil {
				return 0, err
			}
		}
	}
	return r.file.Write(p)
}
