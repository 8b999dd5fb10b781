"""Installs cualloc as soon as this process has imported torch.

The launcher puts this folder on PYTHONPATH, so every Python below it runs this file as it starts. It imports torch for
nobody: most helper processes never need it, and a script may first set variables that torch reads as it loads.
"""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

_HERE = os.path.dirname(os.path.abspath(__file__))


class _Finder:
    """Stays on sys.meta_path until torch has run, since libraries also look for torch without importing it."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name == "cualloc_torch":  # the launcher's own copy, which need not be on this process's path
            return PathFinder.find_spec(name, [os.path.dirname(os.path.dirname(_HERE))])
        if name != "torch":
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec is not None and spec.loader is not None:
            run = spec.loader.exec_module

            def run_and_install(module: ModuleType) -> None:
                run(module)
                if self in sys.meta_path:
                    self.install()

            spec.loader.exec_module = run_and_install  # type: ignore[method-assign]
        return spec

    def install(self) -> None:
        import cualloc_torch
        from cualloc_torch import _metrics

        sys.meta_path.remove(self)
        try:
            cualloc_torch.install()
        except RuntimeError as error:
            sys.exit(str(error))  # a script that guards its import of torch must not go on without cualloc
        _metrics.serve_if_asked()


def _run_hidden_sitecustomize() -> None:
    """Runs the sitecustomize that Python would have run without this one, if there is any."""
    spec = PathFinder.find_spec(__name__, [folder for folder in sys.path if os.path.abspath(folder) != _HERE])
    if spec is not None and spec.loader is not None:
        sys.modules[__name__] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[__name__])


sys.meta_path.insert(0, _Finder())
_run_hidden_sitecustomize()
