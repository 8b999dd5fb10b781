package allocator_test

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext/sim"
)

func (r rig) export(buf allocator.Buffer) []byte {
	data, err := buf.Export()
	must(r.t, err)
	return data
}

// shareable returns a buffer on the legacy stream from a pool of Segments.
func (r rig) shareable(pool *allocator.Pool, size int64) allocator.Buffer {
	buf, err := pool.Alloc(size, legacy)
	must(r.t, err)
	return buf
}

func (r rig) open(data []byte) *allocator.Imported {
	m, err := r.Import(data)
	must(r.t, err)
	return m
}

func wantErrSaying(t tester, err, want error, text string) {
	t.Helper()
	if wantErr(t, err, want); !strings.Contains(err.Error(), text) {
		t.Fatalf("the error %q does not say %q", err, text)
	}
}

func TestImportSeesExactlyTheBuffer(t *testing.T) {
	for _, conf := range []string{"", thrifty, "debug:True", "no_caching:True"} {
		r := newRig(t, gib, conf)
		pool := r.pool(allocator.Segments)
		bufs := []allocator.Buffer{r.shareable(pool, 4*probe), r.shareable(pool, 4*probe)}
		slice, err := bufs[1].Slice(2*probe, probe)
		must(t, err)
		var opened []*allocator.Imported
		for i, buf := range append(bufs, slice) {
			m := r.open(r.export(buf))
			equal(t, "length", m.Len(), buf.Len())
			must(t, r.dev.Fill(m.Ptr(), byte(i+1), m.Len(), 0))
			opened = append(opened, m)
		}
		must(t, errors.Join(opened[0].Close(), opened[0].Close(), opened[1].Close()))
		must(t, wantBytes(r.dev, "the one still open", opened[2].Ptr(), 3, 0))
		must(t, wantBytes(r.dev, "the first", bufs[0].Ptr(), 1, 0))
		for i, value := range []byte{2, 2, 3, 2} {
			must(t, wantBytes(r.dev, "the second", bufs[1].Ptr().Add(int64(i)*probe), value, 0))
		}
		must(t, opened[2].Close())
		r.free(bufs...)
		r.closeClean()
	}
}

func TestExportNamesThePoolToUse(t *testing.T) {
	r := newRig(t, 64*mib, paged+",host_overflow:1GiB")
	g, err := r.NewGrowable(gib, legacy)
	must(t, err)
	must(t, g.Resize(512))
	for why, buf := range map[string]allocator.Buffer{"pages": r.alloc(512, legacy), "growable": g.Buffer(), "host": r.alloc(100*mib, legacy)} {
		_, err := buf.Export()
		wantErrSaying(t, err, errors.ErrUnsupported, why)
		wantErrSaying(t, err, errors.ErrUnsupported, "allocator.Segments")
	}
	buf, err := r.pool(allocator.Segments).Alloc(512, legacy)
	must(t, err)
	must(t, r.open(r.export(buf)).Close())
}

func TestImportRefusesBadBytes(t *testing.T) {
	r := newRig(t, gib, "")
	data := r.export(r.shareable(r.pool(allocator.Segments), 512))
	for i := range data {
		damaged := slices.Clone(data)
		damaged[i] ^= 0x10
		for _, bad := range [][]byte{damaged, data[:i]} {
			_, err := r.Import(bad)
			wantErr(t, err, allocator.ErrImport)
		}
	}
	for text, bad := range map[string][]byte{
		"not from Buffer.Export": make([]byte, 64),
		"of version 1":           bytes.Replace(data, []byte("\x00\x02"), []byte("\x00\x01"), 1),
		"Buffer.Export gave":     append(slices.Clone(data), '\n'),
		"damaged":                append(slices.Clone(data[:len(data)-1]), ^data[len(data)-1]),
	} {
		_, err := r.Import(bad)
		wantErrSaying(t, err, allocator.ErrImport, text)
	}
	_, err := newRig(t, gib, "").Import(data)
	wantErrSaying(t, err, allocator.ErrImport, r.dev.Info().UUID)
	equal(t, "calls that reached the driver", r.dev.Count(sim.CallOpenMemory), 0)
}

func TestSharingAtTheEdges(t *testing.T) {
	r := newRig(t, gib, "")
	empty := r.open(r.export(allocator.Buffer{}))
	equal(t, "the empty buffer", [2]int64{int64(empty.Ptr()), empty.Len()}, [2]int64{})
	must(t, empty.Close())

	shared := r.pool(allocator.Segments)
	gone := r.shareable(shared, 512)
	stale := r.export(gone)
	r.free(gone)
	_, err := gone.Export()
	wantErr(t, err, allocator.ErrNotLive)
	buf := r.shareable(shared, 512)
	equal(t, "the next owner's address", buf.Ptr(), gone.Ptr())
	data := r.export(buf)
	_, err = r.Import(stale)
	wantErrSaying(t, err, allocator.ErrImport, "has freed it")

	importer := newRigOn(t, r.dev, r.dev)
	m, pool := importer.open(data), importer.pool(allocator.Segments)
	own := importer.shareable(importer.pool(allocator.Segments), 512)
	must(t, pool.Capturing(func() error {
		_, exporting := own.Export()
		_, importing := importer.Import(data)
		for _, err := range []error{exporting, importing, m.Close()} {
			wantErr(t, err, allocator.ErrCapture)
		}
		return nil
	}, importer.stream()))
	must(t, errors.Join(own.Free(), pool.Close(), importer.Close()))
	_, err = importer.Import(data)
	wantErr(t, err, allocator.ErrClosed)
	r.dev.FailNext(sim.CallCloseMemory, errInjected)
	wantErr(t, m.Close(), errInjected)
	r.free(buf)
	equal(t, "leased after a failed Close", r.Stats().LeasedBytes, 512)
	must(t, m.Close())
	r.closeClean()
}

