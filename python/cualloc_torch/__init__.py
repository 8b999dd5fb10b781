"""Makes PyTorch allocate its CUDA memory from cualloc:

    import cualloc_torch
    cualloc_torch.install()  # before CUDA's first use

Settings come from CUALLOC_CONF and PYTORCH_CUDA_ALLOC_CONF. PyTorch's own calls keep working, and this
module adds cualloc's metrics, snapshots and traces.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from . import _shim

# Each function imports torch for itself, since the launcher runs this file and must not need it.
if TYPE_CHECKING:
    import torch

__all__ = ["configure", "install", "mark_step", "memory_stats", "metrics", "record_trace", "write_snapshot"]

_Device: TypeAlias = "torch.device | str | int | None"
_FILE_NAME = "libcualloc.so"


class _Installed(NamedTuple):
    shim: ctypes.PyDLL  # its functions hold the GIL, and raise
    library: str


_installed: _Installed | None = None


def install(library: str | os.PathLike[str] | None = None) -> None:
    """Replaces PyTorch's CUDA allocator for the rest of the process. Calling it again does nothing.

    library is the path of libcualloc.so. By default it is $CUALLOC_LIBRARY, the file beside this
    module, or the one that the dynamic loader finds. It is loaded, and reads its settings, at CUDA's first use.
    """
    import torch  # first, since under the launcher this installs

    from . import _hooks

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
    if torch.cuda.get_allocator_backend() in ("pluggable", "cualloc"):
        raise RuntimeError("cualloc: PyTorch's allocator has already been replaced")
    path = _find(library)
    shim = ctypes.PyDLL(str(_shim.build()))
    shim.cualloc_shim_install(os.fsencode(path), os.fsencode(os.path.dirname(torch.__file__) + os.sep))
    _hooks.attach(shim)
    _installed = _Installed(shim, path)


def configure(conf: str) -> None:
    """Changes the settings that conf names, on every device. It takes cualloc's own keys as well as PyTorch's."""
    if "\0" in conf:
        raise ValueError("cualloc: the settings have a null byte")
    _installation().shim.cualloc_shim_configure(conf.encode())


def memory_stats(device: _Device = None) -> dict[str, int]:
    """Returns torch.cuda.memory_stats, with overflow_bytes.current and overflow_bytes.peak."""
    import torch

    ordinal, overflow = _ordinal(device), (ctypes.c_int64 * 4)()
    counters = dict(torch.cuda.memory_stats(ordinal.value))
    _installation().shim.cualloc_shim_overflow(ordinal, overflow)
    return counters | {"overflow_bytes.current": overflow[0], "overflow_bytes.peak": overflow[1]}


def metrics() -> str:
    """Returns the metrics of every device in use, in Prometheus's text format."""
    return _take_text(_library().cualloc_metrics()) if _started() else ""


def write_snapshot(path: str | os.PathLike[str], device: _Device = None) -> None:
    """Writes a file for cualloc inspect, cualloc report and PyTorch's viewer."""
    ordinal = _ordinal(device)
    _library().cualloc_write_snapshot(ordinal, _c_path(path))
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
    if _started():
        _library().cualloc_mark_step()
        _check()


def _find(library: str | os.PathLike[str] | None) -> str:
    """Returns what to give dlopen. It loads nothing here, since a forked child could not use that."""
    beside = Path(__file__).with_name(_FILE_NAME)
    named = library or os.environ.get("CUALLOC_LIBRARY") or (beside if beside.exists() else None)
    path = str(Path(named).expanduser().absolute()) if named else _FILE_NAME
    probe = [sys.executable, "-I", "-S", "-c", f"import ctypes; ctypes.CDLL({path!r})"]
    found = os.path.isfile(path) if named else subprocess.run(probe, capture_output=True, check=False).returncode == 0
    if not found:
        raise RuntimeError(
            f"cualloc: cannot load {_FILE_NAME}: {path} was not found. Build it with "
            f"`go build -buildmode=c-shared -o {_FILE_NAME} ./cmd/libcualloc`, and set CUALLOC_LIBRARY to its path"
        )
    return path


def _installation() -> _Installed:
    import torch  # noqa: F401  (under the launcher this installs)

    if _installed is None:
        raise RuntimeError("cualloc: call cualloc_torch.install() first")
    return _installed


def _started() -> bool:
    return bool(_installation().shim.cualloc_shim_started())


@functools.cache
def _library() -> ctypes.CDLL:
    lib = ctypes.CDLL(_installation().library)
    lib.cualloc_last_error.restype = ctypes.c_char_p
    lib.cualloc_metrics.restype = ctypes.c_void_p
    return lib


def _ordinal(device: _Device) -> ctypes.c_int:
    import torch

    _installation()  # first, since initialising CUDA would prevent install()
    torch.cuda.init()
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
