"""Compiles against the installed PyTorch, with no CUDA toolkit and without opening the GPU.

compile.py shim          what cualloc_torch.install() would otherwise compile in the first timed process
compile.py timer FILE    laps.cpp
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import cualloc_torch
import torch

HERE = Path(__file__).parent


def loaded(stem: str) -> Path:
    """Returns a library that PyTorch has loaded. pip and conda keep them in different places."""
    match = re.search(rf"/.*/{stem}(-\w+)?\.so[.\d]*$", Path("/proc/self/maps").read_text(), re.MULTILINE)
    if match is None:
        sys.exit(f"PyTorch {torch.__version__} has not loaded {stem}; is it a build for CUDA?")
    return Path(match[0])


def timer(output: str) -> None:
    libraries = [loaded(stem) for stem in ("libc10_cuda", "libc10", "libcudart")]
    stand_ins = HERE / "cualloc_torch"  # for the toolkit's headers
    headers = [Path(torch.__file__).with_name("include"), libraries[0].parent.with_name("include")]
    major, minor = map(int, torch.__version__.split(".")[:2])
    command = [
        *shlex.split(os.environ.get("CXX") or "c++"),
        *("-O2", "-DNDEBUG", "-std=c++20", "-pthread", "-o", output, str(HERE / "laps.cpp"), f"-I{stand_ins}"),
        f"-DCUALLOC_TORCH={major}{minor:02}",
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *(f"-isystem{folder}" for folder in headers),
        *map(str, libraries),
        *(f"-Wl,-rpath,{library.parent}" for library in libraries),
        "-Wl,--allow-shlib-undefined",
    ]
    if subprocess.run(command, check=False).returncode != 0:
        sys.exit(f"{command[0]} failed")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["shim"]:
            cualloc_torch.install()
        case ["timer", output]:
            timer(output)
        case _:
            sys.exit(__doc__)
