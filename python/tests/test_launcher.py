"""python -m cualloc_torch. launched.py runs out of memory in any process that is left on PyTorch's allocator."""

import contextlib
import io
import os
import socket
import subprocess
import sys
import tempfile
import unittest
import venv
from pathlib import Path
from unittest import mock

from cualloc_torch import _metrics
from cualloc_torch.__main__ import main

LAUNCHER = ("-m", "cualloc_torch")
SCRIPT = str(Path(__file__).with_name("launched.py"))
SHOW = """
import sys
print(__name__, sys.argv, sys.path[0], sys.flags, sys.stdout.write_through, sys.warnoptions, sys.stdin.read())
print("torch" in sys.modules, getattr(sys, "customized", None))
sys.exit(7)
"""


def free_ports(count: int) -> int:
    """Returns the first of some ports in a row."""
    while True:
        with contextlib.suppress(OSError, OverflowError), contextlib.ExitStack() as held:
            first: int = held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for port in range(first + 1, first + count):
                held.enter_context(socket.create_server(("127.0.0.1", port)))
            return first


class Launcher(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def python(self, *arguments: str, **variables: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [sys.executable, *arguments],
            env=os.environ | {"MOCKCUDA_BYTES": str(256 << 20)} | variables,
            cwd=self.folder,
            input="typed",
            capture_output=True,
            text=True,
            timeout=300,
            check=False,
        )

    def assert_all_fit(self, result: subprocess.CompletedProcess[str], *labels: str) -> None:
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertCountEqual(result.stdout.splitlines(), [f"{label} holds 160 MiB" for label in labels], result.stderr)

    def test_a_program_starts_as_it_would_without(self) -> None:
        (self.folder / "site").mkdir()
        (self.folder / "site" / "sitecustomize.py").write_text("import sys; sys.customized = True")
        (self.folder / "show.py").write_text(SHOW)
        path = os.pathsep.join([str(self.folder / "site"), os.environ["PYTHONPATH"]])
        for plain, launched in [
            (["-u", "-W", "error", "-m", "show"], ["-u", "-W", "error", *LAUNCHER, "-m", "show"]),
            (["-O", "show.py"], ["-Omcualloc_torch", "--", "show.py"]),
        ]:
            with self.subTest(launched):
                arguments = ["--help", "-m", "--", "--metrics-port", "a b", ""]
                want, got = (self.python(*start, *arguments, PYTHONPATH=path) for start in (plain, launched))
                self.assertIn("False True", want.stdout)
                self.assertEqual((got.returncode, got.stdout, got.stderr), (7, want.stdout, want.stderr))

    def test_children_of_every_kind(self) -> None:
        self.assert_all_fit(self.python(*LAUNCHER, SCRIPT, "family"), "fork", "spawn", "subprocess", "parent")

    def test_each_rank_of_torchrun_serves_its_metrics(self) -> None:
        port = free_ports(3)
        torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", f"--master-port={port + 2}"]
        result = self.python(*LAUNCHER, f"--metrics-port={port}", *torchrun, SCRIPT, "rank", FIRST_PORT=str(port))
        self.assert_all_fit(result, "rank0", "rank1")
        self.assertEqual(result.stderr.count("serves its metrics at http://127.0.0.1:"), 2, result.stderr)

    def test_a_port_that_is_taken_is_passed_over(self) -> None:
        port = free_ports(2)
        with _metrics._listen(port), _metrics._listen(port) as second:
            self.assertEqual(second.server_address, ("127.0.0.1", port + 1))

    def test_a_script_that_installs_it_itself(self) -> None:
        code = "import cualloc_torch, launched; cualloc_torch.install(); launched.fit('script')"
        (self.folder / "own.py").write_text(f"import sys; sys.path.append({str(Path(SCRIPT).parent)!r}); {code}")
        self.assert_all_fit(self.python(*LAUNCHER, "own.py"), "script")

    def test_a_failure_to_install_is_one_sentence_and_stops_the_script(self) -> None:
        guarded = (
            "import importlib.util as u\nu.find_spec('torch')\ntry: import torch\nexcept Exception: pass\nprint(1)"
        )
        (self.folder / "guarded.py").write_text(guarded)
        result = self.python(*LAUNCHER, "guarded.py", XDG_CACHE_HOME=str(self.folder), CXX="gone")
        self.assertEqual((result.returncode, result.stdout), (1, ""))
        self.assertRegex(result.stderr, r"\Acualloc: [^\n]* needs a C\+\+ compiler[^\n]*\n\Z")

    def test_without_pytorch_one_sentence_says_so(self) -> None:
        venv.create(self.folder, symlinks=True)
        command = [self.folder / "bin" / "python", *LAUNCHER, SCRIPT]
        result = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
        self.assertEqual((result.returncode, result.stdout), (1, ""))
        self.assertRegex(result.stderr, r"\Acualloc: PyTorch is not installed[^\n]*\n\Z")

    def test_bad_arguments(self) -> None:
        for arguments, message in [
            ([], "name a script"),
            (["-m"], "name a script"),
            (["--metrics-port", "65536", "show.py"], "'65536' is not a port"),
        ]:
            with mock.patch("sys.argv", ["", *arguments]), contextlib.redirect_stderr(io.StringIO()) as errors:
                self.assertRaises(SystemExit, main)
            self.assertIn(message, errors.getvalue())
