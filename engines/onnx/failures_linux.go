package onnx

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/cualloc/cualloc/allocator"
)

// keptFailures bounds the causes that nobody collects, as when the engine catches an exception
// and does without the memory.
const keptFailures = 4096

// failureLog carries the cause of a refused request past the engine, which passes on only text.
type failureLog struct {
	mu     sync.Mutex
	last   uint64
	causes map[uint64]error
}

var (
	failures       = failureLog{causes: map[uint64]error{}}
	failureNumber  = regexp.MustCompile(failurePrefix + `(\d+)`)
	driverShortage = regexp.MustCompile(`CUDA failure 2:|_STATUS_\w*ALLOC\w*_FAILED|CUBLAS_STATUS_NOT_INITIALIZED`)
	adviceToWait   = regexp.MustCompile(` wait for that with AllocWait,| AllocWait waits for that\.`)
)

// engineLacksMemory recognises a shortage of the memory that does not come from the allocator.
func engineLacksMemory(err error) bool { return driverShortage.MatchString(err.Error()) }

// advise makes the advice of an out-of-memory error name the call with which a session waits, or
// leave waiting out if there is none. Observers may have kept the error, so it is copied.
func advise(err error, waitWith string) error {
	oom, ok := errors.AsType[*allocator.OOMError](err)
	if !ok {
		return err
	}
	ours := *oom
	ours.Advice = nil
	for _, line := range oom.Advice {
		if waitWith == "" {
			line = adviceToWait.ReplaceAllString(line, "")
		}
		ours.Advice = append(ours.Advice, strings.ReplaceAll(line, "AllocWait", waitWith))
	}
	return &ours
}

// add returns the cause's number, which is never 0.
func (l *failureLog) add(cause error) uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.last++
	l.causes[l.last] = cause
	delete(l.causes, l.last-keptFailures)
	return l.last
}

// explain joins an error of the engine with the cause whose number it quotes, if any.
func (l *failureLog) explain(err error) error {
	if err == nil {
		return nil
	}
	match := failureNumber.FindStringSubmatch(err.Error())
	if match == nil {
		return err
	}
	number, _ := strconv.ParseUint(match[1], 10, 64)
	l.mu.Lock()
	cause, ok := l.causes[number]
	delete(l.causes, number)
	l.mu.Unlock()
	if !ok {
		return err
	}
	return fmt.Errorf("%w: %w", err, cause)
}
