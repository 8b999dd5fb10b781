"""Tensors that other processes and other devices use."""

import ctypes
import json
import os
import resource
import unittest

import torch
import torch.multiprocessing as mp
from forked import MIB, alike, case, change_to_pages, check, empty, filled, first, on_pages, run

import cualloc_torch


def serve(connection, install):
    """Keeps the tensors that it is sent, and runs the commands."""
    if install:
        cualloc_torch.install()
    held = []
    while (command := connection.recv()) != "end":
        if isinstance(command, torch.Tensor):
            held.append(command)
        elif command == "write":
            held[-1].copy_(torch.full(held[-1].shape, 9.0))
            torch.cuda.synchronize()
        elif command == "cross":
            held.append(held[-1].to("cuda:1"))
        elif command == "drop":
            held.clear()
        elif command == "drop in a child":
            child = os.fork()
            if not child:
                held.clear()
                os._exit(0)
            check.assertEqual(os.waitpid(child, 0)[1], 0)
        del command
        connection.send([(first(tensor), first(tensor[-1:])) for tensor in held])
    check.assertEqual(ctypes.CDLL("libcuda.so.1").mockTakeViolations(ctypes.create_string_buffer(1), 1), 0)


def start_receiver(install):
    """Installs cualloc here, and returns a function that gives another process a command."""
    # Forked before CUDA's first use, which saves importing PyTorch again.
    ours, theirs = mp.Pipe()
    receiver = mp.get_context("fork").Process(target=serve, args=(theirs, install), daemon=True)
    receiver.start()
    theirs.close()
    cualloc_torch.install()

    def ask(command):
        ours.send(command)
        if command != "end":
            return ours.recv()
        receiver.join()
        check.assertEqual(receiver.exitcode, 0)

    return ask


def send_and_free(pages, receiver_installs):
    ask = start_receiver(receiver_installs)
    if pages:
        change_to_pages()
    neighbour, large, small = filled(0), filled(1, 25 * MIB), torch.arange(8.0).cuda()
    view = small[4:]
    check.assertEqual(on_pages(small), pages)
    check.assertEqual(ask(large), [(1, 1)])
    check.assertEqual(ask(view), [(1, 1), (4, 7)])
    check.assertEqual(ask(small), [(1, 1), (4, 7), (0, 7)])
    check.assertEqual(ask("write"), [(1, 1), (9, 9), (9, 9)])
    check.assertEqual((first(small), first(view), first(neighbour)), (9, 9, 0))
    large.copy_(torch.full(large.shape, 2.0))
    del large, small, view

    torch.cuda.empty_cache()
    later = filled(3, 25 * MIB), filled(3)
    check.assertEqual(ask("read"), [(2, 2), (9, 9), (9, 9)])
    check.assertEqual(torch.cuda.memory_allocated(), 200 * MIB + 3 * 512)
    del later
    ask("drop")
    check.assertEqual(empty(480).numel(), 480 * MIB)  # which needs the memory of those that were sent
    check.assertEqual(torch.cuda.memory_allocated(), 512)
    ask("end")


def send_in_place(receiver_installs):
    ask = start_receiver(receiver_installs)
    change_to_pages()
    tensor, source = filled(1, 10 * MIB), filled(3, 10 * MIB)
    address, view, graph = tensor.data_ptr(), torch.from_dlpack(tensor), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        tensor.copy_(source)
    reserved = torch.cuda.memory_reserved()
    check.assertEqual(ask(tensor), [(1, 1)])
    check.assertEqual((tensor.data_ptr(), on_pages(tensor), torch.cuda.memory_reserved()), (address, True, reserved))

    two = ctypes.c_float(2)
    check.assertEqual(ctypes.CDLL("libcudart.so.12").cudaMemcpy(ctypes.c_void_p(address), ctypes.byref(two), 4, 1), 0)
    check.assertEqual(ask("read"), [(2, 1)])
    graph.replay()
    torch.cuda.synchronize()
    check.assertEqual(ask("read"), [(3, 3)])
    ask("write")
    check.assertEqual(first(view), 9)
    check.assertEqual(ask("cross"), [(9, 9), (9, 9)])
    ask("end")


def send_to_a_process_that_forks():
    ask = start_receiver(False)
    ask(filled(1))
    ask("drop in a child")
    torch.cuda.ipc_collect()
    later = filled(2)
    check.assertEqual((ask("read"), first(later)), ([(1, 1)], 2))
    ask("drop")
    torch.cuda.ipc_collect()
    check.assertEqual(torch.cuda.memory_allocated(), 512)
    ask("end")


def send_more_pages_than_open_files():
    ask = start_receiver(False)
    tensor = empty(400)  # there is no room for a copy either
    tensor[:1], tensor[-1:] = torch.tensor([1], dtype=torch.uint8), torch.tensor([2], dtype=torch.uint8)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")) + 100,) * 2)
    check.assertEqual(ask(tensor), [(1, 2)])
    ask("end")


