package kernels

import (
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/kernels/cuda"
)

// recorder keeps each kernel's arguments, as PTX would declare them.
type recorder map[string][]string

func (recorder) close() error { return nil }

func (r recorder) run(_ cudaext.Stream, l *launch) error {
	for _, arg := range l.args {
		t := reflect.TypeOf(arg)
		declared, isNumber := map[reflect.Kind]string{reflect.Uint64: ".u64", reflect.Int64: ".u64", reflect.Int32: ".u32", reflect.Float32: ".f32"}[t.Kind()]
		if !isNumber {
			declared = fmt.Sprintf(".align %d .b8[%d]", t.Align(), t.Size())
		}
		r[l.kernel] = append(r[l.kernel], declared)
	}
	return nil
}

// ones returns a valid argument of any operation.
func ones(t reflect.Type) reflect.Value {
	window := Window{1, 1, 1, 1, 1, 0}
	for _, v := range []any{
		cudaext.Ptr(4), int64(1), Operand{Ptr: 4}, Extent{1, 1, 1}, Product{Batch: 1, M: 1, N: 1, K: 1}, window, Convolution{1, 1, 1, window},
	} {
		if reflect.TypeOf(v) == t {
			return reflect.ValueOf(v)
		}
	}
	return reflect.Zero(t)
}

func TestArgumentsMatchThePTX(t *testing.T) {
	launched := recorder{}
	for _, method := range reflect.ValueOf(&Runner{backend: launched, blocks: 1}).Methods() {
		if method.Type().NumIn() == 0 || method.Type().In(0) != reflect.TypeFor[cudaext.Stream]() {
			continue
		}
		var args []reflect.Value
		for in := range method.Type().Ins() {
			args = append(args, ones(in))
		}
		if err := method.Call(args)[0]; !err.IsNil() {
			t.Fatal(err)
		}
	}
	ok(t, Spinner{&Runner{backend: launched, blocks: 1}}.Spin(0, 0, 0, 0))
	parameter := regexp.MustCompile(`\.param (.*) \w+_param_\d+(\[\d+\])?`)
	for _, entry := range regexp.MustCompile(`\.entry (\w+)\(([^)]*)\)\s*(.*)`).FindAllStringSubmatch(cuda.PTX, -1) {
		name := entry[1]
		var declared []string
		for _, p := range parameter.FindAllStringSubmatch(entry[2], -1) {
			declared = append(declared, p[1]+p[2])
		}
		if name != "probe" && !slices.Equal(launched[name], declared) {
			t.Errorf("%s is given %q and takes %q", name, launched[name], declared)
		}
		if !strings.HasPrefix(entry[3], fmt.Sprintf(".maxntid %d,", threads)) {
			t.Errorf("%s is launched with %d threads, and has %q", name, threads, entry[3])
		}
		delete(launched, name)
	}
	if len(launched) > 0 {
		t.Errorf("not in the PTX: %v", launched)
	}
}
