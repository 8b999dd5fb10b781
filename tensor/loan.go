package tensor

import (
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/bridge"
)

// Loan is a tensor's memory in the hands of a library that does not own it.
type Loan struct {
	Device         int         // the ordinal
	Ptr            cudaext.Ptr // of the first element
	Shape, Strides []int       // strides count elements; nil means row-major
	Indices        bool        // the elements are int32, not float32
	// Buffer holds the memory, if that is an allocator's. Borrow then orders its work itself.
	Buffer allocator.Buffer
	// Return ends the loan. It may be called from any goroutine.
	Return func() error

	ordered *allocator.Stream // the stream that Lend has ordered
}

// share is memory that the tensors of a storage hold together with others. The tensors count as
// one holder, which leaves when the last is freed or collected, or the root closes.
type share struct {
	holders atomic.Int64
	free    func() error // for the last holder to call
	engine  *engine
	left    sync.Once
}

func (e *engine) newShare(s *storage, free func() error) {
	s.share = &share{engine: e, free: free}
	s.share.holders.Store(1)
	e.shares.Store(s.share, nil)
	runtime.AddCleanup(s, (*share).leaveLater, s.share)
}

// leaveLater is leave for a caller that must not wait. Nobody is left to tell of an error.
func (sh *share) leaveLater() { go func() { _ = sh.leave() }() }

func (sh *share) drop() error {
	if sh.holders.Add(-1) > 0 {
		return nil
	}
	return sh.free()
}

// leave drops the tensors' hold, once. It stays in the engine's set until then, so that Close waits for it.
func (sh *share) leave() (err error) {
	sh.left.Do(func() {
		defer sh.engine.shares.Delete(sh)
		err = sh.drop()
	})
	return err
}

func (e *engine) leaveShares() (err error) {
	for sh := range e.shares.Range {
		err = errors.Join(err, sh.(*share).leave())
	}
	return err
}

// Lend shares t's memory with a library that will use it on stream, which Lend orders after
// the work queued so far. The memory stays until the loan is returned, even if t is freed or
// the root scope closed. Returning it again does nothing. Backward does not notice the
// borrower's writes. A tensor from [Scope.View] or [Scope.Borrow] cannot be lent.
func (t *Tensor) Lend(stream allocator.Stream) (Loan, error) {
	if err := t.Err(); err != nil {
		return Loan{}, errorIn("Lend", err)
	}
	e, s := t.engine, t.storage
	defer runtime.KeepAlive(s)
	if s.memory == nil {
		return Loan{}, errorIn("Lend", errors.New("the tensor does not own its memory; lend a copy"))
	}
	err := bridge.HandOver(s.buffer, stream)
	if err == nil && s.share == nil {
		if err = bridge.Keep(s.buffer); err == nil {
			e.newShare(s, s.memory.Free)
		}
	}
	if err != nil {
		return Loan{}, errorIn("Lend", err)
	}
	s.share.holders.Add(1)
	return Loan{
		Device: e.device.Info().Ordinal, Ptr: t.ptr(), Shape: t.Shape(), Strides: slices.Clone(t.strides),
		Indices: t.indices, Buffer: s.buffer, Return: sync.OnceValue(s.share.drop), ordered: &stream,
	}, nil
}
