"""Wraps the two calls of PyTorch's that concern an allocator and do not reach it."""

import ctypes
import functools
import os
from typing import Any

import torch

# PyTorch returns these to their defaults whenever it is given settings that leave them out.
_RESET_KEYS = ("max_split_size_mb", "garbage_collection_threshold", "roundup_power2_divisions")


def attach(shim: ctypes.PyDLL) -> None:
    for name in "_accelerator_setAllocatorSettings", "_cuda_cudaCachingAllocator_set_allocator_settings":
        if hasattr(torch._C, name):  # it was renamed in 2.10
            _forward_settings(shim, name)
    _prepare_for_sending(shim)


def _forward_settings(shim: ctypes.PyDLL, name: str) -> None:
    original = getattr(torch._C, name)

    @functools.wraps(original)
    def set_settings(conf: str) -> None:
        original(conf)
        named = conf + os.environ.get("CUALLOC_CONF", "").lower()  # the variable wins, and would warn
        resets = [f"{key}:off" for key in _RESET_KEYS if key not in named]
        shim.cualloc_shim_configure(",".join([*resets, conf]).encode())

    setattr(torch._C, name, set_settings)


def _prepare_for_sending(shim: ctypes.PyDLL) -> None:
    original = torch.UntypedStorage._share_cuda_

    @functools.wraps(original)
    def share(storage: torch.UntypedStorage) -> Any:
        shim.cualloc_shim_prepare_to_send(ctypes.c_void_p(storage._cdata))
        return original(storage)

    torch.UntypedStorage._share_cuda_ = share
