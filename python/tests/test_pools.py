"""CUDA graphs and MemPool, whose memory stays with PyTorch's own allocator."""

import contextlib
import json
import os
import tempfile
import threading
import unittest
from pathlib import Path

import torch
from forked import MIB, alike, case, change_to_pages, check, empty, filled, first, run, used_mib


def side_stream_and_shared_pool(pages):
    if pages:
        change_to_pages()
    source, side = filled(1), torch.cuda.Stream()
    head, tail = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(head):
        main = torch.cuda.current_stream()
        side.wait_stream(main)
        with torch.cuda.stream(side):
            temporary = source.clone()
        main.wait_stream(side)
        temporary.record_stream(main)
        middle = temporary.clone()
        del temporary
    with torch.cuda.graph(tail, pool=head.pool()):
        out = middle.clone()
    others = [filled(7) for _ in range(8)]
    source.copy_(filled(3))
    head.replay()
    tail.replay()
    check.assertEqual([first(tensor) for tensor in (out, *others)], [3] + [7] * 8)


class Graphs(unittest.TestCase):
    def test_a_side_stream_and_a_shared_pool(self):
        run(side_stream_and_shared_pool, False)
        run(side_stream_and_shared_pool, True)

    @alike
    def test_a_recorded_tensor_that_is_freed_in_a_capture():
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        a, b, old = filled(1), filled(0), empty(100)
        with torch.cuda.graph(graph, stream=stream):
            b.copy_(a)
            old.record_stream(stream)
            del old
        graph.replay()
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        check.assertEqual(first(b), 1)
        check.assertLess(used_mib(), 100)

    @alike
    def test_another_thread_allocates_and_frees_in_a_capture():
        graph, source, tensors = torch.cuda.CUDAGraph(), filled(2), [empty(50)]
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            other = threading.Thread(target=lambda: tensors.__setitem__(0, empty(30)))
            other.start()
            other.join()
            out = source.clone()
        graph.replay()
        check.assertEqual(first(out), 2)
        return tensors[0].numel(), torch.cuda.memory_allocated()

    @alike
    def test_a_graph_on_the_second_device():
        source, graph = filled(1, device="cuda:1"), torch.cuda.CUDAGraph()
        with torch.cuda.device(1), torch.cuda.graph(graph, stream=torch.cuda.Stream()):
            out = source.clone()
        source.copy_(filled(4, device="cuda:1"))
        graph.replay()
        check.assertEqual(first(out), 4)
        del graph, out
        torch.cuda.empty_cache()
        return torch.cuda.memory_reserved(1), torch.cuda.current_device()

    @case
    def test_frees_go_on_after_a_capture_that_failed():
        graph, source = torch.cuda.CUDAGraph(), filled(2)
        with check.assertRaises(RuntimeError), torch.cuda.stream(torch.cuda.Stream()), torch.cuda.graph(graph):
            source.cpu()
        with contextlib.suppress(RuntimeError):
            torch.cuda.synchronize()
        before = torch.cuda.memory_allocated()
        for _ in range(4):
            empty(300)
        check.assertEqual(torch.cuda.memory_allocated(), before)

    @alike
    def test_peaks_and_totals_cover_both_allocators():
        graph, seen = torch.cuda.CUDAGraph(), []

        def look():
            stats = torch.cuda.memory_stats()
            seen.append({key: value for key, value in stats.items() if key.startswith(("allocated_b", "reserved_b"))})

        source = filled(1)
        empty(100)
        with torch.cuda.graph(graph):
            empty(60)
            out = source.clone()
        look()
        check.assertLess(torch.cuda.max_memory_allocated(), 101 * MIB)
        kept = empty(120)
        look()
        torch.cuda.reset_peak_memory_stats()
        del kept, graph, out
        torch.cuda.empty_cache()
        look()
        return seen

    @case
    def test_each_cache_is_emptied_before_the_other_fails():
        graph, source = torch.cuda.CUDAGraph(), filled(1)
        empty(400)
        with torch.cuda.stream(torch.cuda.Stream()):
            graph.capture_begin()  # unlike torch.cuda.graph, it empties nothing itself
            tensors = empty(400), source.clone()
            graph.capture_end()
        with check.assertRaisesRegex(torch.OutOfMemoryError, "Pools: +402 MiB .*CUDA graphs"):
            empty(400)
        del graph, tensors
        empty(400)
        pool = torch.cuda.MemPool()
        with torch.cuda.use_mem_pool(pool):
            empty(400)
        check.assertEqual(torch.cuda.memory_stats()["num_ooms"], 1)

    @alike
    def test_make_graphed_callables():
        class Copy(torch.autograd.Function):
            forward = staticmethod(lambda _, x: x.clone())
            backward = staticmethod(lambda _, gradient: gradient.clone())

        graphed = torch.cuda.make_graphed_callables(Copy.apply, (filled(0).requires_grad_(),))
        for step in range(3):
            x = filled(step).requires_grad_()
            y = graphed(x)
            y.backward(filled(step + 10))
            check.assertEqual((first(y), first(x.grad)), (step, step + 10))
        return torch.cuda.memory_allocated()

    @case
    def test_reduce_overhead():
        """What torch.compile(mode="reduce-overhead") uses, without Triton."""
        from torch._inductor.cudagraph_trees import cudagraphify_impl, get_container

        # The mock skips this kernel.
        torch._foreach_copy_ = lambda to, of: [t.copy_(o) for t, o in zip(to, of, strict=True)]

        def graphed(function):
            options = {"device_index": 0, "is_inference": True, "is_backward": False, "stack_traces": [None]}
            return cudagraphify_impl(lambda args: [function(args.pop())], [filled(1)], (), **options)

        head, left, right = graphed(torch.clone), graphed(lambda x: x.clone().clone()), graphed(torch.clone)
        for i in range(8):
            torch.compiler.cudagraph_mark_step_begin()
            y = head([filled(i)])[0]
            z = (left if i < 4 else right)([y])[0]  # a new branch restores a checkpoint of the pool
            check.assertEqual(first(z), i)
            del y, z
        check.assertTrue(get_container(0).tree_manager.debug_checkpointing_counter)


