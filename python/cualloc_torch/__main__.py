"""Runs an unchanged script on cualloc, with the Python processes that it starts.

This process becomes a new Python with _startup on its PYTHONPATH. So the script has the arguments, __main__, signals
and exit status that it would have without the launcher, and its children inherit the path.
"""

import argparse
import importlib.util
import os
import sys
from pathlib import Path

from ._metrics import LAST_PORT, PORT_VARIABLE


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m cualloc_torch",
        usage="%(prog)s [--metrics-port PORT] (SCRIPT | -m MODULE) [ARGUMENT ...]",
        description="Runs a PyTorch program, and the Python processes that it starts, on cualloc.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--metrics-port",
        type=_port,
        metavar="PORT",
        help="each process that uses CUDA serves /metrics on 127.0.0.1, at the first free port from "
        "PORT + LOCAL_RANK; 0 picks any",
    )
    parser.add_argument("-m", dest="module", action="store_true", help="run a module, as python -m does")
    parser.add_argument("program", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.program:
        parser.error("name a script, or a module with -m")
    if sys.flags.ignore_environment or sys.flags.no_site:
        sys.exit("cualloc: the launcher works through PYTHONPATH and site, which python -E, -I and -S turn off")
    if importlib.util.find_spec("torch") is None:
        sys.exit(f"cualloc: PyTorch is not installed for {sys.executable}; install a CUDA build of it first")

    path = [str(Path(__file__).with_name("_startup")), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, path))
    if options.metrics_port is not None:
        os.environ[PORT_VARIABLE] = str(options.metrics_port)
    program = ["-m", *options.program] if options.module else options.program
    os.execv(sys.executable, [sys.executable, *_python_options(), *program])


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > LAST_PORT:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 0 to {LAST_PORT}")
    return int(text)


def _python_options() -> list[str]:
    """Returns what stood between python and -m cualloc_torch, such as torchrun's -u."""
    *options, last = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    if not last.startswith("-"):
        last = options.pop()
    joined = last.partition("m")[0]  # as in -um
    return options if joined == "-" else [*options, joined]


if __name__ == "__main__":
    main()
