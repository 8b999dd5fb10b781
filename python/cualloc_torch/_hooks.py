"""Wraps the calls of PyTorch's that concern an allocator and do not reach it."""

import contextlib
import ctypes
import functools
import os
import pickle
import types
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.pool import Pool, ThreadPool
from multiprocessing.queues import JoinableQueue, Queue
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
import torch.utils.dlpack

# PyTorch returns these to their defaults whenever it is given settings that leave them out.
_RESET_KEYS = ("max_split_size_mb", "garbage_collection_threshold", "roundup_power2_divisions")
# Of the types that multiprocessing pickles in its own way.
_MAY_HOLD_STORAGE = (torch.Tensor, functools.partial, types.MethodType)


def attach(shim: ctypes.PyDLL) -> None:
    def configure(original: Callable[[str], None], conf: str) -> None:
        original(conf)
        named = conf + os.environ.get("CUALLOC_CONF", "").lower()  # the variable wins, and would warn
        resets = [f"{key}:off" for key in _RESET_KEYS if key not in named]
        shim.cualloc_shim_configure(",".join([*resets, conf]).encode())

    def prepare(storage: torch.UntypedStorage) -> None:
        shim.cualloc_shim_prepare_to_send(ctypes.c_void_p(storage._cdata))

    def send(original: Callable[..., Any], storage: torch.UntypedStorage) -> Any:
        prepare(storage)
        return original(storage)

    def send_later(original: Callable[..., Any], sender: object, *args: Any, **options: Any) -> Any:
        """Queues and pools send on threads of their own, where a move could lose what the caller writes next."""
        if not isinstance(sender, ThreadPool) and shim.cualloc_shim_has_pages():
            for name, argument in [*enumerate(args), *options.items()]:
                if name not in ("callback", "error_callback"):
                    with contextlib.suppress(Exception):  # that thread meets the same error, and reports it
                        _StorageFinder(prepare).dump(argument)
        return original(sender, *args, **options)

    def export(original: Callable[..., Any], data: torch.Tensor, *args: Any, **options: Any) -> Any:
        """Sending may move a tensor, but not from under another library."""
        result = original(data, *args, **options)
        if data.is_cuda:
            shim.cualloc_shim_note_export(ctypes.c_void_p(data.untyped_storage().data_ptr()))
        return result

    def replace(*_: Any) -> None:
        raise RuntimeError("cualloc: it is PyTorch's allocator now; run this program without cualloc to use another")

    _wrap(torch._C, "_accelerator_setAllocatorSettings", configure)
    _wrap(torch._C, "_cuda_cudaCachingAllocator_set_allocator_settings", configure)
    _wrap(torch._C, "_cuda_changeCurrentAllocator", replace)
    _wrap(torch._C, "_cuda_getAllocatorBackend", lambda _: "cualloc")
    _wrap(torch.UntypedStorage, "_share_cuda_", send)
    _wrap(Queue, "put", send_later)
    _wrap(JoinableQueue, "put", send_later)
    _wrap(ProcessPoolExecutor, "submit", send_later)
    for name in "apply_async", "map_async", "starmap_async", "imap", "imap_unordered":
        _wrap(Pool, name, send_later)
    _wrap(torch.Tensor, "__dlpack__", export)
    _wrap(torch.utils.dlpack, "to_dlpack", export)
    _wrap(torch, "to_dlpack", export)
    interface = torch.Tensor.__cuda_array_interface__
    torch.Tensor.__cuda_array_interface__ = property(functools.partial(export, interface.fget), doc=interface.__doc__)


class _StorageFinder(pickle.Pickler):
    """Calls a function with each CUDA storage that sending an object would send. It writes nothing."""

    def __init__(self, found: Callable[[torch.UntypedStorage], None]) -> None:
        super().__init__(self, pickle.HIGHEST_PROTOCOL)
        self._found = found

    def write(self, _data: object) -> None:
        pass

    def reducer_override(self, obj: Any) -> Any:
        storage = obj._untyped_storage if isinstance(obj, torch.TypedStorage) else obj
        if isinstance(storage, torch.UntypedStorage):
            if storage.is_cuda:
                self._found(storage)
        elif isinstance(obj, _MAY_HOLD_STORAGE) or type(obj) not in ForkingPickler._extra_reducers:  # type: ignore[attr-defined]
            return NotImplemented
        return int, ()  # in place of what only multiprocessing can pickle, such as an event


def _wrap(owner: object, name: str, wrapper: Callable[..., Any]) -> None:
    """Passes calls to the wrapper, with the original first. Not every release has every name."""
    if original := getattr(owner, name, None):
        setattr(owner, name, functools.wraps(original)(lambda *args, **options: wrapper(original, *args, **options)))
