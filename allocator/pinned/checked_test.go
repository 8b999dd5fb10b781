package pinned_test

import (
	"errors"
	"testing"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/allocator/alloctest"
	"github.com/cualloc/cualloc/allocator/pinned"
)

func TestCopiesWithBuffersAreChecked(t *testing.T) {
	r, dev := simRig(t, "")
	a := alloctest.New(t, dev)
	stream, err := a.NewStream()
	must(t, err)
	buf, err := a.Alloc(kib, allocator.Stream{})
	must(t, err)
	short, err := buf.Slice(1, kib-1)
	must(t, err)
	out, back := r.alloc(kib, 7), r.alloc(kib/2, 0)

	wantErr(t, out.CopyToBuffer(short, stream), pinned.ErrSize)
	wantErr(t, out.CopyFromBuffer(short, stream), pinned.ErrSize)
	wantErr(t, out.CopyToBuffer(allocator.Buffer{}, stream), pinned.ErrSize)
	must(t, pinned.Buffer{}.CopyToBuffer(buf, stream))

	must(t, errors.Join(out.CopyToBuffer(buf, stream), back.CopyFromBuffer(short, stream), out.Free()))
	wantErr(t, out.CopyToBuffer(buf, stream), pinned.ErrNotLive)
	must(t, buf.Free())
	equal(t, "bytes held for the copies", a.Stats().PendingBytes(), kib)
	wantErr(t, back.CopyToBuffer(buf, stream), pinned.ErrNotLive)
	wantErr(t, back.CopyFromBuffer(short, stream), pinned.ErrNotLive)

	must(t, dev.SynchronizeStream(stream.Handle()))
	equal(t, "the bytes came back", filledWith(back.Bytes(), 7), true)

	buf, err = a.Alloc(kib, stream)
	must(t, errors.Join(err, stream.Retire()))
	wantErr(t, back.CopyToBuffer(buf, stream), allocator.ErrStream)
	must(t, errors.Join(buf.Free(), back.Free()))
}

func TestCopiesTakeTheirPlaceOnTheBuffersStream(t *testing.T) {
	for _, conf := range []string{"expandable_segments:False", "expandable_segments:True"} {
		t.Run(conf, func(t *testing.T) {
			r, dev := simRig(t, "")
			a := alloctest.New(t, dev, allocator.WithConf(conf))
			compute, err1 := a.NewStream()
			side, err2 := a.NewStream()
			buf, err3 := a.Alloc(kib, compute)
			must(t, errors.Join(err1, err2, err3))
			own, host := compute.Handle(), r.alloc(kib, 2)

			before, after := r.target, r.target.Add(kib)
			must(t, errors.Join(dev.Fill(buf.Ptr(), 1, kib, own), dev.Copy(before, buf.Ptr(), kib, own)))
			must(t, errors.Join(host.CopyToBuffer(buf, side), dev.Copy(after, buf.Ptr(), kib, own)))
			got := make([]byte, 2*kib)
			must(t, dev.CopyToHost(got, r.target, own))
			equal(t, "earlier work read the old bytes", filledWith(got[:kib], 1), true)
			equal(t, "later work read the upload", filledWith(got[kib:], 2), true)

			must(t, errors.Join(dev.Fill(buf.Ptr(), 3, kib, own), host.CopyFromBuffer(buf, side), dev.Fill(buf.Ptr(), 4, kib, own)))
			must(t, errors.Join(dev.SynchronizeStream(own), dev.SynchronizeStream(side.Handle())))
			equal(t, "the download has the bytes of its moment", filledWith(host.Bytes(), 3), true)

			graph, err := r.graphs().Capture(side.Handle(), func() error { return host.CopyToBuffer(buf, side) })
			must(t, err)
			must(t, errors.Join(r.graphs().Launch(graph, side.Handle()), dev.CopyToHost(got[:kib], buf.Ptr(), side.Handle())))
			equal(t, "a captured copy arrived", filledWith(got[:kib], 3), true)
			must(t, errors.Join(r.graphs().Destroy(graph), host.Free(), buf.Free()))
		})
	}
}
