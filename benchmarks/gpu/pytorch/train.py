"""Runs the jobs of jobs.py on each allocator, and prints a line of JSON for each.

    train.py training|batches END_IN_UNIX_SECONDS CARD_BYTES full|short

A process keeps its allocator, and an allocator its history, so every job has a process of its own. They are forked
from this one, which has imported PyTorch and never opens the GPU.
"""

import ctypes
import json
import multiprocessing
import os
import sys
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from typing import Any

os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # or an import that looks for a GPU would break the forks

import jobs
import models
import torch
import torch._dynamo  # which each job's optimizer would import
import torch.utils.deterministic
from jobs import Figures

GIB = 1 << 30


class Process:
    """A job that has started."""

    def __init__(self, allocator: str, job: Callable[..., Figures], *arguments: object) -> None:
        self.pipe, theirs = multiprocessing.Pipe(duplex=False)
        self.child = multiprocessing.Process(target=answer, args=(theirs, allocator, job, *arguments))
        self.child.start()
        theirs.close()

    def result(self, seconds: float) -> Figures:
        figures: Figures = {"error": "out of time"}
        try:
            if self.pipe.poll(max(seconds, 0)):
                figures = self.pipe.recv()
        except EOFError:
            self.child.join(1)
            figures = {"error": f"the process ended with status {self.child.exitcode}"}
        self.child.kill()
        self.child.join(5)  # so that its memory is free for the next
        return figures


def answer(pipe: Connection, allocator: str, job: Callable[..., Figures], *arguments: object) -> None:
    try:
        pipe.send(jobs.run(allocator, job, *arguments))
    except Exception as error:  # noqa: BLE001 (any failure is the job's result)
        traceback.print_exc()
        pipe.send({"error": f"{type(error).__name__}: {error}"})


def report(job: str, allocator: str, figures: Figures) -> None:
    print("\n" + json.dumps({"job": job, "allocator": allocator, "pytorch": torch.__version__} | figures), flush=True)


def training(end: float, scale: models.Scale) -> None:
    """Runs one job at a time, since they are timed. One that hangs leaves the others most of the time."""
    work = [(name, jobs.eager, name) for name in models.MODELS]
    work[1:1] = [("graph", jobs.graph, "transformer"), ("nccl", jobs.nccl, "transformer")]
    for label, job, model in work:
        for allocator in jobs.ALLOCATORS:
            left = end - time.monotonic()
            report(label, allocator, Process(allocator, job, model, scale).result(min(left, max(left / 3, 15))))


class Search:
    """Bisects for the largest batch of one model on one allocator. It reports after each try, in case time ends."""

    def __init__(self, model: str, allocator: str, scale: models.Scale, limit: int, too_large: int) -> None:
        self.model, self.allocator, self.scale, self.limit = model, allocator, scale, limit
        self.fits, self.too_large = 0, too_large
        self.figures: Figures = {}  # of the largest that fits

    def found(self) -> bool:
        return self.too_large - self.fits == 1

    def start(self) -> Process:
        if self.found():
            return Process("PyTorch", jobs.eager, self.model, self.scale._replace(batch=self.fits))
        self.tried = (self.fits + self.too_large) // 2
        return Process(self.allocator, jobs.fits, self.model, self.scale._replace(batch=self.tried), self.limit)

    def learn(self, figures: Figures) -> bool:
        """Returns whether to go on."""
        if "error" in figures:
            self.figures["error"] = f"with a batch of {self.tried}: {figures['error']}"
        elif "fits" not in figures:
            self.figures["losses_without_limit"] = figures["losses"]
        elif figures["fits"]:
            self.fits, self.figures = self.tried, self.figures | figures
        else:
            self.too_large = self.figures["refused_batch"] = self.tried
        report(self.model, self.allocator, self.figures | {"batch": self.fits, "limit_bytes": self.limit})
        if "fits" not in figures:
            return False
        # Our largest ran at the limit, where pages move. cuDNN may take other plans there, which give other losses.
        return not self.found() or (self.allocator == "cualloc" and self.model != "convnet" and self.fits > 0)


def batches(end: float, scale: models.Scale, card: int) -> None:
    """Runs as many searches at once as the cores and the card allow, since they are not timed."""
    limit, too_large, names = min(4 * GIB, card // 4), 512, list(models.MODELS)
    if scale == models.SHORT:
        limit, too_large, names = 256 << 20, 16, ["transformer"]
    allocators = ["PyTorch", "PyTorch, expandable", "cualloc"]
    waiting = [
        Search(name, allocator, scale._replace(rounds=2), limit, too_large)
        for name in names
        for allocator in allocators
    ]
    room = max(min(len(os.sched_getaffinity(0)), card // (limit + 2 * GIB)), 1)
    running: dict[Any, tuple[Search, Process]] = {}
    while waiting or running:
        while waiting and len(running) < room:
            search = waiting.pop(0)
            process = search.start()
            running[process.pipe] = search, process
        ready = wait(list(running), max(end - time.monotonic(), 0))
        for pipe in ready or list(running):
            search, process = running.pop(pipe)
            if search.learn(process.result(0)):
                waiting.insert(0, search)


def choose_start_method() -> None:
    """Forks, unless some import has initialised the driver, which a child then cannot use."""
    count, not_initialised = ctypes.c_int(), 3
    if ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(count)) == not_initialised:
        multiprocessing.set_start_method("fork")
    else:
        print("An import has initialised the driver, so each job starts more slowly.", file=sys.stderr)
        multiprocessing.set_start_method("forkserver")
        multiprocessing.set_forkserver_preload(["torch"])


def main(part: str, until: str, card: str, size: str) -> None:
    end = time.monotonic() + float(until) - time.time()
    scale = models.SHORT if size == "short" else models.FULL
    choose_start_method()
    if part == "training":
        training(end, scale)
    else:
        batches(end, scale, int(card))


if __name__ == "__main__":
    main(*sys.argv[1:])
