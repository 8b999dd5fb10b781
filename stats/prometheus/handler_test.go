package prometheus

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext/sim"
)

func get(h http.Handler) (status int, body string) {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return w.Code, w.Body.String()
}

func TestHandlerServesPresentFiguresAndSettings(t *testing.T) {
	a := newAllocator(t, sim.New(1<<30))
	h := Handler(a)
	alloc(t, a, "weights", 4096)
	must(t, a.Configure("max_split_size_mb:128"))
	_, body := get(h)
	expect(t, body, "allocated_by_label_bytes", `label="weights"`, 4096)
	expect(t, body, "setting_info", `key="max_split_size_mb",source="code"`, 1)
	if !strings.Contains(body, `value="128"`) {
		t.Errorf("want the value that was set:\n%s", body)
	}
}

func TestHandlerSaysWhatIsWrongWithItsSources(t *testing.T) {
	if status, body := get(Handler((*allocator.Allocator)(nil))); status != http.StatusInternalServerError || !strings.Contains(body, "is nil") {
		t.Errorf("got %d, %q", status, body)
	}
}
