package tensor_test

import (
	"errors"
	"testing"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/internal/testenv"
	"github.com/cualloc/cualloc/tensor"
)

func TestTensorsUnderAQuota(t *testing.T) {
	r := newRig(t)
	tenant := r.memory.Scope("tenant")
	must(t, tenant.SetLimit(mib))
	root, err := tensor.New(tenant, r.stream)
	must(t, err)
	kept, lent := root.Full(0, mib/16), root.Full(0, mib/16)
	if _, over := errors.AsType[*allocator.OOMError](root.Full(0, mib/4).Err()); !over || kept.Err() != nil {
		t.Fatalf("want only the tensor past the quota to fail; the first gave %v", kept.Err())
	}
	loan, err := lent.Lend(r.stream)
	must(t, err)

	must(t, tenant.Close())
	if _, err := kept.Floats(); !errors.Is(err, tensor.ErrFreed) {
		t.Errorf("a tensor of the closed scope gave %v", err)
	}
	must(t, root.Close())
	if !loan.Buffer.Live() {
		t.Error("the loan did not outlive the scope")
	}
	must(t, loan.Return())
}

func TestTensorsInAPool(t *testing.T) {
	r := newRig(t)
	pool, err := r.memory.NewPool("model", allocator.Pages)
	must(t, err)
	root, err := tensor.New(pool, r.stream)
	must(t, err)
	x := root.Full(0, 4)
	must(t, pool.Sleep(allocator.KeepContents))
	if err := x.Err(); !errors.Is(err, allocator.ErrAsleep) {
		t.Errorf("while the pool sleeps: %v", err)
	}
	must(t, pool.Wake(t.Context()))
	near(t, "after waking", r.floats(x), make([]float32, 4), 0)
	must(t, errors.Join(root.Close(), pool.Close()))

	for _, none := range []allocator.Source{(*allocator.Allocator)(nil), (*allocator.Pool)(nil), (*allocator.Scope)(nil)} {
		if _, err := tensor.New(none, r.stream); err == nil {
			t.Errorf("a nil %T was accepted", none)
		}
	}
}

func TestTensorsWithNoSourceUseTheDefaultAllocator(t *testing.T) {
	if !testenv.InChild(t, "CUALLOC_DEVICE=sim:64MiB") {
		return
	}
	root, err := tensor.New(nil, allocator.Stream{})
	must(t, err)
	a, err := allocator.Default(0)
	must(t, err)
	x := root.Full(1, 100)
	if live := a.Stats().RequestedBytes.All.Current; live != 400 {
		t.Errorf("the default allocator has %d bytes live, want the tensor's 400", live)
	}
	must(t, errors.Join(x.Free(), root.Close()))
}
