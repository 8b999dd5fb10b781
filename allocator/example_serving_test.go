package allocator_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/cualloc/cualloc/allocator"
)

func ExampleGrowable() {
	cache, err := simulated(1<<30).NewGrowable(512<<20, allocator.Stream{})
	check(err)
	check(cache.Resize(5))
	check(cache.Buffer().CopyFromHost([]byte("first")))
	before := cache.Buffer().Ptr()

	check(cache.Resize(64 << 20))
	start := make([]byte, 5)
	check(cache.Buffer().CopyToHost(start))
	fmt.Printf("%d MiB, starts with %q, moved: %t\n", cache.Len()>>20, start, cache.Buffer().Ptr() != before)
	check(cache.Free())
	// Output: 64 MiB, starts with "first", moved: false
}

func ExamplePool_Sleep() {
	a := simulated(1 << 30)
	model, err := a.NewPool("model", allocator.Pages)
	check(err)
	weights, err := model.Alloc(2<<20, allocator.Stream{})
	check(err)
	check(weights.CopyFromHost([]byte("weights")))

	check(model.Sleep(allocator.KeepContents))
	fmt.Println("asleep, with", a.Reserved(), "bytes on the device")

	check(model.Wake(context.Background()))
	start := make([]byte, 7)
	check(weights.CopyToHost(start))
	fmt.Printf("awake, with its %s\n", start)
	// Output:
	// asleep, with 0 bytes on the device
	// awake, with its weights
}

func ExampleScope_SetLimit() {
	tenant := simulated(1 << 30).Scope("tenant")
	check(tenant.SetLimit(100 << 20))
	for i := range 2 {
		_, err := tenant.Alloc(64<<20, allocator.Stream{})
		if oom, ok := errors.AsType[*allocator.OOMError](err); ok {
			fmt.Println("buffer", i, "is refused:", oom.Cause)
		}
	}
	check(tenant.Close())
	// Output: buffer 1 is refused: limit
}

func ExampleAllocator_Available() {
	a := simulated(1 << 30)
	_, err := a.Alloc(256<<20, allocator.Stream{}) // the weights
	check(err)

	rest, err := a.Alloc(a.Available(allocator.Stream{}), allocator.Stream{})
	check(err)
	fmt.Println(rest.Len()>>20, "MiB for the cache") // the driver needs a little for page tables
	// Output: 756 MiB for the cache
}

func ExampleBuffer_Export() {
	a := simulated(1 << 30)
	shared, err := a.NewPool("shared", allocator.Segments)
	check(err)
	buf, err := shared.Alloc(5, allocator.Stream{})
	check(err)
	check(buf.CopyFromHost([]byte("hello")))
	ticket, err := buf.Export() // send these bytes to the other process
	check(err)

	// A simulated device stands for both processes.
	imported, err := a.Import(ticket)
	check(err)
	got := make([]byte, imported.Len())
	check(a.Device().CopyToHost(got, imported.Ptr(), 0))
	fmt.Printf("%s\n", got)
	check(errors.Join(imported.Close(), buf.Free(), a.Close()))
	// Output: hello
}
