"""Adds what Go builds to the Python package: libcualloc.so beside the module, and the command among the scripts."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from setuptools import Command, Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext


def go_build(package: str, output: Path, *flags: str, cgo: bool) -> None:
    command = ["go", "build", "-ldflags=-s -w", *flags, "-o", str(output.absolute()), package]
    subprocess.run(command, env=os.environ | {"CGO_ENABLED": str(int(cgo)), "GOWORK": "off"}, check=True)


def check_tools() -> None:
    if sys.platform != "linux":
        sys.exit("cualloc: the Python package is for Linux only")
    if not shutil.which("go"):
        sys.exit("cualloc: building from source needs Go 1.26 or later, and there is no go on PATH")
    compiler = subprocess.run(["go", "env", "CC"], stdout=subprocess.PIPE, text=True, check=True).stdout.strip()
    if not shutil.which(shlex.split(compiler)[0]):
        sys.exit(f"cualloc: building from source needs a C compiler, and there is no {compiler} on PATH")


class BuildLibrary(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        return os.path.join(*fullname.split(".")) + ".so"

    def build_extension(self, ext: Extension) -> None:
        check_tools()
        library = Path(self.get_ext_fullpath(ext.name))
        go_build("./cmd/libcualloc", library, "-buildmode=c-shared", cgo=True)
        library.with_suffix(".h").unlink(missing_ok=True)  # cgo's; the library's header is capi/cualloc.h


class BuildCommands(Command):
    """Takes each script for a Go package."""

    def initialize_options(self) -> None:
        self.build_dir: str | None = None

    def finalize_options(self) -> None:
        self.set_undefined_options("build", ("build_scripts", "build_dir"))

    def run(self) -> None:
        for package in self.distribution.scripts:
            go_build(package, Path(str(self.build_dir), Path(package).name), cgo=False)

    def get_source_files(self) -> list[str]:
        return []


class PlatformWheel(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]  # the library uses nothing of Python's


# In a lasting folder, a source that has since been deleted would get into the next wheel, and into the shim.
with tempfile.TemporaryDirectory() as build:
    setup(
        scripts=["./cmd/cualloc"],
        ext_modules=[Extension("cualloc_torch.libcualloc", sources=[])],
        cmdclass={"build_ext": BuildLibrary, "build_scripts": BuildCommands, "bdist_wheel": PlatformWheel},
        options={"build": {"build_base": build}},
    )
