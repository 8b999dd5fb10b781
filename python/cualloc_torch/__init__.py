"""Makes PyTorch allocate its CUDA memory from cualloc:

    import cualloc_torch
    cualloc_torch.install()  # before CUDA's first use

Settings come from CUALLOC_CONF and PYTORCH_CUDA_ALLOC_CONF. PyTorch's own counters and snapshots
then raise, so this module has replacements.
"""

import contextlib
import ctypes
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

import torch

from . import _shim

__all__ = ["install", "mark_step", "memory_stats", "metrics", "record_trace", "write_snapshot"]

_Device: TypeAlias = torch.device | str | int | None
_FILE_NAME = "libcualloc.so"
_installed: ctypes.CDLL | None = None


def install(library: str | os.PathLike[str] | None = None) -> None:
    """Replaces PyTorch's CUDA allocator for the rest of the process. Calling it again does nothing.

    library is the path of libcualloc.so. By default it is $CUALLOC_LIBRARY, the file beside this
    module, or the one that the dynamic loader finds.
    """
    global _installed
    if _installed is not None:
        return
    if torch.version.cuda is None:
        raise RuntimeError(f"cualloc: this build of PyTorch ({torch.__version__}) has no CUDA")
    if torch.cuda.is_initialized():
        raise RuntimeError(
            "cualloc: PyTorch has already initialised CUDA, and keeps its allocator; "
            "call cualloc_torch.install() earlier, before anything uses the GPU"
        )
    shim_path = str(_shim.build())
    lib, shim = _load(library), ctypes.CDLL(shim_path)
    needed = (lib.cualloc_malloc, lib.cualloc_free, lib.cualloc_configure, lib.cualloc_last_status)
    current_stream = ctypes.CDLL(torch._C.__file__).aoti_torch_get_current_cuda_stream
    shim.cualloc_torch_bind((ctypes.c_void_p * 6)(*map(_address, (*needed, lib.cualloc_last_error, current_stream))))

    allocator = torch.cuda.memory.CUDAPluggableAllocator(shim_path, "cualloc_torch_malloc", "cualloc_torch_free")
    hooks = allocator.allocator()
    # Without this one, memory is reused while another stream still reads it.
    hooks.set_record_stream_fn(_address(lib.cualloc_record_stream))
    hooks.set_reset_fn(_address(lib.cualloc_empty_cache))
    hooks.set_memory_fraction_fn(_address(shim.cualloc_torch_set_fraction))
    hooks.set_begin_allocate_to_pool(_address(shim.cualloc_torch_begin_capture))
    hooks.set_end_allocate_to_pool_fn(_address(shim.cualloc_torch_end_capture))
    torch.cuda.memory.change_current_allocator(allocator)
    _installed = lib


def memory_stats(device: _Device = None) -> dict[str, int]:
    """Replaces torch.cuda.memory_stats. For memory_allocated, read "allocated_bytes.all.current"."""
    counters: dict[str, int] = json.loads(_take_text(_library().cualloc_stats(_ordinal(device))))
    return counters


def metrics() -> str:
    """Returns the metrics of every device in use, in Prometheus's text format."""
    return _take_text(_library().cualloc_metrics())


def write_snapshot(path: str | os.PathLike[str], device: _Device = None) -> None:
    """Writes a file for cualloc inspect, cualloc report and PyTorch's viewer."""
    _library().cualloc_write_snapshot(_ordinal(device), _c_path(path))
    _check()


@contextlib.contextmanager
def record_trace(path: str | os.PathLike[str], device: _Device = None) -> Iterator[None]:
    """Writes the requests within a with statement to a file, for cualloc replay and cualloc tune."""
    ordinal = _ordinal(device)
    _library().cualloc_start_trace(ordinal, _c_path(path))
    _check()
    try:
        yield
    finally:
        _library().cualloc_stop_trace(ordinal)
        _check()


def mark_step() -> None:
    """Ends a step of the training loop, for traces and for the warning about leaks."""
    _library().cualloc_mark_step()
    _check()


def _load(library: str | os.PathLike[str] | None) -> ctypes.CDLL:
    beside = Path(__file__).with_name(_FILE_NAME)
    named = library or os.environ.get("CUALLOC_LIBRARY") or (beside if beside.exists() else None)
    try:
        lib = ctypes.CDLL(str(Path(named).expanduser().absolute()) if named else _FILE_NAME)
        lib.cualloc_last_error.restype = ctypes.c_char_p
        lib.cualloc_metrics.restype = lib.cualloc_stats.restype = ctypes.c_void_p
    except (OSError, AttributeError) as error:
        raise RuntimeError(
            f"cualloc: cannot load {_FILE_NAME}: {error}. Build it with "
            f"`go build -buildmode=c-shared -o {_FILE_NAME} ./cmd/libcualloc`, and set CUALLOC_LIBRARY to its path"
        ) from error
    return lib


def _library() -> ctypes.CDLL:
    if _installed is None:
        raise RuntimeError("cualloc: call cualloc_torch.install() first")
    return _installed


def _address(function: "ctypes._NamedFuncPointer") -> int | None:
    return ctypes.cast(function, ctypes.c_void_p).value


def _ordinal(device: _Device) -> ctypes.c_int:
    _library()  # asking for the current device would initialise CUDA, and so prevent install()
    if isinstance(device, int):
        return ctypes.c_int(device)
    named = torch.device("cuda" if device is None else device)
    if named.type != "cuda":
        raise ValueError(f"cualloc: {named} is not a CUDA device")
    return ctypes.c_int(torch.cuda.current_device() if named.index is None else named.index)


def _c_path(path: str | os.PathLike[str]) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise ValueError("cualloc: the path has a null byte")
    return encoded


def _check() -> None:
    if _library().cualloc_last_status() != 0:
        raise RuntimeError(_library().cualloc_last_error().decode(errors="replace"))


def _take_text(address: int) -> str:
    _check()
    text = ctypes.string_at(address).decode()
    ctypes.CDLL(None).free(ctypes.c_void_p(address))
    return text
