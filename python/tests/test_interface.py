"""PyTorch's memory calls: counters, the profiler, history and settings."""

import ctypes
import os
import re
import unittest
import warnings
from pathlib import Path

import torch
from forked import MIB, alike, case, change_to_pages, check, empty, filled, first, on_pages, run, used_mib

import cualloc_torch

memory = torch.cuda.memory
MANUAL = Path(__file__).parents[2] / "docs" / "pytorch.md"


def every_public_name():
    """Returns, for each name, what it gave or that it raised."""
    warnings.simplefilter("ignore", FutureWarning)
    kept, pinned = [empty(3), filled(1)], torch.empty(8, pin_memory=True)
    empty(30)
    pool = memory.MemPool()

    def raw():
        before, address = memory.memory_allocated(), memory.caching_allocator_alloc(5000)
        during = memory.memory_allocated()
        memory.caching_allocator_delete(address)
        return during - before, memory.memory_allocated() - before

    def uncached():
        memory.caching_allocator_enable(False)
        before, tensor = used_mib(), empty(64)
        during = used_mib()
        del tensor
        memory.caching_allocator_enable(True)
        return during - before, used_mib() - before

    def fraction():
        memory.set_per_process_memory_fraction(0.3)
        with check.assertRaises(torch.OutOfMemoryError):
            empty(200)
        limited = memory.get_per_process_memory_fraction()
        memory.set_per_process_memory_fraction(1.0)
        lifted = memory.get_per_process_memory_fraction(), empty(200).numel()
        memory.empty_cache()  # the default would keep smaller tensors out of that segment
        return round(limited, 6), lifted

    def pooled():
        with memory.use_mem_pool(pool):
            kept.append(empty(12))
        return pool.use_count(), [segment["total_size"] for segment in pool.snapshot()], memory.memory_allocated()

    def plugged():
        return memory.CUDAPluggableAllocator("libc.so.6", "malloc", "free")

    def counters(call, read=memory.memory_stats):
        def changed():
            empty(40)
            call()
            return dict(read())

        return changed

    special = {
        "caching_allocator_alloc": raw,
        "caching_allocator_delete": raw,
        "caching_allocator_enable": uncached,
        "set_per_process_memory_fraction": fraction,
        "MemPool": pooled,
        "use_mem_pool": pooled,
        "CUDAPluggableAllocator": lambda: bool(plugged().allocator()),
        "memory_snapshot": lambda: sorted(map(layout, memory.memory_snapshot())),
        "host_memory_stats": lambda: memory.host_memory_stats()["allocated_bytes.current"] >= pinned.nbytes,
        "host_memory_stats_as_nested_dict": lambda: sorted(memory.host_memory_stats_as_nested_dict()),
        "list_gpu_processes": lambda: bool(memory.list_gpu_processes()),
    }
    results = {}
    for module in memory, torch.accelerator.memory:
        # The last changes the retries, which the two allocators count in their own ways.
        for name in sorted(module.__all__, key=lambda name: name.startswith("set_")):
            call = getattr(module, name)
            if name in ("change_current_allocator", "get_allocator_backend"):  # they have tests of their own
                continue
            if name.startswith(("reset", "empty")):
                call = counters(call)
            results[f"{module.__name__}.{name}"] = special.get(name, call)()
        memory.reset_accumulated_memory_stats()
    return results


def without_split_blocks(value):
    """The default policy merges small blocks later than PyTorch, so it splits fewer."""
    if isinstance(value, dict):
        return {key: item for key, item in value.items() if not key.startswith("inactive_split")}
    return re.sub(r"(?m)^. Non-releasable.*\n.*\n.*", "", value) if isinstance(value, str) else value


def layout(segment):
    blocks = [(block["size"], block["state"]) for block in segment["blocks"]]
    return segment["total_size"], segment["allocated_size"], segment["active_size"], segment["segment_type"], blocks


def where(frames):
    return next((frame["name"] for frame in frames if frame["filename"] == __file__), None)


def caller(event):
    """As the manual says, the release of a segment has none on cualloc."""
    return event["action"] == "segment_free" or (event["user_metadata"], where(event.get("frames", [])))


def maker(mib):
    return empty(mib)


