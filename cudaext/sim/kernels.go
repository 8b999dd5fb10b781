package sim

import "github.com/cualloc/cualloc/cudaext"

// Kernels fails with [cudaext.ErrNotSupported]: the simulator runs no GPU code. The
// error has a method Launch, which is [Device.Launch], so that code holding only
// a wrapper of the device can find it with errors.As and run Go in its place.
func (d *Device) Kernels() (cudaext.Kernels, error) { return nil, noKernelsError{d} }

type noKernelsError struct{ device *Device }

func (noKernelsError) Error() string {
	return "a simulated device runs Go functions, not PTX, cubins or fatbins"
}

func (noKernelsError) Unwrap() error { return cudaext.ErrNotSupported }

func (e noKernelsError) Launch(s cudaext.Stream, w Work) error { return e.device.Launch(s, w) }
