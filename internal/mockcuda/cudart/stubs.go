package cudart

import (
	"debug/elf"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// family is one of NVIDIA's libraries, in any version.
type family struct {
	stem    string         // of the file's name
	symbols *regexp.Regexp // what it defines
	sources []string       // what is written by hand
}

// In the order of linking: cuBLAS uses the runtime.
var families = []family{
	{"libcudart", regexp.MustCompile(`^(__)?cuda[A-Z]`), []string{"csrc/device.c", "csrc/ipc.c", "csrc/kernel.c", "csrc/memory.c", "csrc/stream.c"}},
	{"libcublas", regexp.MustCompile(`^cublas([A-KM-Z]|L[^t])`), []string{"csrc/cublas.c"}},
	{"libcublasLt", regexp.MustCompile(`^cublasLt`), []string{"csrc/cublaslt.c"}},
	{"libcudnn", regexp.MustCompile(`^cudnn`), []string{"csrc/cudnn.c"}},
	{"libcudss", regexp.MustCompile(`^cudss`), nil},
	{"libcufft", regexp.MustCompile(`^cufft`), nil},
	{"libcufile", regexp.MustCompile(`^cuFile`), nil},
	{"libcupti", regexp.MustCompile(`^cupti`), nil},
	{"libcurand", regexp.MustCompile(`^curand`), nil},
	{"libcusparse", regexp.MustCompile(`^cusparse`), nil},
	{"libnccl", regexp.MustCompile(`^nccl`), []string{"csrc/nccl.c"}},
	{"libnvrtc", regexp.MustCompile(`^nvrtc`), nil},
}

// harmless are the functions that may do nothing and return 0.
var harmless = anyOf(
	`__cuda.*`, `cudaFuncSetAttribute`, `cudaProfiler(Start|Stop)`,
	`cublas(SetWorkspace|SetPointerMode)_v2`, `cublasLt.*(Create|Destroy|SetAttribute)`,
	`cudnn(Create|Set|Destroy)Tensor(Nd)?Descriptor`, `cudnnBackendFinalize`,
	`cupti(Subscribe|Unsubscribe|Enable.*|Finalize|GetVersion|Activity(Enable|Disable|Flush|Push|Pop|Register|Set).*)`)

// kernels are the functions that only compute. They are counted and skipped.
var kernels = anyOf(
	`cublas[SDH]?[gG]em[mv].*`, `cublas[SD]?[dD]ot.*`, `cublasLtMatmul`, `cudnnBatchNormalization.*`)

func anyOf(patterns ...string) *regexp.Regexp {
	return regexp.MustCompile("^(" + strings.Join(patterns, "|") + ")$")
}

// library is what an engine asks of a family.
type library struct {
	family
	name    string
	version string // of its symbols, if they have one
	imports map[string]bool
}

// librariesFor reads the shared libraries in a folder, and returns those of NVIDIA that they need.
func librariesFor(engine string) ([]library, error) {
	entries, err := os.ReadDir(engine)
	if err != nil {
		return nil, err
	}
	libraries := make([]library, len(families))
	for i, f := range families {
		libraries[i] = library{family: f, imports: map[string]bool{}}
	}
	for _, entry := range entries {
		if !entry.Type().IsRegular() || filepath.Ext(entry.Name()) != ".so" {
			continue
		}
		needed, symbols, err := importsOf(filepath.Join(engine, entry.Name()))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", entry.Name(), err)
		}
		for i := range libraries {
			libraries[i].note(needed, symbols)
		}
	}
	if libraries[0].name != LibraryName {
		return nil, fmt.Errorf("no library in %s needs %s", engine, LibraryName)
	}
	return slices.DeleteFunc(libraries, func(l library) bool { return l.name == "" }), nil
}

func importsOf(path string) (needed []string, symbols []elf.ImportedSymbol, err error) {
	file, err := elf.Open(path)
	if _, ok := errors.AsType[*elf.FormatError](err); ok {
		return nil, nil, nil // a linker script
	} else if err != nil {
		return nil, nil, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	if needed, err = file.ImportedLibraries(); err != nil {
		return nil, nil, err
	}
	symbols, err = file.ImportedSymbols()
	return needed, symbols, err
}

func (l *library) note(needed []string, symbols []elf.ImportedSymbol) {
	for _, name := range needed {
		if strings.HasPrefix(name, l.stem+".so") {
			l.name = name
		}
	}
	for _, symbol := range symbols {
		if l.symbols.MatchString(symbol.Name) {
			l.imports[symbol.Name] = true
			l.version = max(l.version, symbol.Version)
		}
	}
}

// stubs returns C for every import. They are weak, so what is written by hand wins.
func (l library) stubs() string {
	var c strings.Builder
	c.WriteString("#include <stdio.h>\n#include <stdlib.h>\nint mockRuntimeSkipKernel(void);\n")
	for _, name := range slices.Sorted(maps.Keys(l.imports)) {
		body := fmt.Sprintf(`fputs("mock %s: %s is not implemented\n", stderr); abort();`, l.name, name)
		switch {
		case harmless.MatchString(name):
			body = "return 0;"
		case kernels.MatchString(name):
			body = "return mockRuntimeSkipKernel();"
		}
		fmt.Fprintf(&c, "__attribute__((weak)) long %s(void) { %s }\n", name, body)
	}
	return c.String()
}
