"""What one process does on one allocator. Each job returns the figures for its line of JSON."""

import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import cualloc_torch
import models
import torch
from models import Scale
from torch import Tensor, distributed

Figures = dict[str, Any]


class Allocator(NamedTuple):
    ours: bool
    expandable: bool


ALLOCATORS = {
    "PyTorch": Allocator(ours=False, expandable=False),
    "PyTorch, expandable": Allocator(ours=False, expandable=True),
    "cualloc": Allocator(ours=True, expandable=False),
    "cualloc, pages": Allocator(ours=True, expandable=True),
}


def use(allocator: Allocator) -> None:
    """Chooses the allocator before CUDA's first use, and checks that PyTorch took it."""
    if allocator.expandable:
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    if allocator.ours:
        cualloc_torch.install()
    probe = torch.empty(1, device="cuda")
    found = Allocator(
        ours=torch.cuda.get_allocator_backend() != "native",
        expandable=any(segment["is_expandable"] for segment in torch.cuda.memory_snapshot()),
    )
    if found != allocator:
        raise RuntimeError(f"asked for {allocator}, and got {found}")
    del probe


def too_strict() -> bool:
    """Says whether these are PyTorch's expandable segments on the mock driver.

    They map memory in a capture in global mode, and from threads without a context. The mock refuses both.
    """
    return "PYTORCH_CUDA_ALLOC_CONF" in os.environ and torch.cuda.get_device_name().startswith("Mock GPU")


class Training:
    """A training loop that never waits for the GPU, so that memory which is reused too early shows in the losses."""

    def __init__(self, name: str, scale: Scale, capturable: bool = False) -> None:
        self.scale, self.model = scale, models.make(name, scale)
        self.forward: Callable[[Tensor, Tensor], Tensor] = self.model
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=3e-4, capturable=capturable)
        self.loader = torch.cuda.Stream()

    def load(self, size: int) -> models.Batch:
        """Makes the batch on another stream, as a prefetching loader does."""
        with torch.cuda.stream(self.loader):
            batch = self.model.batch(self.scale.batch, size)
        torch.cuda.current_stream().wait_stream(self.loader)
        for tensor in batch:
            tensor.record_stream(torch.cuda.current_stream())
        return batch

    def learn(self, batch: models.Batch) -> Tensor:
        self.optimizer.zero_grad()
        loss = self.forward(*batch)
        loss.backward()
        self.optimizer.step()
        return loss.detach()

    def step(self, size: int) -> Tensor:
        return self.learn(self.load(size))

    def measure(self, step: Callable[[int], Tensor]) -> Figures:
        losses: list[Tensor] = []
        times = []
        for _ in range(self.scale.rounds):
            start = time.perf_counter()
            losses += map(step, self.model.sizes)
            torch.cuda.synchronize()
            times.append((time.perf_counter() - start) * 1e3 / len(self.model.sizes))
        warm = sorted(times[1:])
        return {
            "losses": [repr(loss.item()) for loss in losses],  # as text, which is exact and can say nan
            "first_ms_per_step": times[0],
            "ms_per_step": warm[len(warm) // 2],
            "peak_reserved_bytes": torch.cuda.max_memory_reserved(),
        }


def eager(name: str, scale: Scale) -> Figures:
    training = Training(name, scale)
    return training.measure(training.step)


def graph(name: str, scale: Scale) -> Figures:
    """Replays a whole captured step. Evaluations of varying shapes come between, and would overwrite its memory."""
    training = Training(name, scale, capturable=True)
    size = training.model.sizes[0]
    static, side = training.load(size), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            training.learn(static)
    torch.cuda.current_stream().wait_stream(side)
    training.optimizer.zero_grad()
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured, capture_error_mode="relaxed" if too_strict() else "global"):
        loss = training.learn(static)
    torch.cuda.empty_cache()

    def step(evaluated_size: int) -> Tensor:
        for target, source in zip(static, training.load(size), strict=True):
            target.copy_(source)
        captured.replay()
        with torch.no_grad():
            return loss + training.model(*training.load(evaluated_size))

    return training.measure(step)


def nccl(name: str, scale: Scale) -> Figures:
    """Trains with DistributedDataParallel at one rank. Each loss also goes through a collective."""
    os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
    with tempfile.TemporaryDirectory() as folder:
        distributed.init_process_group("nccl", init_method=Path(folder, "store").as_uri(), rank=0, world_size=1)
        training = Training(name, scale)
        training.forward = torch.nn.parallel.DistributedDataParallel(training.model, device_ids=[0])

        def step(size: int) -> Tensor:
            gathered = torch.empty(1, device="cuda")
            distributed.all_gather_into_tensor(gathered, training.step(size).reshape(1))
            return gathered

        figures = training.measure(step)
        distributed.destroy_process_group()
    return figures


def fits(name: str, scale: Scale, limit: int) -> Figures:
    """Says whether the training completes under a memory fraction of limit bytes."""
    torch.cuda.set_per_process_memory_fraction(limit / torch.cuda.mem_get_info()[1])
    try:
        figures = eager(name, scale)
    except RuntimeError as error:
        # The second is what cuDNN says when no plan gets its workspace.
        if isinstance(error, torch.OutOfMemoryError) or "unable to find an engine" in str(error):
            return {"fits": False}
        raise
    return figures | {"fits": True}


def run(allocator: str, job: Callable[..., Figures], *arguments: object) -> Figures:
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"  # which deterministic products need
    torch.set_num_threads(1)
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False  # a kernel for each allocation would hide its time
    use(ALLOCATORS[allocator])
    with torch.autograd.set_multithreading_enabled(not too_strict()):
        return job(*arguments)
