// Package gorgonia puts the allocator under programs that use gorgonia.org/cu.
//
// It is empty unless built with cgo and the tag gorgonia, because importing cu
// needs the CUDA toolkit and ends the process where there is no GPU.
//
// NewDevice makes a device on the program's own context. Memory is package cumem with
// cu's types.
package gorgonia
