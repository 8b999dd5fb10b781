"""Tensors that other processes and other devices use."""

import ctypes
import unittest
from multiprocessing.pool import ThreadPool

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
        elif command == "drop":
            held.clear()
        del command
        connection.send([first(tensor) for tensor in held])


def send_and_free(pages, receiver_installs):
    # Forked before CUDA's first use, which saves importing PyTorch again.
    ours, theirs = mp.Pipe()
    receiver = mp.get_context("fork").Process(target=serve, args=(theirs, receiver_installs), daemon=True)
    receiver.start()
    theirs.close()

    def ask(command):
        ours.send(command)
        return ours.recv()

    cualloc_torch.install()
    if pages:
        change_to_pages()
    neighbour, large, small = filled(0), filled(1, 25 * MIB), torch.arange(8.0).cuda()
    view = small[4:]
    check.assertEqual(on_pages(small), pages)
    check.assertEqual(ask(large), [1])
    check.assertEqual(ask(view), [1, 4])
    check.assertEqual(ask(small), [1, 4, 0])
    check.assertEqual(ask("write"), [1, 9, 9])
    check.assertEqual((first(small), first(view), first(neighbour)), (9, 9, 0))
    large.copy_(torch.full(large.shape, 2.0))
    del large, small, view

    later = filled(3, 25 * MIB), filled(3)
    check.assertEqual(ask("read"), [2, 9, 9])
    check.assertEqual(torch.cuda.memory_allocated(), 200 * MIB + 3 * 512)
    del later
    ask("drop")
    check.assertEqual(empty(480).numel(), 480 * MIB)  # which needs the memory of those that were sent
    check.assertEqual(torch.cuda.memory_allocated(), 512)
    ours.send("end")
    receiver.join()
    check.assertEqual(receiver.exitcode, 0)


def receive(_rank, tensor):
    check.assertEqual(tensor.cpu().tolist(), [0, 1, 2, 3])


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

    @case
    def test_a_queue_moves_a_tensor_before_put_returns():
        """Its own thread would do so while the caller writes."""
        change_to_pages()
        layer, unsent = torch.nn.Linear(8, 8).cuda(), filled(1)
        queue = mp.get_context("fork").Queue()
        queue._start_thread = lambda: None
        queue.put({"pipe": mp.Pipe(), "event": torch.cuda.Event(), "host": torch.ones(2), "calls": [layer.forward]})
        check.assertEqual([on_pages(tensor) for tensor in (layer.weight, layer.bias, unsent)], [False, False, True])

    @case
    def test_a_pool_of_processes_moves_a_tensor_and_one_of_threads_does_not():
        with mp.get_context("fork").Pool(1) as processes, ThreadPool(1) as threads:
            change_to_pages()
            sent, kept = filled(1), filled(2)
            result = processes.apply_async(first, (sent,))
            check.assertFalse(on_pages(sent))
            check.assertEqual((result.get(60), threads.apply(first, (kept,)), on_pages(kept)), (1, 2, True))

    @case
    def test_spawn():
        mp.spawn(receive, (torch.arange(4.0).cuda(),))

    @case
    def test_a_tensor_with_no_room_to_move_stays():
        change_to_pages()
        tensor = empty(300)
        with check.assertRaisesRegex(torch.OutOfMemoryError, "expandable_segments:False"):
            tensor.untyped_storage()._share_cuda_()
        check.assertTrue(on_pages(tensor))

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

    @case
    def test_a_tensor_whose_address_is_known_does_not_move():
        change_to_pages()
        graph, static = torch.cuda.CUDAGraph(), filled(1)
        with torch.cuda.graph(graph):
            out = static.clone()
        exported = [filled(1) for _ in range(3)]
        aliases = torch.from_dlpack(exported[0]), torch.to_dlpack(exported[1]), exported[2][1:].__cuda_array_interface__
        for tensor in static, *exported:
            with check.assertRaisesRegex(RuntimeError, "cannot move.*expandable_segments:False"):
                tensor.untyped_storage()._share_cuda_()
            tensor.clone().untyped_storage()._share_cuda_()
        del graph, out, aliases
        static.untyped_storage()._share_cuda_()
        check.assertEqual(first(static), 1)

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
