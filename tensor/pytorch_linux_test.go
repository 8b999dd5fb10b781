//go:build amd64 || arm64

package tensor_test

import (
	"testing"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/mockcuda"
)

// The mock runs the kernels' own source, where the simulator runs their twins.
func TestKernelsAgreeWithPyTorch(t *testing.T) {
	mockcuda.Load(t)
	dev, err := cudaext.Open(0)
	must(t, err)
	t.Cleanup(func() { must(t, dev.Close()) })
	operationsAgreeWith(t, keptOperations(t), dev)
}
