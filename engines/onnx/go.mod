// A module of its own, since it needs cgo and ONNX Runtime's binding.
module github.com/cualloc/cualloc/engines/onnx

go 1.26.0

require (
	github.com/cualloc/cualloc v0.0.0-20261231090655-1dd1edc3b0de
	github.com/yalue/onnxruntime_go v1.27.0
)

require (
	github.com/ebitengine/purego v0.11.3 // indirect
	github.com/google/btree v1.1.3 // indirect
	golang.org/x/sys v0.50.0 // indirect
)

// Importers ignore this line, so the version above must be a commit of main that has all
// that this module uses.
replace github.com/cualloc/cualloc => ../..
