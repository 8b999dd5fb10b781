"""Compiles the shim against the headers of other releases of PyTorch, in the folders of CUALLOC_TORCH_HEADERS."""

import os
import re
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cualloc_torch import _shim


def release_of(include: Path) -> tuple[int, ...]:
    text = "".join(path.read_text() for path in include.glob("torch/**/version.h"))
    return _shim.supported_release(".".join(re.findall(r"#define TORCH_VERSION_M(?:AJ|IN)OR (\d+)", text)))


def compile_against(include: Path, release: tuple[int, ...]) -> None:
    # A build without CUDA has the headers of c10/cuda, but for the one that CMake writes.
    checks = ["-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE", "-fsyntax-only", "-Wall", "-Werror"]
    _shim.compile_sources([*_shim.flags(include, release), *checks])


class Releases(unittest.TestCase):
    def setUp(self) -> None:
        folders = map(Path, os.environ["CUALLOC_TORCH_HEADERS"].split(os.pathsep))
        self.headers = {release_of(include): include for include in folders}

    def test_the_shim_compiles(self) -> None:
        self.assertLessEqual({_shim.OLDEST, _shim.NEWEST}, set(self.headers))
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(compile_against, self.headers.values(), self.headers))

    def test_no_method_is_left_to_its_default(self) -> None:
        """Many defaults do nothing, and the compiler does not mind."""
        ours = "".join(path.read_text() for path in Path(_shim.__file__).parent.glob("*.[ch]*"))
        for release, include in self.headers.items():
            text = (include / "c10" / "cuda" / "CUDACachingAllocator.h").read_text()
            methods = re.findall(r"^ +virtual [^(;]*?(\w+)\(", text.partition("class CUDAAllocator ")[2], re.MULTILINE)
            self.assertIn("raw_alloc", methods)
            self.assertEqual([name for name in methods if not re.search(rf" \*?{name}\(", ours)], [], release)

    def test_the_manual_claims_these_releases(self) -> None:
        claim = "PyTorch {}.{} to {}.{}".format(*_shim.OLDEST, *_shim.NEWEST)
        self.assertIn(claim, (Path(__file__).parents[2] / "README.md").read_text())
