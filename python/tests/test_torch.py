"""Runs the programs of cases.py, which install cualloc themselves. See .ci/engines/capi."""

import unittest

import cases
from forked import run


class PyTorchOnTheMock(unittest.TestCase):
    def run_case(self, program, conf=""):
        run(program, install=False, conf=conf, mib=256)

    def test_everyday_use(self):
        self.run_case(cases.everyday)

    def test_data_is_wrong_without_record_stream(self):
        self.run_case(cases.without_record_stream)

    def test_fragmentation_stops_pytorch_and_not_pages(self):
        self.run_case(cases.fragmentation_on_pytorch)
        self.run_case(cases.fragmentation_on_cualloc)
        self.run_case(cases.fragmentation_on_cualloc, "expandable_segments:True")

    def test_a_graph_keeps_its_tensors(self):
        self.run_case(cases.capture)
        self.run_case(cases.capture, "expandable_segments:True")

    def test_record_stream_on_another_device(self):
        self.run_case(cases.default_stream_of_another_device, "expandable_segments:True")

    def test_host_overflow(self):
        self.run_case(cases.overflow, "host_overflow:1GiB")

    def test_dlpack_there_and_back(self):
        self.run_case(cases.dlpack)
