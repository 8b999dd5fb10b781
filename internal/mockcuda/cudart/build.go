package cudart

import (
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cualloc/cualloc/internal/mockcuda"
)

// LibraryName is the mock runtime's file name, which is that of the real one.
const LibraryName = "libcudart.so.12"

//go:embed csrc
var sources embed.FS

var compilerFlags = strings.Fields(`-std=gnu2x -O2 -g -Wall -Wextra -Werror -shared -fPIC -pthread -Wl,-z,defs
	-Wl,-rpath,$ORIGIN`)

// Build compiles the libraries that the shared libraries in the folder engine need, and returns
// a folder for LD_LIBRARY_PATH with them and the mock driver. The result is cached under a
// digest of all that went into it.
func Build(engine string) (string, error) {
	driver, err := mockcuda.Build()
	if err != nil {
		return "", err
	}
	includes, err := includeFlags()
	if err != nil {
		return "", err
	}
	libraries, err := librariesFor(engine)
	if err != nil {
		return "", err
	}
	hash := sha256.New()
	fmt.Fprintln(hash, driver, includes, compilerFlags)
	for _, l := range libraries {
		fmt.Fprintln(hash, l.name, l.version, l.sources, l.stubs())
	}
	paths, err := fs.Glob(sources, "csrc/*")
	if err != nil {
		return "", err
	}
	for _, path := range paths {
		text, err := sources.ReadFile(path)
		if err != nil {
			return "", err
		}
		hash.Write(text)
	}
	dir := filepath.Join(filepath.Dir(driver), fmt.Sprintf("runtime-%.8x", hash.Sum(nil)))
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	return dir, compile(libraries, includes, driver, dir)
}

// includeFlags finds the runtime's headers, and those of cuBLAS and cuDNN in $CUALLOC_LIBRARIES, where
// .ci/install puts them, or in the toolkit.
func includeFlags() ([]string, error) {
	toolkit, err := mockcuda.Toolkit()
	if err != nil {
		return nil, err
	}
	prefix := os.Getenv("CUALLOC_LIBRARIES")
	if cache, err := os.UserCacheDir(); prefix == "" && err == nil {
		prefix = filepath.Join(cache, "cualloc", "libraries")
	}
	candidates, _ := filepath.Glob(filepath.Join(prefix, "targets/*-linux"))
	for _, dir := range append(candidates, toolkit) {
		if _, err := os.Stat(filepath.Join(dir, "include/cublas_v2.h")); err == nil {
			var flags []string
			for _, root := range []string{toolkit, dir, prefix} {
				flags = append(flags, "-isystem", filepath.Join(root, "include"))
			}
			return flags, nil
		}
	}
	return nil, fmt.Errorf("%w: no cublas_v2.h; run .ci/install or set CUALLOC_LIBRARIES", mockcuda.ErrUnavailable)
}

// compile works aside and renames, since test binaries may build at the same time.
func compile(libraries []library, includes []string, driver, dir string) (err error) {
	work, err := os.MkdirTemp(filepath.Dir(dir), "work")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(work)) }()
	err = errors.Join(
		os.CopyFS(work, sources),
		os.Symlink(filepath.Join(driver, mockcuda.LibraryName), filepath.Join(work, mockcuda.LibraryName)))
	if err != nil {
		return err
	}
	for _, l := range libraries {
		if err := l.compile(includes, work); err != nil {
			return err
		}
	}
	if err := os.Rename(work, dir); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func (l library) compile(includes []string, work string) error {
	stubs, script := "csrc/"+l.stem+"_stubs.c", "csrc/"+l.stem+".map"
	err := errors.Join(
		os.WriteFile(filepath.Join(work, stubs), []byte(l.stubs()), 0o644),
		os.WriteFile(filepath.Join(work, script), []byte(l.version+" { global: *; };\n"), 0o644))
	if err != nil {
		return err
	}
	args := []string{"-Wl,-soname," + l.name, "-Wl,--version-script," + script, "-o", l.name, stubs}
	args = slices.Concat(compilerFlags, includes, args, l.sources, []string{mockcuda.LibraryName})
	if l.name != LibraryName {
		args = append(args, LibraryName)
	}
	cmd := exec.Command("gcc", args...)
	cmd.Dir = work
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("compiling the mock %s: %w\n%s", l.name, err, output)
	}
	return nil
}
