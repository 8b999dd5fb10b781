package cumem_test

import (
	"fmt"
	"log"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/allocator/cumem"
	"github.com/cualloc/cualloc/cudaext/sim"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	a, err := allocator.New(sim.New(1<<30), allocator.WithoutEnvironment()) // on a GPU: allocator.Default(0)
	check(err)
	memory := cumem.New(a)

	for range 1000 {
		p, err := memory.MemAlloc(1 << 20)
		check(err)
		check(a.Device().Fill(p, 0, 1<<20, 0)) // your binding's work, on any stream
		check(memory.MemFree(p))
	}
	fmt.Println(a.Stats().Driver.Alloc, "call of cuMemAlloc")
	// Output: 1 call of cuMemAlloc
}

func ExampleMemory_MemFreeAsync() {
	dev := sim.New(1 << 30)
	a, err := allocator.New(dev, allocator.WithoutEnvironment())
	check(err)
	memory := cumem.New(a)
	stream, err := dev.CreateStream() // your binding's stream
	check(err)

	p, err := memory.MemAlloc(4096)
	check(err)
	check(dev.Fill(p, 0, 4096, stream))
	check(memory.MemFreeAsync(p, stream))
	fmt.Println(a.Stats().PendingBytes(), "bytes wait for the stream")
	// Output: 4096 bytes wait for the stream
}
