"""``timing.profile``."""

import contextlib
import itertools

import pandas
import pytest
import torch
from torch._subclasses import FakeTensorMode

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx import annotate_modules, timing
from compat_nvtx.compiler.plan import module_ranges
from compat_nvtx.profiler.live.auto.every_model import annotate_every_model
from compat_nvtx.profiler.live.step_log import Profile
from support import processes
from support.counted import take_counts
from support.program_files import copy_program, programs_beside
from support.versions import inner_ranges, needs

pytestmark = pytest.mark.modes("timed")
PROGRAMS = programs_beside(__file__)
X = torch.ones(4, 8)


def network():
    return torch.nn.Sequential(torch.nn.Linear(8, 2), torch.nn.Tanh())


def flops_of(report):
    return {"/".join(row.path): row.flops for row in report.rows}


EXPECTED = {"Sequential": 128, "Sequential/0": 128, "Sequential/1": 0}


def test_a_module_gives_steady_times_and_costs_again_and_again():
    model = network()
    for _ in range(2):
        report = timing.profile(model, X, calls=6)
        assert flops_of(report) == EXPECTED
        assert {(row.count, row.first_count, row.measured.is_steady) for row in report.rows} == {(7, 1, True)}
    assert "Look first" in str(report) and "Only modules" not in str(report)
    assert list(pandas.DataFrame(report.rows)["flops"]) == [128, 128, 0]


def test_fake_tensors_are_not_said_to_cost_nothing():
    with (mode := FakeTensorMode()):
        model, x = torch.nn.Conv1d(4, 8, 3), torch.ones(2, 4, 12)

    def call():
        with mode:
            model(x)

    assert timing.profile(call, calls=1).rows[0].flops in (None, 2 * (2 * 8 * 10) * (4 * 3))


def test_a_methods_modules_are_named_by_their_paths():
    assert flops_of(timing.profile(network().forward, X, calls=1)) == {
        "forward": 128,
        "forward/0": 128,
        "forward/1": 0,
    }


def test_prefill_and_decode_have_a_row_each():
    layer = torch.nn.Linear(8, 2)

    def generate():
        for length in (4, 1, 1):
            layer(torch.ones(1, length, 8))

    found = {row.path[-1]: (row.count, row.flops) for row in timing.profile(generate, calls=1).rows}
    assert found == {
        "generate": (2, 192),
        "Linear": (6, 64),
        "Linear [1, 4, 8]": (2, 128),
        "Linear [1, 1, 8]": (4, 32),
    }
    assert not module_ranges.watchers


@pytest.mark.parametrize("growth", [0, 1])
def test_costs_are_a_sample_only_if_the_inputs_differ_from_call_to_call(growth):
    layer, added = torch.nn.Linear(8, 2), itertools.count(step=growth)
    report = timing.profile(lambda: [layer(torch.ones(size + next(added), 8)) for size in (2, 3)], calls=2)
    assert {row.measured.is_estimate for row in report.rows} == {bool(growth)}


def test_a_model_that_was_profiled_alone_is_then_a_layer_like_any_other():
    model = network()
    timing.profile(model[0], X, calls=1)
    assert "forward/0" in flops_of(timing.profile(model.forward, X, calls=1))


def test_a_model_that_the_job_has_named_keeps_its_range():
    model = network()
    with contextlib.ExitStack() as undo:
        annotate_every_model(undo=undo)
        model(X)
        timing.profile(model, X, calls=1)
        model(X)
    assert take_counts()["Sequential"] == 2


def test_a_function_has_its_own_row_and_its_ranges():
    model = network()

    def train(x, *, scale):
        with R("loss"):
            loss = model(x).sum() * scale
        loss.backward()

    found = flops_of(timing.profile(train, (X,), {"scale": 2}, calls=1))
    assert (found["train"], found["train/loss/Sequential/0"], found["train/loss (backward)"]) == (
        256,
        128,
        128,
    )