class Interface(unittest.TestCase):
    def test_every_public_name_gives_what_pytorch_gives(self):
        theirs = run(every_public_name, install=False)
        for conf, compared in ("expandable_segments:False", lambda value: value), ("", without_split_blocks):
            ours = run(every_public_name, conf=conf)
            self.assertEqual(ours.keys(), theirs.keys())
            for name in theirs:
                with self.subTest(name, conf=conf):
                    check.assertEqual(compared(ours[name]), compared(theirs[name]))

    @case
    def test_what_raises_is_in_the_manual():
        listed = MANUAL.read_text().partition("## What raises")[2].partition("\n#")[0]
        with check.assertRaisesRegex(RuntimeError, "without cualloc"):
            memory.change_current_allocator(memory.CUDAPluggableAllocator("libc.so.6", "malloc", "free"))
        check.assertIn("change_current_allocator", listed)
        change_to_pages()
        with check.assertRaisesRegex(RuntimeError, "expandable_segments cannot change"):
            torch._C._accelerator_setAllocatorSettings("expandable_segments:False")
        check.assertIn("expandable_segments", listed)
        check.assertEqual(memory.get_allocator_backend(), "cualloc")

    @alike
    def test_counters_of_each_device():
        before = memory.memory_allocated(), torch.accelerator.memory_allocated()
        kept = empty(10)
        empty(100)
        check.assertEqual(memory.memory_allocated(), kept.numel())
        check.assertEqual(torch.accelerator.max_memory_allocated(), 110 * MIB)
        unused = dict(memory.memory_stats(1))
        memory.reset_peak_memory_stats(1)
        empty(7, "cuda:1")
        with check.assertRaisesRegex(RuntimeError, "Invalid device"):
            memory.memory_stats(2)
        return before, unused, dict(memory.memory_stats(0)), dict(memory.memory_stats(1))

    @alike
    def test_storages_resize():
        tensor = filled(4)
        tensor.untyped_storage().resize_(3 * MIB)
        grown = memory.memory_allocated(), first(tensor)
        tensor.untyped_storage().resize_(0)
        return grown, memory.memory_allocated(), torch.UntypedStorage(600, device="cuda").nbytes()

    @alike
    def test_profiler():
        old = empty(2)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
            kept = empty(10), torch.empty(5, device="cuda")
            del old
            with check.assertRaises(torch.OutOfMemoryError):
                empty(600)
        usage = {event.key: event.self_device_memory_usage for event in profile.key_averages()}
        check.assertEqual(usage["aten::empty"], kept[0].numel() + 512)
        return usage

    @case
    def test_cudnn_benchmark():
        torch.backends.cudnn.benchmark = True
        torch.nn.Conv2d(3, 8, 3).cuda()(torch.randn(4, 3, 16, 16).cuda()).sum().backward()

    @alike
    def test_history():
        older, side = empty(1), torch.cuda.Stream()
        streams = {0: "default", side.cuda_stream: "side"}
        results = []
        for options in {}, {"context": "state"}, {"context": "alloc"}, {"context": None}, {"max_entries": 3}:
            memory._record_memory_history(stacks="python", **options)
            memory._set_memory_metadata("a note")
            with torch.cuda.stream(side):
                kept, dropped = maker(12), maker(14)
            del dropped
            memory.empty_cache()
            shot = memory._snapshot()
            events = [
                (e["action"], e["size"], streams[e["stream"]], caller(e))
                for e in shot["device_traces"][0]
                if e["action"] != "snapshot"
            ]
            times = [event["time_us"] for event in shot["device_traces"][0]]
            check.assertEqual(times, sorted(times))
            blocks = [
                (b["size"], streams[s["stream"]], where(b.get("frames", [])))
                for s in shot["segments"]
                for b in s["blocks"]
            ]
            check.assertIn("entries", torch.cuda._memory_viz.trace(shot))
            check.assertTrue(torch._C._cuda_isHistoryEnabled())
            memory._record_memory_history(None)
            del kept
            memory.empty_cache()
            results.append((events, sorted(blocks, key=repr), memory._snapshot()["device_traces"]))
        check.assertIn((12 * MIB, "side", "maker"), results[0][1])
        del older
        return results

    @alike
    def test_observers():
        seen = []
        torch.cuda.init()
        memory._record_memory_history(stacks="python")
        torch._C._cuda_attach_out_of_memory_observer(lambda *figures: seen.append((figures, memory._snapshot())))
        with check.assertRaises(torch.OutOfMemoryError):
            maker(600)
        ((figures, shot),) = seen
        (event,) = (event for event in shot["device_traces"][0] if event["action"] == "oom")
        return figures, event["size"], event["device_free"], where(event["frames"]), memory.memory_stats()["num_ooms"]

    @alike
    def test_the_sanitizer_is_told():
        from torch.cuda import _gpu_trace

        seen = []
        _gpu_trace.register_callback_for_memory_allocation(lambda address: seen.append(("made", address)))
        _gpu_trace.register_callback_for_memory_deallocation(lambda address: seen.append(("freed", address)))
        torch._C._activate_gpu_trace()
        address = empty(1).data_ptr()
        check.assertEqual(seen, [("made", address), ("freed", address)])


