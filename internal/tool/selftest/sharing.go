package selftest

import (
	"os"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/seal"
)

// pageSharing tells whether other libraries can register pages, and exports one if it should be possible.
func pageSharing(t *trial) {
	driver, ok := seal.Inner(t.dev).(interface {
		PageSharing(cudaext.Page) (exportable, rdmaCapable bool, err error)
		ExportPage(cudaext.Page) (*os.File, error)
	})
	if !ok {
		t.skip("this device has no other libraries")
		return
	}
	p := t.page(1)
	var exportable, rdmaCapable bool
	t.do(func() (err error) {
		exportable, rdmaCapable, err = driver.PageSharing(p.handle)
		return err
	})
	if exportable {
		acquire(t, func() (*os.File, error) { return driver.ExportPage(p.handle) }, (*os.File).Close)
	}
	answer := map[bool]string{true: "yes", false: "no; register buffers from a pool of Segments"}
	t.note("driver/pages-exportable", nil, "%s", answer[exportable])
	t.note("driver/pages-rdma-capable", nil, "%s", answer[rdmaCapable])
}
