"""A gate passes only what it has seen."""

import dataclasses
import re

import pytest

from compat_nvtx.cli import main
from compat_nvtx.profiler.record import storing
from compat_nvtx.profiler.record.costs import (
    Costs,
    Growth,
    Held,
    Kernel,
    Measured,
    Memory,
    ProfiledStep,
    Source,
)
from compat_nvtx.profiler.record.rows import Origin
from compat_nvtx.profiler.record.step_log import Step
from compat_nvtx.profiler.report.ranks import RankReport
from support.records import record_of_steps

MIB = 1 << 20
MATMUL = Kernel("aten::mm", (), (), ("float32",), "cpu", 1, 1000, 100, 1.0, ("job.py:3",))
FFT = dataclasses.replace(MATMUL, name="aten::_fft_r2c", flops=None)


def record(kernels=(MATMUL,), peak=100 * MIB, origin=None, growth=None, **costs):
    base = record_of_steps({"model": 1, "loss": 1}, around=(), origin=origin or Origin(threads=1))
    measured = Measured(1000, 100, (), True, 1, None, calls_in_step=1)
    model, loss = (dataclasses.replace(row, kernels=(), measured=measured) for row in base.rows)
    model = base.rows[0] if kernels is None else dataclasses.replace(model, kernels=kernels)
    memory = Memory(0, Held(("model",), peak), (), (), growth=growth)
    sources = (Source("job.py:3", "x @ x"),)
    return dataclasses.replace(base, rows=(model, loss), costs=Costs(memory=memory, sources=sources, **costs))


@pytest.fixture
def gate(tmp_path, capsys):
    def status_and_output(before, after, options=("--costs",)):
        storing.save_json(tmp_path / "a.json", before)
        storing.save_json(tmp_path / "b.json", after)
        status = main(
            ["compare", str(tmp_path / "a.json"), str(tmp_path / "b.json"), *options, "--fail-above=0"]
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
        (record(counted_by="0.2"), "Record it again"),
        (record(peak=101 * MIB, origin=Origin(threads=4)), "threads: 1 in A, and 4 in B"),
        (record(kernels=(dataclasses.replace(MATMUL, flops=-1),)), "negative counts"),
    ],
)
def test_it_gives_no_verdict(gate, after, words):
    status, output = gate(record(), after)
    assert status == 2 and words in output


def test_what_neither_side_knows_passes_as_a_bound_if_its_shapes_are_the_same(gate):
    status, output = gate(record(kernels=(MATMUL, FFT)), record(kernels=(MATMUL, FFT)))
    assert status == 0 and re.search("FLOPs +>=1 k +>=1 k +the same, as far as known", output)
    larger = dataclasses.replace(FFT, shapes=((4096,),))
    assert gate(record(kernels=(MATMUL, FFT)), record(kernels=(MATMUL, larger)))[0] == 2


def test_a_note_of_both_sides_is_said_once(gate):
    output = gate(record(notes=("Shared.",)), record(notes=("Shared.", "New.")))[1]
    assert re.findall(".*(?:Shared|New).", output) == ["Both: Shared.", "B: New."]


def test_a_peak_that_is_not_known_is_not_zero(gate):
    blind = dataclasses.replace(record(), costs=Costs())
    status, output = gate(blind, record())
    assert status == 2 and "A has no peak of memory" in output
    status, output = gate(blind, blind)
    assert status == 0 and "peak memory" not in output


def test_a_trace_with_no_shapes_gives_no_verdict(gate):
    trace = record(origin=Origin(is_a_trace=True))
    status, output = gate(trace, trace)
    assert status == 2 and "record_shapes=True" in output


@pytest.mark.parametrize("options", [("--costs",), ()])
def test_a_gated_range_that_is_gone_gives_no_verdict(gate, options):
    model, loss = record().rows
    renamed = dataclasses.replace(record(), rows=(dataclasses.replace(model, path=("net",)), loss))
    status, output = gate(record(), renamed, (*options, "--only=model"))
    assert status == 2 and "in B, --only model matches no row" in output


def test_times_give_no_verdict_on_a_run_that_has_failed_or_on_one_trace(gate):
    failed = record(origin=Origin(exit_status=143))
    status, output = gate(record(), failed, ())
    assert status == 2 and "B failed, with exit status 143" in output
    assert gate(failed, failed, ())[0] == 0
    status, output = gate(record(), record(origin=Origin(is_a_trace=True)), ())
    assert status == 2 and "Only one file is a trace" in output


def with_rows(base, **fields):
    return dataclasses.replace(base, rows=tuple(dataclasses.replace(row, **fields) for row in base.rows))


def with_inputs_in_a_step(*sizes):
    profiled = record(profiled=(ProfiledStep(2, (), 0, True),))
    return dataclasses.replace(profiled, step_log=(Step(2, 1, False, (), sizes),))


def with_inputs_in_a_row(*sizes):
    return with_rows(record(), measured=dataclasses.replace(record().rows[0].measured, inputs=sizes))


@pytest.mark.parametrize("with_inputs", [with_inputs_in_a_step, with_inputs_in_a_row])
def test_counts_of_other_inputs_give_no_verdict(gate, with_inputs):
    assert gate(with_inputs(4, 64), with_inputs(4, 64))[0] == 0
    status, output = gate(with_inputs(4, 64), with_inputs(4, 65))
    assert status == 2 and "inputs differ" in output and "[4, 65]" in output


def test_markdown_keeps_the_name_of_a_rare_range_as_text(gate):
    def with_rare_work(factor):
        model, loss = record().rows
        apart = dataclasses.replace(loss.measured, calls_in_step=0)
        rare = dataclasses.replace(loss, path=("@all",), measured=apart, kernels=(MATMUL.times(factor),))
        return dataclasses.replace(record(), rows=(model, rare))

    _, output = gate(with_rare_work(1), with_rare_work(2), ("--costs", "--markdown"))
    assert "- FLOPs of \\@all +1 k" in output


def test_the_report_over_ranks_says_what_is_missing():
    stuck = dataclasses.replace(record(origin=Origin(exit_status=3)), unfinished=4)
    report = repr(RankReport({0: record(origin=Origin(exit_status=3)), 1: stuck}))
    assert "4 calls are left out" in report and "exit status 3" in report


def test_a_peak_that_has_only_moved_blames_nobody(gate):
    def peak_in(name, size):
        memory = Memory(0, Held((name,), size), (Held((name,), 60 * MIB),), ())
        return dataclasses.replace(record(), costs=Costs(memory=memory))

    status, output = gate(peak_in("model", 100 * MIB), peak_in("loss", 101 * MIB))
    assert status == 1 and "60 MiB" not in output


def test_a_new_leak_fails_with_its_line(gate):
    leaking = record(growth=Growth(Held(("model",), MIB, "job.py:3"), is_exact=True))
    status, output = gate(record(), leaking)
    assert status == 1 and "memory growth +1 MiB in model\n        job.py:3  x @ x" in output
    assert gate(leaking, leaking)[0] == 0


def test_a_gain_has_its_line_too(gate):
    status, output = gate(record(kernels=(MATMUL.times(3),)), record())
    assert status == 0 and "FLOPs -2 k in model\n        job.py:3  x @ x" in output
