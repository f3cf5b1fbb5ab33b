"""Jobs whose steps are not all alike: they evaluate, prefill, take turns or change as they go."""

import dataclasses
import functools
import re

import pytest

from compat_nvtx.profiler.record import storing
from support import processes
from support.auto_jobs import COSTS, MIB, on_linux, row_of, run_in
from support.program_files import copy_program, line_of, programs_beside
from support.versions import inner_ranges, needs

pytestmark = pytest.mark.modes("on")
PROGRAMS = programs_beside(__file__)
PRODUCT = 2 * 64**3


@pytest.fixture
def run(tmp_path):
    return functools.partial(run_in, tmp_path)


@pytest.mark.parametrize(
    ("kind", "step_ms", "evaluation_ms", "rollouts_ms"),
    [("teacher", 20, 0, 0), ("validation", 10, 600, 0), ("rollouts", 10, 0, 600)],
)
def test_the_wall_time_adds_up_and_only_a_teacher_is_in_the_step(
    run, kind, step_ms, evaluation_ms, rollouts_ms
):
    record, _ = run(PROGRAMS / "calls_a_second_model.py", arguments=[kind])
    wall = record.wall_time
    assert (record.step_count, record.whole_step.mean_ms) == (24, pytest.approx(step_ms, abs=0.1))
    # The profiler's own cost was measured by the real clock, and is taken from the other parts.
    expected = (24 * step_ms, evaluation_ms, rollouts_ms, 500)
    parts = wall.steps_ms, wall.evaluation_ms, wall.rollouts_ms, wall.rest_ms
    assert parts == pytest.approx(expected, abs=wall.profiler_ms + 1)
    assert sum(dataclasses.astuple(wall)) - wall.start_up_ms == pytest.approx(
        sum(expected), abs=wall.profiler_ms + 1
    )


@pytest.mark.parametrize(("kind", "products"), [("teacher", 3), ("validation", 2)])
def test_the_time_and_the_flops_of_a_step_are_of_the_same_work(run, kind, products):
    record, _ = run(PROGRAMS / "calls_a_second_model.py", *COSTS, arguments=[kind])
    work = record.costs.step
    assert work.flops == products * PRODUCT and not work.is_estimate
    assert work.mfu == pytest.approx(work.flops / 1e8 / record.whole_step.mean_ms, rel=0.01)


def test_generation_has_the_time_to_the_first_token_and_to_each_later_one(run):
    record, report = run(PROGRAMS / "generates_tokens.py")
    tokens = record.generation
    assert (tokens.first_token_ms, tokens.later_token_ms) == pytest.approx((50, 4), abs=0.1)
    assert not tokens.is_first_cold and "first token" in report


def test_the_costs_of_a_growing_cache_are_samples(run):
    record, _ = run(PROGRAMS / "growing_cache.py", *COSTS)
    measured, for_a_key = row_of(record, "model").measured, 2 * 2 * 8 * 16
    assert measured.is_estimate and measured.flops_range == (for_a_key, 38 * for_a_key)
    assert (record.costs.step.flops, record.costs.step.mfu) == (None, None)


@pytest.mark.parametrize("job", ["training", "inference"])
def test_any_input_that_varies_makes_samples_though_the_profiled_steps_agree(run, job):
    lengths = (20, 90, 20, 130, 75, 160, 110, 45, 180, 20, 140, 60)
    record, _ = run(PROGRAMS / "second_input_varies.py", *COSTS, arguments=[job, *lengths])
    assert [step.inputs for step in record.step_log] == [(2, 32, 2, length, 16) for length in lengths]
    assert record.costs.step.flops is None and row_of(record, "model").measured.is_estimate


