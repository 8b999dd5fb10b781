package allocator_test

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext/sim"
)

// simulated stands for allocator.Default(0) in the examples that need a card of a known size.
func simulated(capacity int64) *allocator.Allocator {
	a, err := allocator.New(sim.New(capacity), allocator.WithoutEnvironment())
	check(err)
	return a
}

func ExampleDefault() {
	check(os.Setenv("CUALLOC_DEVICE", "sim")) // leave this out on a GPU
	defer func() { check(os.Unsetenv("CUALLOC_DEVICE")) }()

	mine, err := allocator.Default(0)
	check(err)
	theirs, err := allocator.Default(0) // in another library
	check(err)
	fmt.Println(mine == theirs)
	// Output: true
}

func ExampleBuffer_CopyFromHost() {
	buf, err := simulated(1<<30).Alloc(512, allocator.Stream{})
	check(err)
	fmt.Println(buf.CopyFromHost(make([]byte, 512)))
	fmt.Println(errors.Is(buf.CopyFromHost(make([]byte, 1024)), allocator.ErrSize))
	// Output:
	// <nil>
	// true
}

func ExampleBuffer_CopyToHost() {
	buf, err := simulated(1<<30).Alloc(512, allocator.Stream{})
	check(err)
	check(buf.CopyFromHost([]byte("there and back")))

	part, err := buf.Slice(10, 4)
	check(err)
	word := make([]byte, 4)
	check(part.CopyToHost(word))
	fmt.Printf("%s\n", word)
	// Output: back
}

func ExampleSource() {
	// A library takes a Source, and its caller decides where the memory comes from.
	load := func(from allocator.Source) error {
		_, err := from.Alloc(8<<20, allocator.Stream{})
		return err
	}
	a := simulated(1 << 30)
	pool, err := a.NewPool("model", allocator.Pages)
	check(err)
	tenant := a.Scope("tenant")
	check(tenant.SetLimit(4 << 20))

	fmt.Println(load(a) == nil, load(pool) == nil, load(tenant) == nil)
	fmt.Println(pool.Owner() == a)
	// Output:
	// true true false
	// true
}

func ExampleRunFinalizers() {
	a := simulated(64 << 20)
	a.OnPressure(allocator.RunFinalizers)

	type tensor struct{ allocator.Buffer } // a framework's, which its users never free
	for range 20 {
		buf, err := a.Alloc(16<<20, allocator.Stream{})
		check(err)
		runtime.SetFinalizer(&tensor{buf}, func(t *tensor) { check(t.Free()) })
	}
	fmt.Println(a.Stats().AllocatedBytes.All.Added>>20, "MiB on a card of 64")
	// Output: 320 MiB on a card of 64
}

func ExamplePool_BeginCapture() {
	a := simulated(1 << 30)
	stream, err := a.NewStream()
	check(err)
	pool, err := a.NewPool("decode", allocator.Segments)
	check(err)

	capture, err := pool.BeginCapture(stream)
	check(err)
	defer func() { check(capture.Abort()) }() // does nothing after End
	// Call cuStreamBeginCapture here.
	scratch, err := a.Alloc(16<<20, stream)
	check(err)
	check(scratch.Free())
	// Call cuStreamEndCapture here.
	check(capture.End())

	fmt.Println(a.Stats().GraphBytes>>20, "MiB kept for the graph")
	// Output: 16 MiB kept for the graph
}
