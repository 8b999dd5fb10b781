package allocator

import (
	"context"
	"errors"
	"math"

	"github.com/cualloc/cualloc/internal/core/heap"
)

// AllocWait allocates all of the sizes or none, and waits until there is room or
// ctx ends. It holds nothing while it waits for a free, so waiters cannot deadlock unless
// they hold buffers of their own. Callers are served first come, first served; plain
// Alloc does not queue, and can overtake them.
//
// It returns an [*OOMError] at once if the sizes could not fit with every other
// buffer freed, and [ErrQueueFull] past the setting max_waiters. Once nothing is live it
// fails too, unless wait_for_others is set and other processes hold what it needs.
func (a *Allocator) AllocWait(ctx context.Context, stream Stream, sizes ...int64) ([]Buffer, error) {
	return a.wait(ctx, stream, nil, sizes)
}

func (a *Allocator) wait(ctx context.Context, stream Stream, scope *heap.Scope, sizes []int64) ([]Buffer, error) {
	if ctx == nil {
		return nil, errors.New("cualloc: AllocWait needs a context")
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	// One stack stands for all the sizes, so it is never left out by sampling.
	handles, err := a.inLine(ctx, a.heap.Spec(math.MaxInt64, stream.s, scope), sizes)
	if err != nil {
		return nil, err
	}
	buffers := make([]Buffer, len(handles))
	for i, x := range handles {
		buffers[i] = Buffer{x}
	}
	return buffers, nil
}

// waitFor returns how a request that makes no new buffer waits its turn.
func (a *Allocator) waitFor(ctx context.Context) func(heap.Spec) error {
	return func(spec heap.Spec) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		_, err := a.inLine(ctx, spec, []int64{spec.Size})
		return err
	}
}

// inLine serves a request through the queue.
func (a *Allocator) inLine(ctx context.Context, spec heap.Spec, sizes []int64) ([]heap.Handle, error) {
	handles, err := a.queue.Alloc(ctx, spec, sizes)
	return handles, a.explainRefusal(err)
}

// askQueue is bridge.AskQueue.
func (a *Allocator) askQueue(stream Stream, scope *heap.Scope, sizes []int64) (behind bool, err error) {
	behind, err = a.queue.Ask(a.heap.Spec(0, stream.s, scope), sizes)
	return behind, a.explainRefusal(err)
}

func (a *Allocator) explainRefusal(err error) error {
	if over := heap.Refusal(err); over != nil {
		return a.overQuota(over)
	}
	return err
}
