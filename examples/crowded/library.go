package main

import (
	"errors"
	"math"
	"math/rand/v2"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/tensor"
)

const (
	noiseDeviation = 0.2
	// leftOver is all that the library leaves to others when it takes the card at start-up.
	leftOver = 6 << 20
)

// library stands for another framework in the process, here one that prepares the
// images. It has an allocator of its own.
type library struct {
	memory *allocator.Allocator
	arena  *allocator.Scope // what it takes at start-up is live, so nobody else can release it
	root   *tensor.Scope
	random *rand.Rand
}

func openLibrary(dev cudaext.Device, onDemand bool) (l *library, err error) {
	l = &library{random: rand.New(rand.NewPCG(2, 2))}
	if l.memory, err = allocator.New(dev, allocator.WithoutEnvironment()); err != nil {
		return nil, err
	}
	l.arena = l.memory.Scope("arena")
	if l.root, err = tensor.New(l.memory, allocator.Stream{}); err != nil {
		return nil, errors.Join(err, l.memory.Close())
	}
	if onDemand {
		return l, nil
	}
	// This is the device's real free memory, whatever limit the denoiser has.
	free, _, err := dev.MemInfo()
	if err == nil {
		_, err = l.arena.Alloc(free-leftOver, allocator.Stream{})
	}
	if err != nil {
		return nil, errors.Join(err, l.close())
	}
	return l, nil
}

func (l *library) close() error {
	return errors.Join(l.root.Close(), l.arena.Close(), l.memory.Close())
}

// next returns new images of ripples, without noise and with it.
func (l *library) next(images int) (clean, noisy []float32, err error) {
	for range images {
		down, across := float64(l.random.IntN(4)), float64(1+l.random.IntN(3))
		for i := range pixels {
			clean = append(clean, float32(math.Sin(2*math.Pi*(down*float64(i/side)+across*float64(i%side))/side)))
		}
	}
	s := l.root.Scope("images")
	noisy, err = s.Add(s.FromSlice(clean, len(clean)), s.Normal(l.random, noiseDeviation, len(clean))).Floats()
	return clean, noisy, errors.Join(err, s.Close())
}