@inner_ranges
@pytest.mark.parametrize(
    "wrap", [lambda model: model, lambda model: lambda x: model(x)], ids=["module", "function"]
)
def test_what_was_compiled_before_gets_its_rows(wrap):
    function = torch.compile(wrap(network()), backend="aot_eager")
    function(X)
    found = flops_of(timing.profile(function, X, calls=1))
    assert {path.removeprefix("call/"): flops for path, flops in found.items() if path != "call"} == EXPECTED


@pytest.mark.parametrize("fails", [False, True])
def test_totals_costs_and_annotations_stay_as_they_were(fails):
    model, other = network(), network()
    with annotate_modules(model, include="0"):
        annotated = dict(module_ranges._shown)
        with timing.costs():
            model(X)
        with R("around"), pytest.raises(RuntimeError) if fails else R("inside"):
            assert timing.profile(lambda: (other(X), model(X.T if fails else X)), calls=1).rows[0].path == (
                "call",
            )
        assert module_ranges._shown == annotated and timing.report()[0].flops == 128
        model(X), other(X)
    assert take_counts() == {"0": 2, "around": 1, **({} if fails else {"around/inside": 1})}


@needs("torch>=2.16", "earlier releases have no hooks for replays")
def test_it_registers_no_hook_for_replays_a_second_time(monkeypatch):
    registered = []
    monkeypatch.setattr(torch.cuda.graphs, "register_graph_replay_start_hook", registered.append)
    timing.profile(network(), X, calls=1)
    assert registered == []


def test_it_is_saved_by_the_suffix(tmp_path):
    report = timing.profile(network(), X, calls=1)
    assert timing.read_json(report.save(tmp_path / "a.json")) == report.rows
    assert report.save(tmp_path / "a.CSV").read_text().startswith("path,")
    assert report.save(tmp_path / "a.html").read_text().startswith("<!DOCTYPE html>")
    with pytest.raises(ValueError, match="must end in"):
        report.save(tmp_path / "a.txt")


@pytest.mark.parametrize(
    "arguments", [{"model": 3}, {"args": {"x": X}}, {"calls": 0}, {"peaks": {"bytes": -1}}]
)
def test_bad_arguments_are_refused(arguments):
    with pytest.raises((TypeError, ValueError)):
        timing.profile(**{"model": network(), "args": X, **arguments})


@pytest.mark.fresh
@pytest.mark.modes("on")
def test_inside_a_job_it_changes_neither_the_jobs_steps_nor_its_rows(tmp_path):
    copy_program(PROGRAMS / "profiles_inside_a_job.py", tmp_path)
    shown = processes.command("run", "--auto", "--json", "job.json", "job.py", cwd=tmp_path).stderr
    counts = {row.path: row.count for row in timing.read_json(tmp_path / "job.json")}
    assert "4 steps" in shown and ("call",) not in counts
    assert counts["(outside ranges)",] == counts["optimizer",] == counts["backward",] == 4


@pytest.mark.fresh
@pytest.mark.modes("on")
@pytest.mark.parametrize("how", ["eager", pytest.param("compiled", marks=inner_ranges)])
def test_with_ranges_off_the_modules_have_rows(how):
    shown = processes.run(PROGRAMS / "profiles_with_ranges_off.py", how, on=False).stdout
    assert "set ENABLE_NVTX_DECORATOR=1" in shown.splitlines()[-1]


def test_a_step_that_stops_being_whole_during_a_snapshot_loses_no_costs(monkeypatch):
    """The thread that saves a job's record runs beside the job, whose step may go on after a recording."""
    model = R("model")(network())
    timing.step()
    with timing.costs():
        model(X)
    for readings in range(12):
        answers = itertools.chain([True] * readings, itertools.repeat(False))
        monkeypatch.setattr(Profile, "has_whole_steps", lambda _, answers=answers: next(answers))
        assert [row.flops for row in timing.report()] == [128]
