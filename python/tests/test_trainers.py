"""Runs trainers.py on PyTorch's own allocator and on ours, and compares their reports. See .ci/engines/capi."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, ClassVar

ENVIRONMENT = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "TRANSFORMERS_OFFLINE": "1",
    "CUALLOC_CONF": "",
    "MOCKCUDA_DEVICES": "1",
    "MOCKCUDA_BYTES": str(4 << 30),  # from_pretrained leaves 1.2 GiB alone
}


def report_on(allocator: str) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        result = subprocess.run(
            [sys.executable, Path(__file__).with_name("trainers.py"), allocator, folder],
            env=os.environ | ENVIRONMENT | {"HF_HOME": folder},
            capture_output=True,
            text=True,
            timeout=300,
            check=False,
        )
        if result.returncode != 0 or "violation" in result.stderr or "ERROR cualloc" in result.stderr:
            raise AssertionError(f"on {allocator}'s allocator, status {result.returncode}:\n{result.stderr}")
        return json.loads(Path(folder, "report.json").read_text())


def figures(rows: list[dict[str, float]], counter: str) -> list[float]:
    return [value for row in rows for name, value in row.items() if name.endswith("/" + counter)]


class Trainers(unittest.TestCase):
    theirs: ClassVar[Any]
    ours: ClassVar[Any]

    @classmethod
    def setUpClass(cls) -> None:
        with ThreadPoolExecutor() as pool:
            cls.theirs, cls.ours = pool.map(report_on, ["pytorch", "cualloc"])

    def test_the_runs_have_different_allocators(self) -> None:
        self.assertEqual(self.theirs["backend"], "native")
        self.assertNotEqual(self.ours["backend"], "native")

    def test_device_map_auto_puts_the_weights_on_the_card(self) -> None:
        loaded = self.ours["load"]
        self.assertEqual(loaded["devices"], ["cuda"])
        self.assertTrue(loaded["weights_are_equal"])
        self.assertGreaterEqual(loaded["allocated"], loaded["weight_bytes"])
        self.assertEqual(loaded, self.theirs["load"])

    def test_trainer_reports_the_same_memory(self) -> None:
        for name in "init_mem_gpu_alloc", "train_mem_gpu_alloc", "train_mem_gpu_peaked", "eval_mem_gpu_peaked":
            self.assertGreater(self.theirs["train"][name + "_delta"], 0, name)
        self.assertEqual(self.ours["train"], self.theirs["train"])

    def test_device_stats_monitor_logs_the_same_memory(self) -> None:
        ours, theirs = self.ours["monitor"], self.theirs["monitor"]
        self.assertEqual(len(ours), len(theirs))
        for our_row, their_row in zip(ours, theirs, strict=True):
            self.assertLessEqual(their_row.keys(), our_row.keys())
        for counter in "allocated_bytes.all.current", "allocated_bytes.all.peak", "requested_bytes.all.current":
            self.assertEqual(len(figures(theirs, counter)), 6, "before and after each of three steps")
            self.assertEqual(figures(ours, counter), figures(theirs, counter), counter)
        allocated, reserved = figures(ours, "allocated_bytes.all.current"), figures(ours, "reserved_bytes.all.current")
        for in_use, held in zip(allocated, reserved, strict=True):
            self.assertTrue(0 < in_use <= held, (in_use, held))

    def test_distributed_data_parallel_gives_the_right_gradients(self) -> None:
        for report in self.theirs, self.ours:
            self.assertEqual(report["distribute"]["gradients"], [[4], [8], [12]])

    def test_a_collective_keeps_its_input(self) -> None:
        for report in self.theirs, self.ours:
            self.assertEqual(report["distribute"]["gathered"], [1])
