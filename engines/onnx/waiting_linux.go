package onnx

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/internal/bridge"
	"github.com/cualloc/cualloc/internal/units"
)

// mostStalls bounds the attempts that fail within the room that they waited for, as when the
// card has the bytes but not in the pieces that the run asks for on its way.
const mostStalls = 4

// callWithRoom is [memory.call] for a run that may wait. It repeats f until that has had room.
func (m *memory) callWithRoom(ctx context.Context, f func() error) error {
	if err := ctx.Err(); err != nil {
		return withCause(ctx, err)
	}
	waiting, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	defer context.AfterFunc(m.destroyed, func() { stop(errDestroyed) })()

	var need []int64
	for stalls := 0; ; {
		room, err := m.waitFor(waiting, need)
		if err != nil {
			return err
		}
		t := newAttempt(ctx, m, room, stalls > 0)
		err = m.inTurn(waiting, func() error { return m.call(t, f) })
		short, endErr := t.end()
		_, refused := errors.AsType[*allocator.OOMError](err)
		if endErr != nil || !refused && !errors.Is(err, errNoRoom) {
			return errors.Join(err, endErr)
		}
		if total(short) > total(need) {
			need = short
		} else if stalls++; stalls >= mostStalls && refused {
			return err
		}
	}
}

// waitFor returns buffers of the sizes. With none it only lets the calls that wait go first, which
// a steady flow of small runs would otherwise starve.
func (m *memory) waitFor(ctx context.Context, need []int64) ([]allocator.Buffer, error) {
	if len(need) == 0 {
		if behind, err := bridge.AskQueue(m.source, m.stream); !behind {
			return nil, err
		}
		ticket, err := m.waitFor(ctx, []int64{1})
		return nil, errors.Join(err, release(ticket...))
	}
	if err := m.couldFit(need); err != nil {
		return nil, err
	}
	room, err := m.source.AllocWait(ctx, m.stream, need...)
	if err != nil {
		return nil, fmt.Errorf("waiting for %s: %w", units.Format(total(need)), withCause(ctx, err))
	}
	return room, nil
}

// withCause adds why ctx ended to the error that says that it did.
func withCause(ctx context.Context, err error) error {
	if cause := context.Cause(ctx); cause == nil || !errors.Is(err, ctx.Err()) || errors.Is(err, cause) {
		return err
	} else if errors.Is(cause, errDestroyed) {
		return cause
	}
	return fmt.Errorf("%w: %w", err, context.Cause(ctx))
}

// couldFit fails if the sizes could never fit beside the session's weights. AllocWait tells that
// of its own sizes, but would wait for the weights to be freed.
func (m *memory) couldFit(need []int64) error {
	weights := m.weights()
	_, err := bridge.AskQueue(m.source, m.stream, slices.Concat(weights, need)...)
	if _, never := errors.AsType[*allocator.OOMError](err); never {
		return fmt.Errorf("the run needs at least %s and the weights %s, which were asked for together: %w",
			units.Format(total(need)), units.Format(total(weights)), err)
	}
	return err
}

// inTurn runs f. If the engine works on threads of its own, a request does not say which run it
// is for, so attempts take turns. The one whose turn it is never waits for room.
func (m *memory) inTurn(ctx context.Context, f func() error) error {
	if !m.threaded.Load() {
		return f()
	}
	select {
	case m.turn <- struct{}{}:
		defer func() { <-m.turn }()
		return f()
	case <-ctx.Done():
		return withCause(ctx, ctx.Err())
	}
}

func total(sizes []int64) (sum int64) {
	for _, size := range sizes {
		sum += rounded(size)
	}
	return sum
}
