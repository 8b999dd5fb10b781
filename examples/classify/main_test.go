package main

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/internal/testenv"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func idx(values []byte, sizes ...uint32) []byte {
	file := []byte{0, 0, unsignedByte, byte(len(sizes))}
	for _, size := range sizes {
		file = binary.BigEndian.AppendUint32(file, size)
	}
	return append(file, values...)
}

func gzipped(t *testing.T, content []byte) []byte {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, err := w.Write(content)
	must(t, errors.Join(err, w.Close()))
	return b.Bytes()
}

type files map[string][]byte

const trainImages, trainLabels, testImages = "train-images-idx3-ubyte", "train-labels-idx1-ubyte", "t10k-images-idx3-ubyte"

// dots has images of 2 by 2 pixels, labelled by the one that is lit.
func dots(count int) files {
	images, labels := make([]byte, 4*count), make([]byte, count)
	for i := range labels {
		images[4*i+i%4], labels[i] = 255, byte(i%4)
	}
	x, y := idx(images, uint32(count), 2, 2), idx(labels, uint32(count))
	return files{trainImages: x, trainLabels: y, testImages: x, "t10k-labels-idx1-ubyte": y}
}

func (f files) save(t *testing.T) string {
	folder := t.TempDir()
	for name, content := range f {
		if content != nil {
			must(t, os.WriteFile(filepath.Join(folder, name), content, 0o600))
		}
	}
	return folder
}

func accuracy(t *testing.T, folder, model string, epochs int) (percent float64) {
	var out strings.Builder
	must(t, run(&out, "sim:1GiB", folder, model, epochs))
	_, figure, _ := strings.Cut(out.String(), "Test accuracy: ")
	_, err := fmt.Sscanf(figure, "%f", &percent)
	must(t, err)
	t.Logf("%.2f%%", percent)
	return percent
}

func TestLearnsDots(t *testing.T) {
	if accuracy(t, dots(250).save(t), "perceptron", 10) != 100 {
		t.Fail()
	}
}

// stripes has images of 4 by 6 pixels in 2 channels. One channel has rows or columns of random
// brightness, and the label tells which channel and which direction.
func stripes(random *rand.Rand, count int) (images, labels []byte) {
	const height, width, channels = 4, 6, 2
	images, labels = make([]byte, count*height*width*channels), make([]byte, count)
	for i := range labels {
		channel, direction, levels := random.IntN(channels), random.IntN(2), random.Perm(width)
		for at := range height * width {
			images[(i*height*width+at)*channels+channel] = byte(50 * levels[[]int{at / width, at % width}[direction]])
		}
		labels[i] = byte(2*channel + direction)
	}
	return idx(images, uint32(count), height, width, channels), idx(labels, uint32(count))
}

func TestConvolutionsLearnStripes(t *testing.T) {
	random, f := rand.New(rand.NewPCG(1, 2)), files{}
	f[trainImages], f[trainLabels] = stripes(random, 3000)
	f[testImages], f["t10k-labels"] = stripes(random, 200)
	if accuracy(t, f.save(t), "convolutional", 2) < 95 {
		t.Fail()
	}
	if err := run(io.Discard, "sim", dots(8).save(t), "convolutional", 1); err == nil || !strings.Contains(err.Error(), "at least 4 rows") {
		t.Errorf("images of 2 by 2: got %v", err)
	}
}

func TestFashionMNIST(t *testing.T) {
	if _, err := os.Stat(fashionMNIST); err != nil {
		testenv.Missing(t, "needs Debian's package dataset-fashion-mnist")
	}
	folder, epochs, want := fashionMNIST, 2, 85.0
	if build, _ := debug.ReadBuildInfo(); testing.Short() || slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		// The race detector slows the arithmetic many times. With it or -short, learn a few images a little.
		set, err := loadSplit(fashionMNIST, "t10k")
		must(t, err)
		const n, size = 500, 28 * 28
		folder, want = files{
			"train-images": idx(set.images[:n*size], n, size), "train-labels": idx(set.labels[:n], n),
			"test-images": idx(set.images[n*size:][:n*size], n, size), "test-labels": idx(set.labels[n:][:n], n),
		}.save(t), 40
	}
	if accuracy(t, folder, "perceptron", epochs) < want {
		t.Errorf("want %v%%", want)
	}
}

func TestFindsFilesAsTheyAreDistributed(t *testing.T) {
	plain := dots(8)
	for form, add := range map[string]func(f files, name string, content []byte){
		"gzipped":               func(f files, n string, c []byte) { f[n+".gz"] = gzipped(t, c) },
		"unpacked by a browser": func(f files, n string, c []byte) { f[n+".gz"] = c },
		"capitals":              func(f files, n string, c []byte) { f[strings.ToUpper(n)] = c },
		"from a Mac":            func(f files, n string, c []byte) { f[n], f["._"+n] = c, []byte("x") },
		"EMNIST":                func(f files, n string, c []byte) { f["emnist-digits-"+strings.Replace(n, "t10k", "test", 1)] = c },
		"beside the download": func(f files, n string, c []byte) {
			f[strings.Replace(n, "-idx", ".idx", 1)], f[n+".gz"] = c, gzipped(t, c)
		},
	} {
		f := files{}
		for name, content := range plain {
			add(f, name, content)
		}
		d, err := loadDataset(f.save(t))
		if err != nil || d.classes != 4 || !bytes.Equal(d.test.images, plain[testImages][16:]) || !bytes.Equal(d.training.labels, plain[trainLabels][8:]) {
			t.Errorf("%s: got %v, %v", form, d, err)
		}
	}
}

func TestBadFilesAreNamed(t *testing.T) {
	good := dots(8)
	images, packed := good[trainImages], gzipped(t, good[trainImages])
	for want, change := range map[string]files{
		"no file named like train-labels":  {trainLabels: nil},
		"several sets":                     {"other-" + trainImages: images},
		"within its header":                {trainImages: images[:9]},
		"need 32 bytes, and it has 31":     {trainImages: images[:len(images)-1]},
		"more than the 32 bytes":           {trainImages: slices.Concat(images, []byte{0})},
		trainImages + ": ":                 {trainImages: packed[:len(packed)-5]},
		"not an IDX file":                  {trainImages: []byte("<html>404</html>")},
		"type 0x0d":                        {trainImages: {0, 0, 0x0d, 1}},
		"200 dimensions":                   {trainImages: {0, 0, 8, 200}},
		"[4294967295 4294967295]":          {trainImages: idx(nil, 1<<32-1, 1<<32-1)},
		"[0 2 2], which is nothing":        {trainImages: idx(nil, 0, 2, 2)},
		"those of labels":                  {trainImages: good[trainLabels]},
		"one label an image":               {trainLabels: images},
		"has 7 labels":                     {trainLabels: idx(make([]byte, 7), 7)},
		"[2 2], but the test images [1 4]": {testImages: idx(make([]byte, 32), 8, 1, 4)},
		"more than 262144 values":          {trainImages: idx(make([]byte, 8*(maxPixels+1)), 8, maxPixels+1)},
	} {
		f := maps.Clone(good)
		maps.Copy(f, change)
		if err := run(io.Discard, "sim", f.save(t), "perceptron", 1); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
