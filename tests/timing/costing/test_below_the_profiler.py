"""Costs of a GPU whose allocator and tracer are stand-ins. All above them is torch's real profiler."""

import shutil
import sys
import textwrap

import pytest

from compat_nvtx.record import storing
from compat_nvtx.report import text
from compat_nvtx.report.document import Options
from compat_nvtx.report.overview import document_of
from support import device_tracer, processes
from support.versions import needs

pytestmark = [
    pytest.mark.modes("on"),
    pytest.mark.skipif(sys.platform != "linux" or not shutil.which("c++"), reason="it builds a plug-in"),
    needs("torch>=2.13", "Kineto's interface for tracers differs between releases"),
]
MIB, GIB = 1 << 20, 1 << 30
START = """
import time, torch
from compat_nvtx import NVTXRangeDecorator as R, timing
from support.device_tracer import allocate, plug_in
tracer, x = plug_in({built!r}, "NVIDIA H100 80GB HBM3"), torch.ones(64, 64)
tracer.give_kernel(b"aten::mm", b"gemm", 100_000)
with timing.costs():
{body}
timing.write_json("t.json")
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return device_tracer.build(tmp_path_factory.mktemp("tracer"))


@pytest.fixture
def record_of(built, tmp_path):
    def record(body):
        source = START.format(built=str(built), body=textwrap.indent(textwrap.dedent(body), "    "))
        processes.python(
            source, on=True, cwd=tmp_path, path=[device_tracer.__file__.rpartition("/support/")[0]]
        )
        return storing.load(tmp_path / "t.json")

    return record


def table_of(record):
    return text.render(document_of(record, Options()))


def test_frees_outside_ops_and_overhead_records(record_of):
    record = record_of("""
    with R("chain"):
        start = tracer.now()
        time.sleep(0.002)
        tracer.note_overhead(start + 100_000, start + 1_000_000)
        for number in range(50):
            allocate(4096 + number, 1 << 20, 101 << 20)
            x @ x
            allocate(4096 + number, -1 << 20, 100 << 20)
    """)
    (row,) = record.rows
    assert [(each.name, each.device, each.count, each.time_ms) for each in row.kernels] == [
        ("aten::mm", "cuda", 50, 5)
    ]
    assert (row.flops, row.peak_bytes, row.kept_bytes) == (100 * 64**3, MIB, 0)
    assert (record.costs.memory.before, record.costs.memory.peak.size) == (100 * MIB, 101 * MIB)


def test_kernels_with_the_ids_of_ops_and_calls_of_other_threads(record_of):
    convolution, products, extension = record_of("""
    with R("convolution"):
        torch.conv2d(torch.ones(1, 3, 8, 8), torch.ones(4, 3, 2, 2), stride=2)
    with R("products"):
        start = tracer.now()
        for _ in range(200):
            x @ x
        span = tracer.now() - start
        for part in range(40):
            begins = start + span * part // 40
            tracer.note_other_threads_call(begins, begins + span // 50)
    with R("extension"):
        tracer.take_ids_of_ops()
        for _ in range(60):
            tracer.launch(b"void own::kernel", 1000)
    """).rows
    assert (convolution.flops, products.flops) == (2 * 16 * 48, 400 * 64**3)
    assert [(each.name, each.count, each.flops) for each in extension.kernels] == [
        ("void own::kernel", 60, None)
    ]


def test_each_device_has_its_level_and_each_op_its_peak(record_of):
    record = record_of("""
    tracer.give_kernel(b"aten::convolution", b"implicit_gemm", 50_000)
    with R("two"):
        allocate(1, 1 << 30, 11 << 30, device=0)
        allocate(2, 2 << 30, 62 << 30, device=1)
        x @ x
        torch.conv2d(torch.ones(1, 3, 8, 8), torch.ones(4, 3, 2, 2))
    """)
    table = table_of(record)
    assert record.rows[0].peak_bytes == 2 * GIB
    assert "62 GiB on cuda:1" in table and "on cuda:0 is 11 GiB" in table
    peaks = {each.name: each.kind_of_peak for each in record.rows[0].kernels if each.flops}
    assert peaks == {"aten::mm": "float32", "aten::convolution": "tf32"}
    assert "67 TFLOP/s in float32, 494 TFLOP/s in tf32" in table


def test_transfers_and_communication_are_bounds_of_their_own(record_of):
    record = record_of("""
    tracer.give_kernel(b"aten::copy_", b"Memcpy HtoD (Pageable -> Device)", 900_000_000)
    with R("upload"):
        x.copy_(x + 1)
    with R("gradients"):
        tracer.launch(b"ncclDevKernel_AllReduce", 900_000_000)
    """)
    lines, gradients = table_of(record).splitlines(), record.rows[1]
    assert record.costs.device == "cuda" and gradients.flops == 0
    assert any(line.startswith("upload") and "transfer" in line for line in lines)
    assert any(line.startswith("gradients") and "communication" in line for line in lines)
