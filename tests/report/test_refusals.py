"""The gate on counts passes only what it has seen."""

import dataclasses

import pytest

from compat_nvtx.cli import main
from compat_nvtx.record import storing
from compat_nvtx.record.costs import Costs, Growth, Held, Kernel, Measured, Memory, Source
from compat_nvtx.record.rows import Origin
from support.records import record_of_steps

MIB = 1 << 20
MATMUL = Kernel("aten::mm", (), (), ("float32",), "cpu", 1, 1000, 100, 1.0, ("job.py:3",))
FFT = dataclasses.replace(MATMUL, name="aten::_fft_r2c", flops=None)


def record(kernels=(MATMUL,), peak=100 * MIB, origin=None, margin=0, growth=None, **costs):
    base = record_of_steps({"model": 1, "loss": 1}, around=(), origin=origin or Origin(threads=1))
    measured = Measured(1000, 100, (), True, 1, None, calls_in_step=1)
    model, loss = (dataclasses.replace(row, kernels=(), measured=measured) for row in base.rows)
    model = base.rows[0] if kernels is None else dataclasses.replace(model, kernels=kernels)
    memory = Memory(0, Held(("model",), peak), (), (), margin=margin, growth=growth)
    sources = (Source("job.py:3", "x @ x"),)
    return dataclasses.replace(base, rows=(model, loss), costs=Costs(memory=memory, sources=sources, **costs))


@pytest.fixture
def gate(tmp_path, capsys):
    def status_and_output(before, after):
        storing.save_json(tmp_path / "a.json", before)
        storing.save_json(tmp_path / "b.json", after)
        status = main(
            ["compare", str(tmp_path / "a.json"), str(tmp_path / "b.json"), "--costs", "--fail-above=0"]
        )
        return status, "".join(capsys.readouterr())

    return status_and_output


@pytest.mark.parametrize(
    ("after", "words"),
    [
        (record(origin=Origin(exit_status=1)), "B failed, with exit status 1"),
        (record(is_partial=True), "stopped early"),
        (record(kernels=None), "B did not measure model"),
        (record(kernels=(FFT,)), "aten::_fft_r2c, whose FLOPs are not known"),
        (record(counting=1), "Record the baseline again"),
        (record(peak=101 * MIB, origin=Origin(threads=4)), "threads: 1 in A, and 4 in B"),
        (record(kernels=(dataclasses.replace(MATMUL, flops=-1),)), "negative counts"),
    ],
)
def test_it_gives_no_verdict(gate, after, words):
    status, output = gate(record(), after)
    assert status == 2 and words in output


def test_what_neither_side_knows_passes(gate):
    assert gate(record(kernels=(MATMUL, FFT)), record(kernels=(MATMUL, FFT)))[0] == 0


def test_an_estimated_peak_fails_only_beyond_its_margin(gate):
    assert gate(record(), record(peak=103 * MIB, margin=6 * MIB))[0] == 0
    assert gate(record(), record(peak=110 * MIB, margin=6 * MIB))[0] == 1


def test_a_new_leak_fails_with_its_line(gate):
    leaking = record(growth=Growth(Held(("model",), MIB, "job.py:3"), is_exact=True))
    status, output = gate(record(), leaking)
    assert status == 1 and "memory growth +1 MiB in model\n        job.py:3  x @ x" in output
    assert gate(leaking, leaking)[0] == 0


def test_a_gain_has_its_line_too(gate):
    status, output = gate(record(kernels=(MATMUL.times(3),)), record())
    assert status == 0 and "FLOPs -2 k in model\n        job.py:3  x @ x" in output
