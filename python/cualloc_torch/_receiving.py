"""Opens a tensor that lies on another process's pages. capi/torch_share.go is the other end.

PyTorch's own handles cannot describe pages of mixed sizes. This uses only the driver, so it works whichever
allocator the receiver has. PyTorch's count of references keeps the sender's memory, as for any tensor.
"""

import contextlib
import ctypes
import functools
import json
import os
import socket
from collections.abc import Callable
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from typing import Any

import torch

PREFIX = b"cualloc's pages "  # of a handle, as in sending.cpp
_POSIX_DESCRIPTOR, _ON_DEVICE, _READ_WRITE = 1, 1, 3  # from cuda.h
_PATIENCE = 60  # seconds. A forked child can keep a dead sender's socket open.


class Handle(bytes):
    """Prepares the process that unpickles it, which may not have installed cualloc."""

    def __reduce__(self) -> tuple[Callable[[bytes], "Handle"], tuple[bytes]]:
        return _arrive, (bytes(self),)


def _arrive(handle: bytes) -> Handle:
    attach()
    return Handle(handle)


@functools.cache
def attach() -> None:
    original = torch.UntypedStorage._new_shared_cuda

    def receive(device: int, handle: bytes, *rest: Any) -> Any:
        on_pages = isinstance(handle, bytes) and handle.startswith(PREFIX)
        return (_open if on_pages else original)(device, handle, *rest)

    torch.UntypedStorage._new_shared_cuda = staticmethod(receive)


class _Owner:
    """Lives as long as the memory of the storage that is made from it."""

    def __init__(self) -> None:
        self.undo = contextlib.ExitStack()
        self.process = os.getpid()
        self.__cuda_array_interface__: dict[str, Any] = {}

    def __del__(self) -> None:
        if os.getpid() == self.process:  # a forked child would let the sender reuse what its parent still has
            self.undo.close()


def _open(
    device: int, handle: bytes, size: int, offset: int, counter: bytes, slot: int, event: bytes, wait: bool
) -> torch.UntypedStorage:
    owner = _Owner()
    owner.undo.callback(torch.UntypedStorage._release_ipc_counter_cuda, counter, slot)
    try:
        address = _map(json.loads(handle.removeprefix(PREFIX)), device, owner.undo) + offset
        if wait:
            torch.cuda.Event.from_ipc_handle(device, event).wait(torch.cuda.current_stream(device))
        owner.__cuda_array_interface__ = {"data": (address, False), "shape": (size,), "typestr": "|u1", "version": 2}
        tensor = torch.as_tensor(owner, device=torch.device("cuda", device))
        if tensor.data_ptr() != address:  # PyTorch made a copy
            raise RuntimeError(f"they are not on device {device}")
    except (OSError, RuntimeError) as error:
        owner.undo.close()
        raise RuntimeError(
            f"cualloc: cannot open the pages of a tensor from another process: {error}. The sender must be running, "
            "in this network namespace. To send no pages, set expandable_segments:False in its CUALLOC_CONF"
        ) from error
    owner.undo.callback(_call, device, "cuCtxSynchronize")  # unmapping does not wait
    return tensor.untyped_storage()


def _map(pages: dict[str, Any], device: int, undo: contextlib.ExitStack) -> int:
    """Returns where the first page now lies."""
    base, length, mapped = c_uint64(), c_size_t(pages["End"] - pages["Start"]), 0
    call = functools.partial(_call, device)
    call("cuMemAddressReserve", byref(base), length, c_size_t(0), c_uint64(0), c_uint64(0))
    undo.callback(call, "cuMemAddressFree", base, length)
    while mapped < length.value:
        descriptor, size = _ask(pages | {"Start": pages["Start"] + mapped})
        page, at = c_uint64(), c_uint64(base.value + mapped)
        with contextlib.ExitStack() as once_mapped:  # the mapping then holds the page
            once_mapped.callback(os.close, descriptor)
            call("cuMemImportFromShareableHandle", byref(page), c_void_p(descriptor), _POSIX_DESCRIPTOR)
            once_mapped.callback(call, "cuMemRelease", page)
            call("cuMemMap", at, c_size_t(size), c_size_t(0), page, c_uint64(0))
            undo.callback(call, "cuMemUnmap", at, c_size_t(size))
        mapped += size

    def allow(user: int) -> None:
        call("cuMemSetAccess", base, length, (c_int * 3)(_ON_DEVICE, user, _READ_WRITE), c_size_t(1))

    allow(device)
    # Enabling peer access, as PyTorch does at its first copy, does not cover pages.
    for peer in range(torch.cuda.device_count()):
        if peer != device and torch.cuda.can_device_access_peer(peer, device):
            with contextlib.suppress(RuntimeError):  # a device can have only so many peers
                allow(peer)
    return base.value


def _ask(request: dict[str, Any]) -> tuple[int, int]:
    """Returns a descriptor of one page, and the page's size."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as sender:
        sender.settimeout(_PATIENCE)
        sender.connect("\0" + request["Socket"])
        sender.send(json.dumps(request).encode())
        text, descriptors, *_ = socket.recv_fds(sender, 4096, 1)
    reply = json.loads(text or "{}")
    if not descriptors:
        raise RuntimeError(reply.get("Error") or "no file descriptor came")
    return descriptors[0], reply["Size"]


def _call(device: int, name: str, *arguments: object) -> None:
    """Calls the driver in the device's context, from any thread."""
    _check("cuCtxPushCurrent_v2", _context(device))
    try:
        _check(name, *arguments)
    finally:
        _check("cuCtxPopCurrent_v2", byref(c_void_p()))


def _check(name: str, *arguments: object) -> None:
    if status := getattr(_driver(), name)(*arguments):
        raise RuntimeError(f"{name} gave CUDA error {status}")


@functools.cache
def _context(device: int) -> c_void_p:
    torch.cuda.init()
    handle, context = c_int(), c_void_p()
    _check("cuDeviceGet", byref(handle), device)
    _check("cuDevicePrimaryCtxRetain", byref(context), handle)  # for good, as PyTorch does
    return context


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")