def test_the_gate_on_counts_gives_no_verdict_on_shuffled_batches(run, tmp_path):
    for name, lengths in (("a.json", (8, 16, 32, 64)), ("b.json", (8, 32, 64, 16))):
        run(PROGRAMS / "second_input_varies.py", *COSTS, arguments=["training", *lengths])
        (tmp_path / "t.json").rename(tmp_path / name)
    done = processes.command(
        "compare", "a.json", "b.json", "--costs", "--fail-above=1", cwd=tmp_path, status=2
    )
    assert "inputs differ" in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("change", "early", "late"), [("nothing", 5, 5), ("unfreezes", 3, 5), ("accumulates", 5, 20)]
)
def test_work_that_starts_late_is_profiled_too(run, change, early, late):
    record, _ = run(PROGRAMS / "changes_its_work.py", *COSTS, arguments=[change])
    assert {step.number: step.total / PRODUCT for step in record.costs.profiled} == {2: early, 9: late}
    assert record.costs.step.flops == (early * PRODUCT if early == late else None)
    assert row_of(record, "model (eval)").flops == 2 * PRODUCT  # its profile ran until the exit


@pytest.mark.parametrize("slow", ["logger", "metric", "garbage"])
def test_the_advice_names_what_is_slow_only_now_and_then(run, slow):
    program = PROGRAMS / "slow_now_and_then.py"
    advice = run(program, arguments=[slow])[1].partition("Look first")[2].splitlines()[0]
    assert ("garbage collection" if slow == "garbage" else line_of(program, f"# the {slow}")) in advice


def test_the_profilers_time_between_two_steps_is_not_taken_from_the_next(run):
    record, _ = run(PROGRAMS / "held_up_between_steps.py")
    assert [step.ms for step in record.step_log] == pytest.approx([10] * 6, abs=0.1)
    assert record.wall_time.profiler_ms >= 5 * 30


def test_the_report_owns_up_to_its_overhead(run):
    record, report = run(PROGRAMS / "tiny_policy.py")
    assert record.wall_time.profiler_ms > 0 and record.overhead.step_ms > 20 * record.overhead.range_ms > 0
    assert ("Timing itself adds" in report) == (record.overhead.step_ms > 0.1 * record.whole_step.mean_ms)


@inner_ranges
def test_a_recompilation_with_its_backward_graph_counts_once(run):
    assert run(PROGRAMS / "recompiles_in_training.py")[0].compilations.later_count == 2


@on_linux
@pytest.mark.parametrize("where", ["in the model", "in a range around it"])
def test_a_peak_in_an_evaluation_between_steps_is_not_called_one_of_training(run, where):
    memory = run(PROGRAMS / "evaluation_needs_more.py", *COSTS, arguments=[where])[0].costs.memory
    assert memory.peak.size > 120 * MIB and (memory.step, memory.during) == (5, "evaluation")


@on_linux
@inner_ranges
def test_a_compiled_job_that_leaks_has_the_peak_of_its_eager_twin(run):
    compiled, eager = (
        run(PROGRAMS / "compiled_leak.py", *COSTS, arguments=[how])[0].costs.memory
        for how in ("compiled", "eager")
    )
    assert compiled.peak.size == pytest.approx(eager.peak.size, rel=0.2)
    assert min(level.size for level in compiled.levels) >= 0
    assert not (compiled.growth.is_held_by_a_graph or eager.growth.is_held_by_a_graph)


@on_linux
def test_a_leak_in_another_file_has_the_scripts_line_too(run, tmp_path):
    copy_program(PROGRAMS / "network.py", tmp_path, "network.py")
    program = PROGRAMS / "leaks_through_a_module.py"
    record, report = run(program, *COSTS)
    held = record.costs.memory.growth.held
    assert held.line == line_of(PROGRAMS / "network.py", "tanh", "network.py")
    assert held.caller == line_of(program, "total + ") and held.caller in report


@on_linux
def test_a_short_lived_peak_shows_in_that_of_the_process(run):
    record, report = run(PROGRAMS / "short_lived_peak.py", *COSTS)
    memory = record.costs.memory
    assert memory.is_lower_bound and "at least" in report
    assert memory.process_peak > 256 * MIB and memory.process_peak_step == 5