def receive(_rank, *tensors):
    check.assertEqual([tensor.cpu().tolist() for tensor in tensors], [[0, 1, 2, 3]] * 2)


def copy_between_devices(pages):
    for device in pages:
        change_to_pages(device)
    source = filled(5, 3 * MIB, "cuda:0")
    there = source.to("cuda:1")
    back = there.to("cuda:0")
    check.assertEqual((first(there), first(back)), (5, 5))
    check.assertEqual((on_pages(source), on_pages(there)), (0 in pages, 1 in pages))


class Processes(unittest.TestCase):
    def test_both_sides_share_memory_until_both_are_done(self):
        for pages in False, True:
            with self.subTest(pages=pages):
                run(send_and_free, pages, pages, install=False)
        run(send_and_free, True, False, install=False, PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True")

    def test_a_tensor_on_pages_keeps_its_address(self):
        for installs, peers in (False, "1"), (True, "0"):
            with self.subTest(receiver_installs=installs, peers=peers):
                run(send_in_place, installs, install=False, MOCKCUDA_PEER_ACCESS=peers)

    def test_a_child_of_the_receiver_cannot_give_its_pages_back(self):
        run(send_to_a_process_that_forks, install=False, conf="expandable_segments:True")

    def test_pages_are_exported_one_at_a_time(self):
        run(send_more_pages_than_open_files, install=False, conf="expandable_segments:True,page_size:2MiB")

    @case
    def test_spawn():
        plain = torch.arange(4.0).cuda()
        change_to_pages()
        tensors = plain, torch.arange(4.0).repeat(8 * MIB).cuda()[:4]
        check.assertEqual([on_pages(tensor) for tensor in tensors], [False, True])
        mp.spawn(receive, tensors)

    @case(MOCKCUDA_EXPORT="0")
    def test_a_driver_that_cannot_export_pages():
        change_to_pages()
        tensor = filled(1)
        with check.assertRaisesRegex(RuntimeError, "cannot be sent.*expandable_segments:False"):
            tensor.untyped_storage()._share_cuda_()
        del tensor
        check.assertEqual(torch.cuda.memory_allocated(), 0)

    @case(conf="expandable_segments:True")
    def test_pages_that_cannot_be_opened():
        tensor = empty(4)
        for key, cause in ("Socket", "refused"), ("Secret", "no file"), ("Buffer", "live"), ("End", "no page"):
            device, handle, *rest = tensor.untyped_storage()._share_cuda_()
            words, brace, fields = handle.partition(b"{")
            pages = json.loads(brace + fields)
            pages[key] += "x" if isinstance(pages[key], str) else 2 * MIB
            with check.assertRaisesRegex(RuntimeError, f"{cause}.*expandable_segments:False"):
                torch.UntypedStorage._new_shared_cuda(device, words + json.dumps(pages).encode(), *rest)
        del tensor
        torch.cuda.ipc_collect()
        check.assertEqual(torch.cuda.memory_allocated(), 0)

    @case
    def test_a_pool_that_misses_frees_what_was_sent():
        """PyTorch does so under its own allocator's lock."""
        pool, sent = torch.cuda.MemPool(), filled(1)
        handle = sent.untyped_storage()._share_cuda_()
        del sent
        check.assertEqual(torch.cuda.memory_allocated(), 512)
        torch.UntypedStorage._release_ipc_counter_cuda(*handle[4:6])
        with torch.cuda.use_mem_pool(pool):
            kept = empty(1)
        check.assertEqual(torch.cuda.memory_allocated(), kept.numel())

    @case(conf="host_overflow:1GiB")
    def test_overflow_cannot_be_sent():
        tensors = empty(500), empty(100)
        with check.assertRaisesRegex(RuntimeError, "host_overflow:off"):
            tensors[1].untyped_storage()._share_cuda_()


class Devices(unittest.TestCase):
    def test_copies_with_and_without_peer_access(self):
        for peers in "0", "1":
            for pages in [], [0], [0, 1]:
                with self.subTest(peers=peers, pages=pages):
                    run(copy_between_devices, pages, MOCKCUDA_PEER_ACCESS=peers)

    @alike
    def test_record_stream_of_another_device():
        filled(1).to("cuda:1").to("cuda:0")  # enables peer access
        target = filled(0, 1024, "cuda:1")
        torch.cuda.synchronize(1)
        torch.cuda.set_stream(torch.cuda.Stream(0))
        source = filled(1, 3 * MIB, "cuda:0")
        with torch.cuda.device(1):  # the copy stands for a kernel that reads its peer
            pointers = ctypes.c_void_p(target.data_ptr()), ctypes.c_void_p(source.data_ptr())
            copy = ctypes.CDLL("libcudart.so.12").cudaMemcpyAsync
            check.assertEqual(copy(*pointers, ctypes.c_size_t(4096), 3, None), 0)
        source.record_stream(torch.cuda.default_stream(1))
        del source
        torch.cuda.synchronize(0)
        twos = filled(2, 3 * MIB, "cuda:0")
        check.assertEqual((first(target), first(twos)), (1, 2))
