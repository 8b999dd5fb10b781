// A module of its own, since it needs cgo and ONNX Runtime's binding.
module github.com/cualloc/cualloc/examples/onnx

go 1.26.0

require (
	github.com/cualloc/cualloc v0.0.0-20261231090655-1dd1edc3b0de
	github.com/cualloc/cualloc/engines/onnx v0.0.0
	github.com/yalue/onnxruntime_go v1.27.0
)

require (
	github.com/ebitengine/purego v0.11.3 // indirect
	github.com/google/btree v1.1.3 // indirect
	golang.org/x/sys v0.50.0 // indirect
	gonum.org/v1/gonum v0.17.0 // indirect
)

replace (
	github.com/cualloc/cualloc => ../..
	github.com/cualloc/cualloc/engines/onnx => ../../engines/onnx
)