@on_linux
@needs("torch>=2.8", "this torch has no FSDP2 for the CPU")
def test_sharded_weights_and_state_are_named(tmp_path):
    copy_program(PROGRAMS / "sharded_state.py", tmp_path)
    command = "run", "--auto", *COSTS, "--json", "t.json", "job.py"
    processes.command(*command, cwd=tmp_path, GLOO_SOCKET_IFNAME="lo")
    older = {part.name: part.size for part in storing.load(min(tmp_path.glob("t*.json"))).costs.memory.older}
    assert older["optimizer state"] == pytest.approx(8 * MIB, rel=0.01) and older["weights"] >= 4 * MIB


@on_linux
def test_a_rank_that_waits_in_the_broadcast_of_buffers_is_not_blamed(tmp_path):
    copy_program(PROGRAMS / "one_rank_logs.py", tmp_path)
    report = processes.command("run", "--auto", "job.py", cwd=tmp_path, from_scratch=True).stderr
    assert set(
        re.findall(r"Rank (\d) is the slowest", report) + re.findall(r"waits for rank (\d)", report)
    ) == {"0"}


@inner_ranges
def test_compilations_outside_all_ranges_are_left_out_once_and_have_the_callers_line(run):
    program = PROGRAMS / "recompiles_outside_ranges.py"
    record, _ = run(program)
    assert row_of(record, "(outside ranges)").mean_ms == pytest.approx(20, abs=0.1)
    # The attempt at the recompile limit is a compilation too, so its step is no steady one.
    assert record.compilations.later_count == 4
    assert [step.number for step in record.step_log if not step.is_steady] == [0, 1, 2, 3, 4]
    events = [each for each in record.compiler_events if each.kind == "compilation"]
    assert all(each.source.text.startswith("model(torch.ones") for each in events) and len(events) == 4


def test_a_quick_first_call_does_not_raise_a_share(run):
    record, _ = run(PROGRAMS / "saves_twice.py")
    assert row_of(record, "torch.save").share == pytest.approx(1 / 3, abs=0.01)


def test_the_gate_on_counts_fails_a_model_that_is_called_twice_as_often(run, tmp_path):
    for name, calls in (("a.json", 2), ("b.json", 4)):
        run(PROGRAMS / "repeats_a_batch.py", *COSTS, arguments=[calls])
        (tmp_path / "t.json").rename(tmp_path / name)
    done = processes.command(
        "compare", "a.json", "b.json", "--costs", "--fail-above=1", cwd=tmp_path, status=1
    )
    assert re.search("FLOPs .* rose by 100%", done.stdout)


@pytest.mark.parametrize(
    ("when", "words"),
    [("before the model", "after the optimizer of step 1"), ("after the model", "in step 2")],
)
def test_a_death_between_two_steps_is_in_neither(run, when, words):
    _, printed = run(PROGRAMS / "fails_in_step_two.py", arguments=[when], status=1)
    assert f"died of AssertionError {words}." in printed


def test_making_the_optimizer_is_start_up(run):
    assert run(PROGRAMS / "makes_its_optimizer_slowly.py")[0].wall_time.steps_ms == pytest.approx(50, abs=2)


def test_another_threads_range_is_no_part_of_the_step(run):
    record, printed = run(PROGRAMS / "works_on_another_thread.py", arguments=["during"])
    outside, background = row_of(record, "(outside ranges)"), row_of(record, "background")
    assert (outside.total_ms, background.overlapped_ms) == pytest.approx((200, 200), abs=1)
    assert outside.share > 0.99 and "Look first at background" not in printed
    assert re.search(r"(?m)^background .* other thread$", printed)
    assert re.search(r"(?m)^\(outside ranges\) .* 100.0%", printed)


def test_threads_that_work_after_the_last_step_are_the_job(run):
    record, printed = run(PROGRAMS / "works_on_another_thread.py", arguments=["after"])
    assert row_of(record, "background").overlapped_ms == 0 and "Look first at background" in printed
