"""What ``run`` says of a whole job: its memory, its shapes, its compilations and its end."""

import functools
import os
import signal
import subprocess
import sys
import time

import pytest

from compat_nvtx.environment import TORCH
from compat_nvtx.profiler.launcher import process_results as results
from compat_nvtx.profiler.record import storing
from support import processes
from support.auto_jobs import COSTS, MIB, on_linux, row_of, run_in
from support.program_files import copy_program, line_of, programs_beside
from support.versions import needs

pytestmark = pytest.mark.modes("on")
PROGRAMS = programs_beside(__file__)


@pytest.fixture
def run(tmp_path):
    return functools.partial(run_in, tmp_path)


LEAK = PROGRAMS / "sums_its_losses.py"


@on_linux
def test_growth_has_an_address_and_a_flat_job_has_none(run):
    record, report = run(LEAK, *COSTS)
    growth = record.costs.memory.growth
    assert (growth.held.path, growth.held.line) == (("model", "1"), line_of(LEAK, "total + "))
    assert "grows by 1 MiB a step" in report
    if TORCH >= (2, 11):  # earlier, a tensor that only a graph holds looks like one of Python's
        assert growth.is_held_by_a_graph and "detach()" in report
    assert record.costs.memory.peak.size == pytest.approx(51 * MIB, rel=0.1)
    record, report = run(LEAK, *COSTS, arguments=["detached"])
    assert "grows" not in report and record.costs.memory.growth is None


@on_linux
def test_a_leak_is_told_from_the_next_batch_of_its_size(run):
    program = PROGRAMS / "keeps_its_outputs.py"
    growth = run(program, *COSTS)[0].costs.memory.growth
    assert (growth.held.path, growth.held.line) == (("model",), line_of(program, "y = model(x)"))
    assert growth.held.size == MIB // 2 and not growth.is_held_by_a_graph


@on_linux
def test_the_peak_is_that_of_an_evaluation_that_keeps_its_results(run):
    program = PROGRAMS / "evaluation_keeps_results.py"
    memory = run(program, *COSTS)[0].costs.memory
    assert memory.peak.size == pytest.approx(160 * MIB, rel=0.05) and memory.during == "evaluation"
    assert (memory.holders[0].path, memory.holders[0].line) == (
        ("model (eval)",),
        line_of(program, "kept = "),
    )


@on_linux
def test_the_costs_of_varying_lengths_are_samples_and_are_never_scaled(run):
    lengths = (256, 240, 8, 264, 256, 248, 1024, 256, 232, 250)
    record, report = run(PROGRAMS / "varying_lengths.py", *COSTS, arguments=lengths)
    for_a_position, model = 2 * 2 * 64 * 64, row_of(record, "model")
    assert model.flops == 8 * for_a_position and model.measured.is_estimate
    assert model.measured.flops_range == (8 * for_a_position, 256 * for_a_position)
    profiled = {step.number: step.total for step in record.costs.profiled}
    assert profiled == {number: 2 * lengths[number] * for_a_position for number in (2, 9)}
    assert record.costs.step.flops is None and "Steps differ" in report
    assert [step.inputs for step in record.step_log] == [(2, length, 64) for length in lengths]
    memory = record.costs.memory
    assert memory.is_lower_bound and 4 * MIB < memory.peak.size < 5.2 * MIB
    assert {part.name for part in memory.older} == {"weights", "gradients", "optimizer state"}


def test_mfu_leaves_out_what_is_computed_again(run):
    record, report = run(PROGRAMS / "checkpointed.py", *COSTS)
    work, product = record.costs.step, 2 * 32 * 64 * 64
    assert (work.flops, work.recomputed_flops) == (3 * product, product)
    assert work.share_of_steps == 1, str(record.step_log)
    assert work.mfu == pytest.approx(3 * product / 1e11 / (record.whole_step.mean_ms / 1e3), rel=1e-3)
    assert "786 k" in report and "MFU" in report


DIES = PROGRAMS / "dies.py"


@pytest.mark.parametrize(
    ("end", "at", "status", "words"),
    [
        ("exception", "raise ValueError", 1, "died of ValueError"),
        ("memory", "torch.empty", 1, "ran out of memory (RuntimeError)"),
        ("SIGTERM", "time.sleep(3)", -signal.SIGTERM, "was killed by SIGTERM"),
        ("SIGKILL", "time.sleep(3)", -signal.SIGKILL, "was killed by SIGKILL"),
        ("_exit", "time.sleep(3)", 0, "was killed, or called os._exit"),
    ],
)
def test_the_report_opens_with_the_ending(run, tmp_path, end, at, status, words):
    record, report = run(DIES, arguments=[end], status=status)
    first, line = report[report.index("compat_nvtx timing") :].splitlines()[1:3]
    assert words in first and "in step 4, in model/0, which had been open for" in first
    assert line_of(DIES, at) in line
    assert record.ending.open[-1].seconds == pytest.approx(0.3, abs=1e-3)
    assert row_of(record, "model", "0").mean_ms == pytest.approx(1, abs=0.01)
    assert "hunter2" not in (tmp_path / "t.json").read_text()
    assert ("It held 32 MiB" in report) == ("memory" in words)