class Settings(unittest.TestCase):
    @alike
    def test_a_variable_that_the_script_sets():
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "roundup_power2_divisions:2"
        kept = empty(130)
        check.assertEqual(used_mib(), 192, kept.shape)

    @alike
    def test_the_backend_may_be_named():
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "backend:native,roundup_power2_divisions:2"
        empty(130)
        torch._C._accelerator_setAllocatorSettings("backend:native")
        return memory.max_memory_allocated()

    @case(conf="memory_limit:8MiB")
    def test_a_variable_that_the_script_removes():
        ctypes.CDLL(os.environ["CUALLOC_LIBRARY"])
        del os.environ["CUALLOC_CONF"]
        empty(100)

    @alike
    def test_changes_at_run_time():
        sizes, shown = [], []
        for conf in "roundup_power2_divisions:2", "max_split_size_mb:64", "roundup_power2_divisions:4", "":
            torch._C._accelerator_setAllocatorSettings(conf)  # the first is before CUDA's first use
            for device in range(1 + len(sizes) // 2 % 2):
                kept = empty(130, device)
                sizes.append(memory.memory_allocated(device))
                shown.append(memory.memory_stats(device)["max_split_size"])
                del kept
                memory.empty_cache()
        with check.assertRaisesRegex((RuntimeError, ValueError), "no_such_key"):
            torch._C._accelerator_setAllocatorSettings("no_such_key:1")
        return sizes, shown

    @alike(PYTORCH_CUDA_ALLOC_CONF="max_split_size_mb:64")
    def test_max_split_size_on_an_unused_device_and_after_a_change():
        empty(1)
        before = [memory.memory_stats(device)["max_split_size"] for device in (0, 1)]
        torch._C._accelerator_setAllocatorSettings("max_split_size_mb:128")
        return before, memory.memory_stats()["max_split_size"]

    @case(conf="max_split_size_mb:64", PYTORCH_CUDA_ALLOC_CONF="max_split_size_mb:128")
    def test_max_split_size_from_our_variable():
        empty(1)
        check.assertEqual(memory.memory_stats()["max_split_size"], 64 * MIB)

    @case
    def test_pages_can_be_chosen_until_the_first_tensor():
        torch.cuda.init()
        torch._C._accelerator_setAllocatorSettings("expandable_segments:True")
        check.assertTrue(on_pages(empty(3)))

    @alike
    def test_pages_can_be_turned_off_and_on_later():
        kept = [empty(3)]
        torch._C._accelerator_setAllocatorSettings("expandable_segments:False")
        empty(300)
        kept.append(empty(400))  # for which the default would change
        memory.empty_cache()
        torch._C._accelerator_setAllocatorSettings("expandable_segments:True,roundup_power2_divisions:2")
        kept.append(empty(33))
        check.assertEqual([on_pages(tensor) for tensor in kept], [False, False, True])
        return memory.memory_allocated()

    @case
    def test_a_chosen_policy_stays():
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:False"
        empty(1)
        torch._C._accelerator_setAllocatorSettings("expandable_segments:False")
        with check.assertRaisesRegex(RuntimeError, "expandable_segments cannot change"):
            torch._C._accelerator_setAllocatorSettings("expandable_segments:True")

    @case
    def test_our_own_keys_at_run_time():
        kept = [empty(400)]
        cualloc_torch.configure("host_overflow:1GiB")
        kept.append(empty(200))
        check.assertEqual(cualloc_torch.memory_stats()["overflow_bytes.current"], 200 * MIB)
        with check.assertRaisesRegex(RuntimeError, "no_such_key"):
            cualloc_torch.configure("no_such_key:1")

    @case
    def test_counters_agree_across_the_change_to_pages():
        kept = [filled(1), empty(20)]
        change_to_pages()
        kept += [filled(2), empty(100)]
        segments = memory.memory_snapshot()
        check.assertEqual({segment["is_expandable"] for segment in segments}, {False, True})
        check.assertEqual(memory.memory_reserved(), used_mib() * MIB)
        check.assertEqual(memory.memory_reserved(), sum(segment["total_size"] for segment in segments))
        check.assertEqual(memory.memory_allocated(), sum(segment["allocated_size"] for segment in segments))
        check.assertEqual(memory.memory_allocated(), 120 * MIB + 2 * 512)
        check.assertEqual(memory.max_memory_allocated(), 420 * MIB + 512)
        kept.clear()
        memory.empty_cache()
        check.assertEqual((memory.memory_reserved(), used_mib(), memory.memory_stats()["num_ooms"]), (0, 0, 0))

    @case(conf="memory_limit:lots")
    def test_a_bad_variable_is_named():
        with check.assertRaisesRegex(RuntimeError, "CUALLOC_CONF.*memory_limit"):
            empty(1)

    @case
    def test_a_fork_before_the_first_use():
        check.assertEqual(cualloc_torch.metrics(), "")
        cualloc_torch.mark_step()
        check.assertFalse(re.search("libcualloc", Path("/proc/self/maps").read_text()))
        if (child := os.fork()) == 0:
            try:
                kept = empty(1)
                os._exit(int(kept.numel() != memory.memory_allocated()))
            finally:
                os._exit(1)
        check.assertEqual(os.waitpid(child, 0)[1], 0)
