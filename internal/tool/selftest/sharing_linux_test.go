//go:build amd64 || arm64

package selftest

import (
	"testing"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/mockcuda"
	"github.com/cualloc/cualloc/internal/testenv"
)

func TestRowsSayWhoCanUsePages(t *testing.T) {
	for name, c := range map[string]struct{ env, exportable, rdma string }{
		"both":      {"MOCKCUDA_RDMA=1", "yes", "yes"},
		"WSL":       {"MOCKCUDA_RDMA=-1", "yes", "no"},
		"no_export": {"MOCKCUDA_EXPORT=0", "no", "yes"},
	} {
		t.Run(name, func(t *testing.T) {
			if !testenv.InChild(t, c.env) {
				return
			}
			driver := mockcuda.Load(t)
			dev, err := cudaext.Open(0)
			if err != nil {
				t.Fatal(err)
			}
			_, out := only(t, dev, "driver/pages", "default/")
			requireLines(t, out, "driver/pages-exportable +info +"+c.exportable, "driver/pages-rdma-capable +info +"+c.rdma,
				"default/changes-to-pages +ok")
			if c.exportable == "yes" {
				driver.Fail("cuMemExportToShareableHandle", 0, int32(cudaext.ErrInvalidValue))
				_, out = only(t, dev, "driver/pages")
				requireLines(t, out, "driver/pages-shareable +FAIL +cuMemExportToShareableHandle")
			}
			if err := dev.Close(); err != nil || driver.Live() != 0 {
				t.Errorf("closing: %v, with %d objects left", err, driver.Live())
			}
		})
	}
}
