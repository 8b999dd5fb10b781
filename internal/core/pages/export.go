package pages

import (
	"errors"
	"fmt"
	"os"

	"github.com/cualloc/cualloc/blocks"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/internal/seal"
)

// ExportPage exports the page whose home has this address.
func (p *policy) ExportPage(at blocks.Addr) (heap.ExportedPage, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var found *page
	p.homes.DescendLessOrEqual(&page{home: at}, func(pg *page) bool {
		found = pg
		return false
	})
	driver, ok := seal.Inner(p.backend.Device()).(interface {
		ExportPage(cudaext.Page) (*os.File, error)
	})
	if !ok || found == nil || found.end() <= at || found.unmapped {
		return heap.ExportedPage{}, fmt.Errorf("no page of a GPU is at %#x: %w", at, errors.ErrUnsupported)
	}
	file, err := driver.ExportPage(found.handle)
	return heap.ExportedPage{Start: cudaext.Ptr(found.home), Size: found.size, File: file}, err
}
