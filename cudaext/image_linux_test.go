//go:build amd64 || arm64

package cudaext_test

import (
	"encoding/binary"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/kernels/cuda"
	"github.com/cualloc/cualloc/internal/mockcuda"
	"github.com/cualloc/cualloc/internal/testenv"
)

// probeImages has NVIDIA's tools build the probe kernel in several forms.
func probeImages(t *testing.T) map[string]string {
	tools, dir := filepath.Dir(testenv.Variable(t, "CUALLOC_PTXAS", "CUDA 13's ptxas")), t.TempDir()
	ok(t, os.WriteFile(filepath.Join(dir, "ptx"), []byte(cuda.Only("probe")), 0o600))
	const both = " --image3=kind=elf,sm=80,file=80.cubin --image3=kind=elf,sm=90,file=90.cubin --image3=kind=ptx,sm=75,file=ptx"
	images := map[string]string{}
	for _, line := range []string{
		"ptxas -o 80.cubin -arch=sm_80 ptx", "ptxas -o 90.cubin -arch=sm_90 ptx", "ptxas -o 120.cubin -arch=sm_120 ptx",
		"fatbinary --create all.fatbin -64" + both,
		"fatbinary --create 80.fatbin -64 --image3=kind=elf,sm=80,file=80.cubin",
		"fatbinary --create ptx.fatbin -64 --compress=false --image3=kind=ptx,sm=75,file=ptx",
		"fatbinary --create packed.fatbin -64 --compress-all" + both,
	} {
		words := strings.Fields(line)
		cmd := exec.CommandContext(t.Context(), filepath.Join(tools, words[0]), words[1:]...)
		cmd.Dir = dir
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", line, err, output)
		}
		images[words[2]] = string(must(os.ReadFile(filepath.Join(dir, words[2]))))
	}
	return images
}

func TestKernelsLoadFromCubinsAndFatbins(t *testing.T) {
	mockcuda.Load(t)
	images, dev := probeImages(t), open(t, 0)
	k, out := must(dev.Kernels()), must(dev.Alloc(8))
	const noBinaryForGPU, notFound = cudaext.Result(209), cudaext.Result(500)
	// The mock's answers, for its card of capability 9.0, show that these reached it.
	for name, want := range map[string]error{
		"80.cubin": noBinaryForGPU, "120.cubin": noBinaryForGPU, "80.fatbin": noBinaryForGPU, "packed.fatbin": cudaext.ErrNotSupported,
	} {
		_, err := k.Load(images[name])
		wantErr(t, name, err, want)
	}
	for _, name := range []string{"90.cubin", "all.fatbin", "ptx.fatbin"} {
		module, result := must(k.Load(images[name])), make([]byte, 8)
		_, err := k.Function(module, "map")
		wantErr(t, name, err, notFound)
		ok(t, dev.CopyToDevice(out, result, 0))
		ok(t, k.Launch(must(k.Function(module, "probe")), oneThread, 0, out, int32(0), int64(0), float32(0), [2]int32{}))
		ok(t, dev.CopyToHost(result, out, 0))
		if got := binary.NativeEndian.Uint64(result); got != 111111 {
			t.Errorf("%s: the kernel wrote %d, not the grid's six sizes", name, got)
		}
		ok(t, k.Unload(module))
	}
	ok(t, dev.Free(out))
}

func TestDamagedImagesNeverReachTheDriver(t *testing.T) {
	mock := mockcuda.Load(t)
	images, k := probeImages(t), must(open(t, 0).Kernels())
	before := mock.Calls("cuModuleLoadData")
	cubin, fatbin := images["90.cubin"], images["all.fatbin"]
	patched := func(image string, at int, with string) string { return image[:at] + with + image[at+len(with):] }
	huge, sections := strings.Repeat("\xff", 8), int(binary.LittleEndian.Uint64([]byte(cubin[40:])))
	damaged := []string{
		patched(cubin, 18, "\x3e\x00"), // for x86-64
		patched(cubin, 32, huge), patched(cubin, 40, huge), patched(cubin, 58, "\x00\x00"), patched(cubin, 60, huge[:2]),
		patched(cubin, sections+64+24, huge), patched(cubin, sections+64+32, huge),
		patched(patched(cubin, 60, "\x00\x00"), sections+32, huge),
		patched(fatbin, 6, "\x00\x00"), patched(fatbin, 8, huge), patched(fatbin, 8, "\x08\x00\x00"),
		patched(fatbin, 16+4, strings.Repeat("\x00", 12)), patched(fatbin, 16+8, huge),
	}
	for _, image := range []string{cubin, fatbin} {
		for length := 4; length < len(image); length++ {
			damaged = append(damaged, image[:length])
		}
	}
	for _, image := range damaged {
		_, err := k.Load(image)
		wantErr(t, "a damaged image", err, cudaext.ErrInvalidValue)
	}
	if n := mock.Calls("cuModuleLoadData") - before; n != 0 {
		t.Errorf("%d reached the driver", n)
	}
}
