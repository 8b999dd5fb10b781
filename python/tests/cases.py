"""Programs that use real PyTorch on the mock runtime. test_torch.py runs each in a process.

PyTorch's own kernels cannot run there, so they keep to copies and matrix products.
"""

import ctypes
import os
import signal
import tempfile
from pathlib import Path

import torch
from forked import MIB, check, empty

import cualloc_torch


def counter(name):
    return cualloc_torch.memory_stats()[name]


def live():
    return counter("allocation.all.current")


def pending_copy():
    """Returns what a copy on a second stream reads from a tensor of ones that is freed and overwritten meanwhile."""
    second, source = torch.cuda.Stream(), torch.ones(1024).cuda()
    target = torch.empty_like(source)
    with torch.cuda.stream(second):
        target.copy_(source)
    source.record_stream(second)
    del source
    twos = torch.full((1024,), 2.0).cuda()
    second.synchronize()
    del twos
    return target.cpu()[0].item()


def capture():
    """The graph reads its input through a temporary, which is freed in the capture."""
    cualloc_torch.install()
    source, graph = torch.ones(8).cuda(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = source.clone().clone()
    torch.cuda.empty_cache()
    later = [torch.full((8,), 2.0).cuda() for _ in range(8)]
    graph.replay()
    check.assertEqual(result.cpu().tolist(), [1] * 8)
    check.assertEqual([tensor.cpu().tolist() for tensor in later], [[2] * 8] * 8)
    del graph, result, later
    torch.cuda.empty_cache()
    check.assertEqual(counter("active.all.current"), live())


def default_stream_of_another_device():
    cualloc_torch.install()
    source, target = torch.ones(1024).cuda(0), torch.zeros(1024).cuda(1)
    driver, size = ctypes.CDLL("libcuda.so.1"), ctypes.c_size_t(source.nbytes)
    with torch.cuda.device(1):  # PyTorch's own copy would order the two devices
        torch.cuda.synchronize()
        addresses = ctypes.c_void_p(target.data_ptr()), ctypes.c_void_p(source.data_ptr())
        check.assertEqual(driver.cuMemcpyDtoDAsync_v2(*addresses, size, None), 0)
    source.record_stream(torch.cuda.default_stream(1))
    del source
    twos = torch.full((1024,), 2.0).cuda(0)
    check.assertEqual(target.cpu()[0].item(), 1)
    del twos


def everyday():
    with check.assertRaisesRegex(RuntimeError, "install.. first"):
        cualloc_torch.memory_stats()
    with check.assertRaisesRegex(RuntimeError, "cannot load libcualloc.so.*go build"):
        cualloc_torch.install("no/such/library.so")
    cualloc_torch.install()
    cualloc_torch.install()

    check.assertEqual(pending_copy(), 1)
    check.assertEqual(torch.empty(0, device="cuda").numel(), 0)
    check.assertEqual(live(), 0)
    torch.cuda.empty_cache()
    check.assertEqual(counter("reserved_bytes.all.current"), 0)

    held = empty(100)
    for device in 0, "cuda", "cuda:0", held.device:
        check.assertEqual(cualloc_torch.memory_stats(device)["allocation.all.current"], 1)
    with check.assertRaisesRegex(ValueError, "cpu"):
        cualloc_torch.memory_stats("cpu")
    with check.assertRaisesRegex(torch.OutOfMemoryError, "(?s)^CUDA out of memory. cualloc: .*live"):
        empty(200)
    torch.cuda.set_per_process_memory_fraction(0.5)
    with check.assertRaisesRegex(torch.OutOfMemoryError, "per_process_memory_fraction"):
        empty(50)
    torch.cuda.set_per_process_memory_fraction(1.0)
    check.assertEqual(torch.cuda.memory_allocated(), 100 * MIB)

    if (child := os.fork()) == 0:  # as a DataLoader's worker does
        signal.alarm(30)
        del held
        os._exit(0)
    check.assertEqual(os.waitpid(child, 0)[1], 0)
    del held

    with tempfile.TemporaryDirectory() as folder:
        trace, snapshot = Path(folder, "a trace"), Path(folder, "snapshot")
        with cualloc_torch.record_trace(trace):
            empty(3)
            cualloc_torch.mark_step()
        check.assertRegex(trace.read_text(), rf"\na \d+ {3 * MIB} 0\nf \d+\ns marked\nstop\n$")
        cualloc_torch.write_snapshot(snapshot)
        check.assertIn(b"segments", snapshot.read_bytes())
        with check.assertRaisesRegex(RuntimeError, "no such file"):
            cualloc_torch.write_snapshot(Path(folder, "missing", "snapshot"))
    check.assertIn("cualloc_reserved_bytes", cualloc_torch.metrics())

    a, b = torch.randn(16, 32), torch.randn(32, 8)
    torch.testing.assert_close((a.cuda().clone() @ b.cuda()).cpu(), a @ b)
    runtime = ctypes.CDLL("libcudart.so.12")
    check.assertEqual((runtime.mockRuntimeMallocs(), runtime.mockRuntimeSkippedKernels()), (0, 0))


def without_record_stream():
    torch.Tensor.record_stream = lambda *_: None
    cualloc_torch.install()
    check.assertEqual(pending_copy(), 2)


def fragment():
    """Keeps a small tensor in a large freed block, and then needs 160 of the card's 256 MiB."""
    empty(150)
    small = empty(10)
    return small, empty(150)


def fragmentation_on_pytorch():
    with check.assertRaisesRegex(torch.OutOfMemoryError, "140.00 MiB is reserved by PyTorch but unallocated"):
        fragment()
    with check.assertRaisesRegex(RuntimeError, "already initialised CUDA"):
        cualloc_torch.install()


def fragmentation_on_cualloc():
    cualloc_torch.install()
    fragment()
    check.assertLess(counter("reserved_bytes.all.peak"), 200 * MIB)
    check.assertEqual(pending_copy(), 1)


def overflow():
    cualloc_torch.install()
    held, values = empty(200), torch.arange(25 * MIB, dtype=torch.int32)
    spilled = values.cuda()
    check.assertEqual(counter("overflow_bytes.current"), 100 * MIB)
    check.assertTrue(torch.equal(spilled.cpu(), values))
    del held


def dlpack():
    """A Go program and PyTorch share one allocator, and pass tensors back and forth."""
    go, python = ctypes.CDLL(os.environ["CUALLOC_BRIDGE"]), ctypes.pythonapi
    go.bridgeStart.restype = go.bridgeExport.restype = go.bridgeExportBuffer.restype = ctypes.c_void_p
    python.PyCapsule_New.restype, python.PyCapsule_GetPointer.restype = ctypes.py_object, ctypes.c_void_p
    go_stream = go.bridgeStart()
    cualloc_torch.install(os.environ["CUALLOC_BRIDGE"])
    torch.cuda.init()
    names, used = [b"dltensor", b"dltensor_versioned"], [b"used_dltensor", b"used_dltensor_versioned"]

    def from_go(export, form):
        return torch.from_dlpack(python.PyCapsule_New(ctypes.c_void_p(export(form)), names[form], None))

    def to_go(tensor, form):
        capsule = ctypes.py_object(tensor.__dlpack__(stream=go_stream, max_version=(1, 0) if form else None))
        managed = ctypes.c_void_p(python.PyCapsule_GetPointer(capsule, names[form]))
        python.PyCapsule_SetName(capsule, used[form])
        return managed

    def plus_one_in_go(managed, form, count):
        values = (ctypes.c_float * count)()
        go.bridgeImport(managed, form, values, count)
        return list(values)

    for form in 0, 1:
        x = from_go(go.bridgeExport, form)
        check.assertEqual((x.device, x.dtype, x.stride()), (torch.device("cuda:0"), torch.float32, (1, 3)))
        check.assertEqual(x.cpu().tolist(), [[10, 40], [20, 50], [30, 60]])
        x[2:, 1:].copy_(torch.tensor([[-5.0]]))
        managed = to_go(x[1:], form)
        del x
        check.assertEqual(live(), 1)
        check.assertEqual(plus_one_in_go(managed, form, 4), [21, 51, 31, -4])
        check.assertEqual(live(), 0)

        managed = to_go(torch.arange(3.0).cuda(), form)
        check.assertEqual(live(), 1)
        check.assertEqual(plus_one_in_go(managed, form, 3), [1, 2, 3])

        x = from_go(go.bridgeExportBuffer, form)
        check.assertEqual((x.dtype, x.cpu().tolist()), (torch.uint8, [[1, 2], [3, 4]]))
        if (child := os.fork()) == 0:
            signal.alarm(30)
            del x
            os._exit(0)
        check.assertEqual((os.waitpid(child, 0)[1], live()), (0, 1))
        del x
        check.assertEqual(live(), 0)
