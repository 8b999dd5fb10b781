package kernels

import "math"

// Window describes how a window slides over a plane.
type Window struct {
	Height, Width   int64 // of the plane
	Rows, Columns   int64 // of the window
	Stride, Padding int64 // along both axes
}

// Output returns the number of places that the window takes along each axis. It must pass Check.
func (w Window) Output() (height, width int64) {
	return (w.Height+2*w.Padding-w.Rows)/w.Stride + 1, (w.Width+2*w.Padding-w.Columns)/w.Stride + 1
}

// Check returns why the window cannot slide, or nil.
func (w Window) Check() error {
	switch {
	case min(w.Height, w.Width, w.Rows, w.Columns, w.Stride) < 1 || w.Padding < 0:
		return invalid("the sizes and the stride must be at least 1, and the padding at least 0")
	case max(w.Height, w.Width, w.Rows, w.Columns, w.Stride, w.Padding) > math.MaxInt32:
		return invalid("a size, the stride or the padding is over %d", math.MaxInt32)
	case w.Rows > w.Height+2*w.Padding || w.Columns > w.Width+2*w.Padding:
		return invalid("the window is larger than the plane with its padding")
	}
	return nil
}

// slide is a window that passed Check, and is laid out as Window in cuda/window.cu.
type slide struct {
	Window
	OutHeight, OutWidth int64
}

func (w Window) slide() slide {
	height, width := w.Output()
	return slide{w, height, width}
}

// These count the elements of so many input planes, output planes and windows.
func (w slide) points(planes int64) int64 { return elements(planes, w.Height, w.Width) }
func (w slide) places(planes int64) int64 { return elements(planes, w.OutHeight, w.OutWidth) }
func (w slide) taps(windows int64) int64  { return elements(windows, w.Rows, w.Columns) }
