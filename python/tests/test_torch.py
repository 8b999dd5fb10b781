"""Runs each of cases.py in a process, since PyTorch's allocator can be chosen only once. See .ci/engines/capi."""

import os
import subprocess
import sys
import unittest
from pathlib import Path


class PyTorchOnTheMock(unittest.TestCase):
    def run_case(self, name, conf="", devices=1):
        result = subprocess.run(
            [sys.executable, Path(__file__).with_name("cases.py"), name],
            env=os.environ | {"CUALLOC_CONF": conf, "MOCKCUDA_BYTES": str(256 << 20), "MOCKCUDA_DEVICES": str(devices)},
            capture_output=True,
            text=True,
            timeout=300,
            check=False,
        )
        self.assertEqual(result.returncode, 0, result.stderr)
        # A second free or deleter call would be logged.
        self.assertNotRegex(result.stderr, "a call from C failed|ERROR cualloc")

    def test_everyday_use(self):
        self.run_case("everyday")

    def test_data_is_wrong_without_record_stream(self):
        self.run_case("without_record_stream")

    def test_fragmentation_stops_pytorch_and_not_pages(self):
        self.run_case("fragmentation_on_pytorch")
        self.run_case("fragmentation_on_cualloc")
        self.run_case("fragmentation_on_cualloc", "expandable_segments:True")

    def test_a_graph_keeps_its_tensors(self):
        self.run_case("capture")
        self.run_case("capture", "expandable_segments:True")

    def test_record_stream_on_another_device(self):
        self.run_case("default_stream_of_another_device", "expandable_segments:True", devices=2)

    def test_host_overflow(self):
        self.run_case("overflow", "host_overflow:1GiB")

    def test_dlpack_there_and_back(self):
        self.run_case("dlpack")
