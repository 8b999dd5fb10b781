package onnx_test

import (
	"context"
	"errors"
	"log"
	"os"
	"regexp"
	"strings"
	"testing"

	ort "github.com/yalue/onnxruntime_go"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/engines/onnx"
)

//nolint:errcheck // as short as the manual has it
func _(ctx context.Context, a *allocator.Allocator, inputs, outputs []ort.Value) error {
	scope := a.Scope("encoder")
	if err := scope.SetLimit(2 << 30); err != nil {
		return err
	}
	session, err := onnx.NewSession(a, onnx.Config{
		Path:    "encoder.onnx",
		Inputs:  []string{"x"},
		Outputs: []string{"y"},
		Scope:   scope,
	})
	if err != nil {
		return err
	}
	defer session.Destroy()

	err = session.RunContext(ctx, inputs, outputs)
	if oom, ok := errors.AsType[*allocator.OOMError](err); ok {
		log.Print(oom.Advice) // the session is still usable
	}
	return err
}

func TestManualShowsCompiledCode(t *testing.T) {
	page, pageErr := os.ReadFile("../../docs/engines.md")
	source, sourceErr := os.ReadFile("manual_linux_test.go")
	if err := errors.Join(pageErr, sourceErr); err != nil {
		t.Fatal(err)
	}
	recipe := regexp.MustCompile("(?s)## ONNX Runtime.*?```go(.*?)```").FindSubmatch(page)
	squeezed := func(text []byte) string { return strings.Join(strings.Fields(string(text)), " ") }
	if recipe == nil || !strings.Contains(squeezed(source), squeezed(recipe[1])) {
		t.Error("the manual's recipe is not the function in this file")
	}
}