class MemPools(unittest.TestCase):
    @alike
    def test_a_pool_is_for_one_thread_and_ends_with_its_memory():
        pool, elsewhere = torch.cuda.MemPool(), []
        with torch.cuda.use_mem_pool(pool):
            inside = empty(30)
            other = threading.Thread(target=lambda: elsewhere.append(empty(50)))
            other.start()
            other.join()
        sizes = [segment["total_size"] for segment in pool.snapshot()]
        del inside, pool
        return sizes, used_mib()

    @alike
    def test_record_stream_in_a_pool():
        pool, second, target = torch.cuda.MemPool(), torch.cuda.Stream(), filled(0)
        with torch.cuda.use_mem_pool(pool):
            source = filled(1)
        with torch.cuda.stream(second):
            target.copy_(source)
        source.record_stream(second)
        del source
        with torch.cuda.use_mem_pool(pool):
            twos = filled(2)
        second.synchronize()
        check.assertEqual((first(target), first(twos)), (1, 2))

    @alike
    def test_the_profiler_has_the_totals_of_both_allocators():
        kept, pool = [empty(50)], torch.cuda.MemPool()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
            with torch.cuda.use_mem_pool(pool):
                kept.append(empty(12))
                with check.assertRaises(torch.OutOfMemoryError):
                    empty(600)
            kept.clear()
        with tempfile.NamedTemporaryFile(suffix=".json") as file:
            profile.export_chrome_trace(file.name)
            events = json.loads(Path(file.name).read_text())["traceEvents"]
        totals = [(e["name"], e["args"]["Total Allocated"]) for e in events if "Total Allocated" in e.get("args", {})]
        check.assertEqual(totals[0], ("[memory]", 62 * MIB))
        return totals

    @alike
    def test_use_on_oom():
        pool = torch.cuda.MemPool(use_on_oom=True)
        with torch.cuda.use_mem_pool(pool):
            address = empty(400).data_ptr()
        check.assertEqual(empty(300).data_ptr(), address)
        return torch.cuda.memory_stats()["num_ooms"]

    @alike
    def test_a_fraction_from_the_environment_can_be_lifted():
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "per_process_memory_fraction:0.5"
        torch.cuda.set_per_process_memory_fraction(1.0)
        pool = torch.cuda.MemPool()
        with torch.cuda.use_mem_pool(pool):
            return empty(300).numel()

    @alike
    def test_one_limit_covers_both_allocators():
        torch.cuda.set_per_process_memory_fraction(0.5)
        pool, plain = torch.cuda.MemPool(), empty(150)
        with torch.cuda.use_mem_pool(pool):
            with check.assertRaises(torch.OutOfMemoryError):
                empty(150)
            del plain
        torch.cuda.empty_cache()
        with torch.cuda.use_mem_pool(pool):
            pooled = empty(150)
        with check.assertRaises(torch.OutOfMemoryError):
            empty(150)
        del pooled, pool
        return empty(250).numel(), torch.cuda.memory_stats()["num_ooms"]