// eachSharingMode runs a test under each way to get memory and to free it.
func eachSharingMode(t *testing.T, capacity int64, test func(*testing.T, rig, *allocator.Pool)) {
	for _, conf := range []string{"", paged, thrifty, "debug:True", "no_caching:True"} {
		t.Run(conf, func(t *testing.T) {
			r := newRig(t, capacity, conf)
			test(t, r, r.pool(allocator.Segments))
		})
	}
}

func TestOnlyAPoolOfSegmentsExports(t *testing.T) {
	eachSharingMode(t, gib, func(t *testing.T, r rig, _ *allocator.Pool) {
		for _, buf := range []allocator.Buffer{r.alloc(512, legacy), r.shareable(r.pool(allocator.Pages), 512)} {
			_, err := buf.Export()
			wantErrSaying(t, err, errors.ErrUnsupported, "allocator.Segments")
			r.free(buf)
		}
	})
}

func TestImporterSeesTheWritesBeforeExport(t *testing.T) {
	eachSharingMode(t, gib, func(t *testing.T, r rig, pool *allocator.Pool) {
		own, other := r.stream(), r.stream()
		buf, err := pool.Alloc(2*probe, own)
		must(t, errors.Join(err, buf.RecordStream(other)))
		must(t, errors.Join(r.dev.Fill(buf.Ptr(), 1, probe, own.Handle()), r.dev.Fill(buf.Ptr().Add(probe), 2, probe, other.Handle())))
		m := r.open(r.export(buf))
		must(t, errors.Join(wantBytes(r.dev, "own", m.Ptr(), 1, 0), wantBytes(r.dev, "recorded", m.Ptr().Add(probe), 2, 0), m.Close(), buf.Free()))
	})
}

func TestAFreedBufferWaitsForEveryImporter(t *testing.T) {
	eachSharingMode(t, gib, func(t *testing.T, r rig, pool *allocator.Pool) {
		buf := r.shareable(pool, 2*probe)
		must(t, r.dev.Fill(buf.Ptr(), 1, buf.Len(), 0))
		slice, err := buf.Slice(probe, probe)
		must(t, err)
		data, size := r.export(buf), r.Stats().AllocatedBytes.All.Current
		first, second := r.open(data), r.open(r.export(slice))
		r.free(buf)
		_, err = r.Import(data)
		wantErr(t, err, allocator.ErrImport)
		must(t, first.Close())

		next := r.shareable(pool, 2*probe)
		must(t, r.dev.Fill(next.Ptr(), 2, next.Len(), 0))
		r.free(next)
		must(t, errors.Join(r.EmptyCache(), pool.Close(), r.Check()))
		equal(t, "leased and pending", [2]int64{r.Stats().LeasedBytes, r.Stats().PendingBytes()}, [2]int64{size, size})
		if err := r.Close(); err == nil || !strings.Contains(err.Error(), "other processes still have") {
			t.Fatalf("Close under an importer: %v", err)
		}
		must(t, errors.Join(wantBytes(r.dev, "the freed buffer", second.Ptr(), 1, 0), second.Close()))
		equal(t, "leased at the end", r.Stats().LeasedBytes, 0)
		r.closeClean()
	})
}

func TestAClosedImportHoldsNothingBack(t *testing.T) {
	r := newRig(t, gib, "")
	pool := r.pool(allocator.Segments)
	var open []*allocator.Imported
	for range 200 {
		buf := r.shareable(pool, 512)
		open = append(open, r.open(r.export(buf)))
		r.free(buf)
	}
	for i := 1; i < len(open); i += 2 { // more gaps than a routine poll looks at
		must(t, open[i].Close())
	}
	must(t, r.EmptyCache())
	equal(t, "leased", r.Stats().LeasedBytes, 100*512)
	for _, m := range open {
		must(t, m.Close())
	}
	must(t, pool.Close())
	equal(t, "reserved", r.Reserved(), 0)
}

func TestLeasedBytesAreNotRoom(t *testing.T) {
	eachSharingMode(t, 64*mib, func(t *testing.T, r rig, pool *allocator.Pool) {
		buf := r.shareable(pool, 40*mib)
		m := r.open(r.export(buf))
		r.free(buf)
		n := r.Available(legacy)
		equal(t, "available is the rest", n > 0 && n <= 24*mib, true)
		r.free(r.alloc(n, legacy))

		e := r.oom(40*mib, legacy)
		equal(t, "leased", e.Leased >= 40*mib && e.Leased == e.Pending, true)
		wantErrSaying(t, e, e, "still open in other processes")
		wantErrSaying(t, e, e, "close the buffers that they imported")

		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		closed := make(chan error)
		go func() {
			for r.Stats().Waiting == 0 && ctx.Err() == nil {
				time.Sleep(time.Millisecond)
			}
			closed <- m.Close()
		}()
		bufs, err := r.AllocWait(ctx, legacy, 40*mib)
		cancel()
		must(t, errors.Join(err, <-closed))
		r.free(bufs...)
	})
}
