"""What happens before and at an out-of-memory error, beyond what PyTorch does."""

import gc
import inspect
import threading
import unittest

import torch
from forked import MIB, alike, case, check, empty, filled, first, run

import cualloc_torch


def garbage(mib):
    gc.disable()
    cycle = [empty(mib)]
    cycle.append(cycle)


def replay_buffer():
    return torch.nn.Linear(8192, 8192, bias=False, device="cuda"), inspect.currentframe().f_lineno


def failure(mib):
    with check.assertRaises(torch.OutOfMemoryError) as caught:
        empty(mib)
    text = str(caught.exception)
    check.assertNotRegex(text, r"\bGo\b|EmptyCache|AllocWait|allocator\.[A-Z]|callbacks|labels|\.go:|\bbuffers?\b")
    return text


def names_the_line(history):
    if history:
        torch.cuda.memory._record_memory_history(stacks="python")
    held, line = replay_buffer()
    pool = torch.cuda.MemPool()
    texts = [failure(300)]
    with torch.cuda.use_mem_pool(pool):
        texts.append(failure(300))
    for text in texts:
        check.assertRegex(text, rf"Held by:\n.*256.* MiB.*test_failures.py:{line} \(replay_buffer\)")
        check.assertNotIn("record_stacks", text)
    del held


def turned_on_late(history):
    held = empty(300)
    if history:
        torch.cuda.memory._record_memory_history(stacks="python")
    else:
        cualloc_torch.configure("record_stacks:all")
    text = failure(300)
    check.assertIn("made before lines were recorded", text)
    check.assertNotRegex(text, "record_stacks|_record_memory_history")
    del held


class Failures(unittest.TestCase):
    @case
    def test_fragmentation():
        empty(300)
        kept = [empty(10), empty(300)]
        check.assertEqual(torch.cuda.memory_allocated(), sum(map(len, kept)))

    @case
    def test_garbage_is_collected_first():
        garbage(300)
        empty(300)
        garbage(300)
        thread = threading.Thread(target=empty, args=(300,))
        thread.start()
        thread.join()
        garbage(300)
        pool = torch.cuda.MemPool()
        with torch.cuda.use_mem_pool(pool):
            empty(300)
        check.assertEqual(torch.cuda.memory_stats()["num_ooms"], 0)
        check.assertFalse(gc.isenabled())

    @case
    def test_garbage_is_collected_in_a_backward_pass():
        class Large(torch.autograd.Function):
            forward = staticmethod(lambda _, x: x.clone())
            backward = staticmethod(lambda _, gradient: (empty(300), gradient)[1])

        garbage(300)
        x = filled(1).requires_grad_()
        Large.apply(x).backward(filled(2))
        check.assertEqual(first(x.grad), 2)

    @case(conf="host_overflow:1GiB")
    def test_garbage_is_collected_before_overflowing():
        garbage(300)
        kept = empty(300)
        check.assertEqual(cualloc_torch.memory_stats()["overflow_bytes.peak"], 0)
        check.assertEqual(len(kept), 300 * MIB)

    def test_the_error_names_python_lines(self):
        run(names_the_line, True)
        run(names_the_line, False, conf="record_stacks:all")
        run(names_the_line, False, conf="record_stacks:sampled")

    def test_what_is_on_is_not_recommended(self):
        run(turned_on_late, True)
        run(turned_on_late, False)

    @alike
    def test_an_absurd_size_is_out_of_memory():
        failure(1 << 42)

    @case
    def test_the_advice_is_for_python():
        held = empty(300)
        check.assertRegex(failure(300), r"(?s)live tensors.*_record_memory_history\(\).*Python's collector")
        torch.cuda.set_per_process_memory_fraction(0.7)
        check.assertIn("os.environ", failure(100))
        del held
