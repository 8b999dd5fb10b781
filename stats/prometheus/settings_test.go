package prometheus

import (
	"testing"

	"github.com/cualloc/cualloc/cudaext/sim"
)

func TestSettingsInForce(t *testing.T) {
	a := newAllocator(t, sim.New(1<<30))
	text := textOf(t, a)
	if got := valuesOf(t, text, "setting_info", ""); len(got) != len(a.Settings()) {
		t.Errorf("%d series for %d settings", len(got), len(a.Settings()))
	}
	expect(t, text, "setting_info", `key="max_waiters",source="default"`, 1)
	must(t, a.Configure("max_waiters:77"))
	text = textOf(t, a)
	expect(t, text, "setting_info", `key="max_waiters"`, 1)
	expect(t, text, "setting_info", `key="max_waiters",source="code"`, 1)
	expect(t, text, "setting_info", `value="77"`, 1)
}
