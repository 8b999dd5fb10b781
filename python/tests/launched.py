"""Programs for test_launcher.py and .ci/engines/pip that know nothing of cualloc. The first argument names one."""

import multiprocessing
import os
import re
import subprocess
import sys
import urllib.request


def fit(label: str) -> None:
    """Keeps a small tensor in a large freed block, and then needs 160 of the card's 256 MiB."""
    import torch

    def empty(mib: int) -> torch.Tensor:
        return torch.empty(mib << 20, dtype=torch.uint8, device="cuda")

    empty(150)
    kept = [empty(10), empty(150)]
    sys.stdout.write(f"{label} holds {sum(tensor.nbytes for tensor in kept) >> 20} MiB\n")
    sys.stdout.flush()
    if "FIRST_PORT" in os.environ:
        port = int(os.environ["FIRST_PORT"]) + int(os.environ["LOCAL_RANK"])
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{port}/metrics", timeout=60) as response:
            text = response.read().decode()
        assert sum(map(float, re.findall(r"^cualloc_allocated_bytes\S* (.*)", text, re.MULTILINE))) == 160 << 20, text


def family() -> None:
    import torch

    children = [multiprocessing.get_context(method).Process(target=fit, args=(method,)) for method in ("fork", "spawn")]
    for child in children:
        child.start()
    subprocess.run([sys.executable, __file__, "subprocess"], cwd="/", check=True)
    for child in children:
        child.join()
    assert not torch.cuda.is_initialized()
    fit("parent")


if __name__ == "__main__":
    if sys.argv[1] == "family":
        family()
    else:
        fit(sys.argv[1] + os.environ.get("LOCAL_RANK", ""))
