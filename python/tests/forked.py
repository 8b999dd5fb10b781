"""Runs a case in a process of its own, since PyTorch's allocator can be chosen only once.

Each is forked from one process that has imported PyTorch, which takes longer than most cases.
"""

import ctypes
import faulthandler
import multiprocessing
import os
import tempfile
import unittest
from pathlib import Path

import torch

import cualloc_torch

MIB = 1 << 20
check = unittest.TestCase()
check.maxDiff = None

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["torch", "cualloc_torch"])


def run(function, *arguments, install=True, conf="", mib=512, **variables):
    """Returns what the function returns on two mock cards. It fails for a misuse of the driver or of the library."""
    variables |= {"CUALLOC_CONF": conf, "MOCKCUDA_BYTES": str(mib * MIB), "MOCKCUDA_DEVICES": "2"}
    with tempfile.TemporaryDirectory() as folder:
        process = _context.Process(target=_child, args=(function, arguments, install, variables, Path(folder)))
        process.start()
        process.join()
        errors = Path(folder, "errors").read_text(errors="replace")
        check.assertEqual(process.exitcode, 0, errors)
        # A second free or deleter call would be logged.
        check.assertNotRegex(errors, "a call from C failed|ERROR cualloc")
        return torch.load(Path(folder, "result"))


def _child(function, arguments, install, variables, folder):
    os.dup2(os.open(folder / "errors", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    faulthandler.dump_traceback_later(120, exit=True)
    os.environ.update(variables)
    if install:
        cualloc_torch.install()
    torch.save(function(*arguments), folder / "result")
    violations = ctypes.create_string_buffer(1000)
    check.assertEqual(ctypes.CDLL("libcuda.so.1").mockTakeViolations(violations, 1000), 0, violations.value)


def case(function=None, /, **options):
    """Makes a test of a function in a TestCase, which takes no self and runs on cualloc."""
    return _test(function, lambda target: run(target, **options)) if function else lambda f: case(f, **options)


def alike(function=None, /, **options):
    """Is case for a function that must return the same on PyTorch's own allocator."""

    def compare(target):
        check.assertEqual(run(target, **options), run(target, install=False, **options))

    return _test(function, compare) if function else lambda f: alike(f, **options)


def _test(function, runner):
    def test(self):
        runner(_Body(type(self), function.__name__))

    test.body = function
    return test


class _Body:
    """Names the function behind a test, which pickle cannot find by itself."""

    def __init__(self, owner, name):
        self.owner, self.name = owner, name

    def __call__(self):
        return getattr(self.owner, self.name).body()


def empty(mib, device="cuda"):
    return torch.empty(mib * MIB, dtype=torch.uint8, device=device)


def filled(value, count=8, device="cuda"):
    """The mock runs no kernel, so values come from the host."""
    return torch.full((count,), float(value)).to(device)


def first(tensor):
    return tensor.cpu()[0].item()


def used_mib():
    free, total = torch.cuda.mem_get_info()
    return (total - free) // MIB


def change_to_pages(device="cuda"):
    """Has the default policy change, by a request that the device refuses."""
    empty(300, device)
    check.assertTrue(on_pages(empty(400, device)))
    torch.cuda.empty_cache()


def on_pages(tensor):
    (segment,) = (s for s in torch.cuda.memory_snapshot() if 0 <= tensor.data_ptr() - s["address"] < s["total_size"])
    return segment["is_expandable"]
