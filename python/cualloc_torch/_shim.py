"""Compiles the package's C++ against the installed PyTorch, once for each version of either.

PyTorch's allocator interface changes in nearly every release, so no compiled shim can be shipped.
"""

import contextlib
import fcntl
import hashlib
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

OLDEST, NEWEST = (2, 5), (2, 14)  # CI compiles against the headers of both
_PACKAGE = Path(__file__).parent
_LIBRARIES = ("libc10.so", "libc10_cuda.so", "libtorch_cuda.so")  # these bring the CUDA runtime, wherever it is kept


def build() -> Path:
    """Returns the path of the compiled shim, in the user's cache."""
    import torch

    version = str(torch.__version__)
    release = supported_release(version)
    package = Path(torch.__file__).parent
    libraries = [(package / "lib" / name).resolve() for name in _LIBRARIES]
    # pip keeps the headers in the package. conda keeps them, and the libraries, in the environment.
    folders = [package / "include", libraries[0].parent.parent / "include"]
    include = next((folder for folder in folders if (folder / "c10" / "util" / "Exception.h").exists()), None)
    if include is None:
        raise RuntimeError(f"cualloc: PyTorch's C++ headers are in neither {folders[0]} nor {folders[1]}")
    abi = f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"
    return cached(
        [*flags(include, release), abi, "-O2", "-shared", "-fPIC", "-Wl,--no-as-needed", *map(str, libraries)],
        f"{version} {torch.version.git_version}",
    )


def supported_release(version: str) -> tuple[int, ...]:
    """Returns (2, 11) for "2.11.0+cu130"."""
    release = tuple(map(int, re.findall(r"\d+", version)[:2]))
    if not OLDEST <= release <= NEWEST:
        age, remedy = ("old", "PyTorch") if release < OLDEST else ("new", "cualloc")
        known = " to ".join(f"{major}.{minor}" for major, minor in (OLDEST, NEWEST))
        raise RuntimeError(f"cualloc: PyTorch {version} is too {age}, as this cualloc is for {known}; upgrade {remedy}")
    return release


def flags(include: Path, release: tuple[int, ...]) -> list[str]:
    """Returns the compiler's arguments for the PyTorch whose headers are in the folder."""
    major, minor = release
    return ["-std=c++2a", f"-DCUALLOC_TORCH={major}{minor:02}", "-isystem", str(include)]


def compile_sources(arguments: list[str]) -> None:
    """Compiles every .cpp as one unit, since nearly all the time goes into PyTorch's headers."""
    unit = "".join(f'#include "{source.name}"\n' for source in sorted(_PACKAGE.glob("*.cpp")))
    command = [*_compiler(), "-I", str(_PACKAGE), "-x", "c++", "-", "-x", "none", *arguments]
    # Quoted includes of standard input are first sought in the working folder.
    result = subprocess.run(command, input=unit.encode(), cwd=_PACKAGE, capture_output=True, check=False)
    if result.returncode != 0:
        raise RuntimeError(f"cualloc: {shlex.join(command)} failed:\n{result.stderr.decode(errors='replace')}")


def cached(arguments: list[str], torch_build: str) -> Path:
    """Returns the shim that these arguments give, which only the first process to ask compiles."""
    sources = [path.read_bytes() for path in sorted(_PACKAGE.rglob("*")) if path.suffix in (".cpp", ".h")]
    digest = hashlib.sha256(repr((sources, arguments, torch_build)).encode()).hexdigest()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "cualloc" / "shim"
    shim = cache / f"{digest[:16]}.so"
    if shim.exists():
        return shim
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with open(shim.with_suffix(".lock"), "ab") as lock:
            # The lock only saves work, and some clusters' file systems have none. The rename makes it safe.
            with contextlib.suppress(OSError):
                fcntl.flock(lock, fcntl.LOCK_EX)
            if not shim.exists():
                with tempfile.TemporaryDirectory(dir=cache) as work:
                    output = Path(work) / shim.name
                    compile_sources([*arguments, "-o", str(output)])
                    output.replace(shim)
    except OSError as error:
        raise RuntimeError(f"cualloc: cannot build {shim} (XDG_CACHE_HOME chooses the folder): {error}") from error
    return shim


def _compiler() -> list[str]:
    named = shlex.split(os.environ.get("CXX", ""))
    for name, *options in [named] if named else [["c++"], ["g++"], ["clang++"]]:
        found = shutil.which(name)
        if found:
            return [os.path.abspath(found), *options]
    missing = f"CXX names {named[0]}, which is not there" if named else "there is none on PATH; install g++, or set CXX"
    raise RuntimeError(f"cualloc: the first use with a PyTorch needs a C++ compiler, and {missing}")
