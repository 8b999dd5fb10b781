"""Finding a compiler, checking PyTorch's version, and sharing the cache of shims."""

import os
import shlex
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from unittest import mock

from cualloc_torch import _shim

# It is slow, and its output is there long before it is whole.
COMPILER = """#!/bin/sh
for output; do :; done
echo run >>"$XDG_CACHE_HOME/runs"
printf half >"$output"
sleep 0.5
[ -z "$REFUSE" ] || { echo "$REFUSE" >&2; exit 1; }
printf whole >"$output"
"""
RANK = f"import runpy; print(runpy.run_path({_shim.__file__!r})['cached']([], 'a build').read_text())"
NO_LOCKS = "import fcntl, os; fcntl.flock = lambda *_: os.close(-1); "


class Building(unittest.TestCase):
    def setUp(self) -> None:
        self.cache = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="a cache ")))
        compiler = self.cache / "compiler"
        compiler.write_text(COMPILER)
        compiler.chmod(0o755)
        self.enterContext(mock.patch.dict(os.environ, XDG_CACHE_HOME=str(self.cache), CXX=shlex.quote(str(compiler))))

    def run_ranks(self, code: str) -> None:
        ranks = [subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) for _ in range(3)]
        self.assertEqual([rank.communicate()[0] for rank in ranks], ["whole\n"] * 3)

    def test_ranks_that_start_together_compile_once(self) -> None:
        self.run_ranks(RANK)
        self.assertEqual((self.cache / "runs").read_text(), "run\n")

    def test_without_locks_no_rank_sees_half_a_shim(self) -> None:
        self.run_ranks(NO_LOCKS + RANK)

    def test_a_failure_is_shown_and_not_kept(self) -> None:
        with mock.patch.dict(os.environ, REFUSE="no such header"), self.assertRaisesRegex(RuntimeError, "such header"):
            _shim.cached([], "a build")
        self.assertEqual(_shim.cached([], "a build").read_text(), "whole")

    def test_only_a_new_pytorch_needs_the_compiler(self) -> None:
        shim = _shim.cached([], "a build")
        with mock.patch.dict(os.environ, CXX="", PATH=str(self.cache)):
            self.assertEqual(_shim.cached([], "a build"), shim)
            with self.assertRaisesRegex(RuntimeError, r"^cualloc: .* needs a C\+\+ compiler, .* install g\+\+.*$"):
                _shim.cached([], "another build")
        with mock.patch.dict(os.environ, CXX="gone -O1"), self.assertRaisesRegex(RuntimeError, "CXX names gone,"):
            _shim.cached([], "another build")

    def test_a_cache_that_cannot_be_written(self) -> None:
        (self.cache / "cualloc").touch()
        with self.assertRaisesRegex(RuntimeError, "XDG_CACHE_HOME chooses the folder"):
            _shim.cached([], "a build")

    def test_versions(self) -> None:
        for version, release in {"2.9.1": (2, 9), "2.11.0+cu130": (2, 11), "2.10.0a0+b558c98.nv25.11": (2, 10)}.items():
            self.assertEqual(_shim.supported_release(version), release)
        too_old, too_new = f"2.{_shim.OLDEST[1] - 1}.1", f"2.{_shim.NEWEST[1] + 1}.0.dev20270101"
        for version, age in {"1.13.1": "old", too_old: "old", too_new: "new", "3.0.0": "new"}.items():
            with self.assertRaisesRegex(RuntimeError, f"^cualloc: PyTorch {version} is too {age}, .*$"):
                _shim.supported_release(version)