def test_an_exception_that_is_caught_is_no_ending(run):
    record, _ = run(DIES, arguments=["caught"])
    assert record.ending is None and row_of(record, "model", "0").first_count == 1


def test_an_exception_that_was_caught_lends_the_fatal_one_no_range(run):
    ending = run(PROGRAMS / "fails_twice.py", status=1)[0].ending
    assert (ending.name, ending.open) == ("ValueError", ())


def test_a_graph_break_shows_no_line_that_was_edited_meanwhile(run):
    program = PROGRAMS / "edits_itself.py"
    (event,) = run(program)[0].compiler_events
    assert (event.source.line, event.source.text) == (line_of(program, "print("), "")


def test_the_file_is_there_when_a_scheduler_kills_the_launcher_too(tmp_path):
    copy_program(DIES, tmp_path)
    command = [sys.executable, "-m", "compat_nvtx", "run", "--auto", "--json", "t.json", "job.py", "hang"]
    with subprocess.Popen(command, cwd=tmp_path, env=processes.environment(), start_new_session=True) as job:
        deadline = time.monotonic() + 90
        while not (tmp_path / "t.json").exists() and time.monotonic() < deadline:
            time.sleep(0.1)
        os.killpg(job.pid, signal.SIGKILL)
    record = storing.load(tmp_path / "t.json")
    assert record.ending.cause == "running" and row_of(record, "model").count > 0


def test_the_compilers_guards_breaks_and_fallbacks_have_their_lines(run, tmp_path):
    program = PROGRAMS / "recompiles.py"
    events = run(program)[0].compiler_events
    assert [(each.kind, each.step, each.source.line) for each in events] == [
        ("graph break", 0, line_of(program, "print(")),
        ("compilation", 2, line_of(program, "def forward")),
        ("compilation", 3, line_of(program, "def forward")),
    ]
    assert "count == 2" in events[1].cause and events[1].seconds > 0
    assert "hunter" not in (tmp_path / "t.json").read_text()


def test_a_method_marks_steps_as_a_call_does(run):
    assert run(PROGRAMS / "steps_of_a_method.py")[0].step_count == 10


@needs("torch>=2.6", "it had only one function for clipping")
def test_measuring_is_in_no_row_and_an_evaluation_erases_none(run):
    record, _ = run(PROGRAMS / "long_evaluation.py", *COSTS)
    outside = row_of(record, "(outside ranges)")
    # The first of the ten waits comes before any range. The mean leaves out the warm-up.
    assert (outside.mean_ms, outside.total_ms) == pytest.approx((800 / 9, 900), abs=1)
    assert row_of(record, "gradient clipping").count == 10


def test_the_heap_is_not_searched_once_the_job_has_filled_it(run):
    assert run(PROGRAMS / "forbids_a_heap_search.py", *COSTS)[0].has_costs()


def test_the_input_that_a_job_dies_of_is_in_no_mean(run):
    record, _ = run(PROGRAMS / "dies_of_its_input.py", *COSTS, status=1)
    assert record.ending.is_out_of_memory and row_of(record, "model").flops == 2 * 8 * 64 * 64


def test_work_that_varies_with_no_known_size_is_a_sample(run):
    record, report = run(PROGRAMS / "uneven_work.py", *COSTS)
    uneven = {row.path for row in record.rows if row.measured and row.measured.is_estimate}
    assert uneven == {("model",), ("model", "uneven")}
    assert row_of(record, "model", "uneven").measured.flops_range == (2 * 8 * 64 * 64, 2 * 900 * 64 * 64)
    assert record.costs.step.mfu is None and record.costs.step.is_estimate
    cells = next(line for line in report.splitlines() if line.startswith("  uneven")).split()
    assert "~65.5" in cells


def test_a_step_that_the_scaler_skips_is_a_step(run):
    record, _ = run(PROGRAMS / "scaler_skips_steps.py")
    assert (record.step_count, row_of(record, "optimizer").count) == (8, 6)


@pytest.mark.parametrize(("options", "steps"), [((), 6), (("--steps", "1:4"), 3)])
def test_an_evaluation_is_no_step(run, options, steps):
    assert run(PROGRAMS / "evaluates_between_steps.py", *options)[0].step_count == steps


def test_a_pipe_that_hides_the_exit_status_hides_no_ending(tmp_path):
    copy_program(DIES, tmp_path)
    pipe = f"{sys.executable} job.py exception | cat"
    done = processes.command("run", "--auto", "--json", "t.json", "--", "sh", "-c", pipe, cwd=tmp_path)
    assert storing.load(tmp_path / "t.json").ending.name == "ValueError" and "died of" in done.stderr


@on_linux
def test_the_record_of_a_process_that_nobody_has_reaped_counts(tmp_path):
    (folder := tmp_path / "job").mkdir()
    with subprocess.Popen(["true"]) as dead:
        os.waitid(os.P_PID, dead.pid, os.WEXITED | os.WNOWAIT)
        (folder / f"{dead.pid}-1.announced").touch()
        (folder / f"{dead.pid}-1.interim").write_text('{"record": {"rows": []}}')
        still_running = (inbox := results.Inbox(folder)).close()
    assert (len(inbox.results), inbox.lost, still_running) == (1, [], 0)
