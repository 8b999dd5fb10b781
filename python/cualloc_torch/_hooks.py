"""Wraps the calls of PyTorch's that concern an allocator and do not reach it."""

import ctypes
import functools
import os
from collections.abc import Callable
from typing import Any

import torch

from . import _receiving

# PyTorch returns these to their defaults whenever it is given settings that leave them out.
_RESET_KEYS = ("max_split_size_mb", "garbage_collection_threshold", "roundup_power2_divisions")


def attach(shim: ctypes.PyDLL) -> None:
    def configure(original: Callable[[str], None], conf: str) -> None:
        original(conf)
        named = conf + os.environ.get("CUALLOC_CONF", "").lower()  # the variable wins, and would warn
        resets = [f"{key}:off" for key in _RESET_KEYS if key not in named]
        shim.cualloc_shim_configure(",".join([*resets, conf]).encode())

    def send(original: Callable[..., Any], storage: torch.UntypedStorage) -> Any:
        device, handle, *rest = original(storage)
        return device, _receiving.Handle(handle) if handle and handle.startswith(_receiving.PREFIX) else handle, *rest

    def replace(*_: Any) -> None:
        raise RuntimeError("cualloc: it is PyTorch's allocator now; run this program without cualloc to use another")

    _wrap(torch._C, "_accelerator_setAllocatorSettings", configure)
    _wrap(torch._C, "_cuda_cudaCachingAllocator_set_allocator_settings", configure)
    _wrap(torch._C, "_cuda_changeCurrentAllocator", replace)
    _wrap(torch._C, "_cuda_getAllocatorBackend", lambda _: "cualloc")
    _wrap(torch.UntypedStorage, "_share_cuda_", send)
    _receiving.attach()


def _wrap(owner: object, name: str, wrapper: Callable[..., Any]) -> None:
    """Passes calls to the wrapper, with the original first. Not every release has every name."""
    if original := getattr(owner, name, None):
        setattr(owner, name, functools.wraps(original)(lambda *args, **options: wrapper(original, *args, **options)))
