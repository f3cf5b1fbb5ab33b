"""Which calls ``run --costs`` measures, and what it and ``report`` then say."""

import csv
import json
import re

import pytest

from compat_nvtx import timing
from compat_nvtx.profiler.record import storing
from support import processes
from support.program_files import copy_program, line_of, programs_beside
from support.versions import inner_ranges

pytestmark = [pytest.mark.fresh, pytest.mark.modes("on")]
PROGRAMS = programs_beside(__file__)
PRODUCT = 2 * 8**3


@pytest.fixture
def run(tmp_path):
    def rows_and_table(program, *options, arguments=()):
        copy_program(PROGRAMS / f"{program}.py", tmp_path)
        done = processes.command(
            "run", "--costs", "--json", "t.json", *options, "job.py", *arguments, cwd=tmp_path
        )
        return {"/".join(row.path): row for row in timing.read_json(tmp_path / "t.json")}, done.stderr

    return rows_and_table


def summary(rows):
    """The FLOPs in products, whether they are of a steady call, and how many calls are in the averages."""
    return {
        path: row.measured and (row.flops / PRODUCT, row.measured.is_steady, row.count - row.first_count)
        for path, row in rows.items()
        if "garbage" not in path
    }


def test_the_scheduled_steps_are_profiled_and_are_in_no_average(run, tmp_path):
    rows, table = run("trains_a_layer", "--auto", "--csv", "t.csv", "--peak", "bytes=1e9")
    assert summary(rows) == {
        "layer": (1, True, 7),
        "backward": (2, True, 7),
        "backward/layer (backward)": (1, True, 7),
        "optimizer": (0, True, 7),
        "(outside ranges)": (1, True, 9),
    }
    assert rows["optimizer"].kept_bytes == 0  # in the first step, it makes its state
    unfolded = processes.command("report", "--unfold", "t.json", cwd=tmp_path).stdout
    assert "as given: 1 GB/s" in unfolded and "measured on this CPU with 1 thread:" in unfolded
    assert "as given" not in table  # which shows no column that the peaks explain
    first = next(csv.DictReader((tmp_path / "t.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert (first["flops"], first["kept_bytes"]) == (str(PRODUCT), "256") and "kernels" not in first


def test_each_kind_of_call_is_measured(run):
    rows, table = run("prefills_and_decodes", "--auto")
    assert "in step 0, in layer/layer [1, 8, 8]" in table
    found = summary(rows)
    assert (found["layer/layer [1, 8, 8]"], found["layer/layer [1, 1, 8]"]) == (
        (1, False, 0),
        (1 / 8, True, 6),
    )


PEAKS = "--peak", "float32=1e9", "--peak", "bytes=1e9"


@pytest.mark.parametrize(("kind", "reason"), [("module", "Steps differ"), ("function", "Steps may differ")])
def test_steps_are_samples_if_inputs_vary_or_are_unseen_though_the_profiled_ones_agree(
    kind, reason, run, tmp_path
):
    rows, table = run("hides_its_sizes", *PEAKS, arguments=[kind, "varying"])
    work = storing.load(tmp_path / "t.json").costs.step
    assert (work.flops, work.mfu, work.is_estimate) == (None, None, True)
    assert reason in table and "FLOPs in a profiled step: 1.02 k" in table
    assert rows["forward"].measured.is_estimate and not rows["once"].measured.is_estimate


@pytest.mark.parametrize("kind", ["module", "compiled module"])
def test_a_model_whose_inputs_never_vary_has_exact_costs_without_auto(kind, run, tmp_path):
    rows, _ = run("hides_its_sizes", *PEAKS, arguments=[kind, "same"])
    work = storing.load(tmp_path / "t.json").costs.step
    assert (work.flops, work.is_estimate) == (PRODUCT, False) and work.mfu > 0
    assert not rows["forward"].measured.is_estimate and "Linear" not in rows


def test_with_no_steps_each_outermost_range_has_a_steady_call(run):
    assert summary(run("ranges_without_steps")[0]) == {
        "once": (1, False, 0),
        "first": (1, True, 7),
        "second": (2, True, 7),
        "second (backward)": (4, True, 7),
        "first (backward)": (2, True, 7),
    }


def test_backward_is_reached_though_a_range_repeats_before_it(run):
    assert {path: row.flops / PRODUCT for path, row in run("repeats_a_range")[0].items()} == {
        "layer": 1,
        "layer (backward)": 2,
    }


def test_a_range_around_the_whole_job_leaves_steady_times(run):
    found = summary(run("range_around_the_job")[0])
    assert found["job"] is None and found["job/turn"][:2] == (1, True) and found["job/turn"][2] > 5000


@inner_ranges
def test_ranges_that_are_all_inside_compiled_code(run):
    ((products, is_steady, averaged),) = summary(run("ranges_inside_compiled_code")[0]).values()
    assert (products, is_steady) == (2, True) and averaged >= 6


def test_a_loaders_workers_do_not_record(run):
    assert summary(run("loader_with_a_worker", "--auto")[0])["work"][:2] == (1, True)


def test_a_server_thread_is_measured(run):
    assert summary(run("thread_for_each_request")[0]) == {"request": (1, True, 3)}


def test_of_several_threads_one_measures_at_a_time(run):
    assert {row.flops for row in run("pool_of_threads")[0].values()} - {None} == {PRODUCT}


def test_under_the_users_profiler_it_says_so(run):
    rows, table = run("under_its_own_profiler")
    assert rows["work"].flops is None and "another profiler" in table


def test_costs_are_not_imported_until_they_are_asked_for():
    assert processes.run(PROGRAMS / "lists_imported_costs.py", COMPAT_NVTX_TIMING="1").stdout == "[]\n"


def test_report_lists_kernels_from_the_file_alone(run, tmp_path):
    run("escapes_in_a_name")
    (tmp_path / "job.py").unlink()
    shown = processes.command("report", "t.json", "--range", "a*", cwd=tmp_path).stdout
    line = line_of(PROGRAMS / "escapes_in_a_name.py", "x @ x")
    assert re.search(rf"inner\n.*\n.* 1 +1.02 k +768 +aten::mm +float32\[8, 8\].*\n +{line} +x @ x", shown)
    assert "\x1b" not in shown
    assert (
        "matches no row"
        in processes.command("report", "t.json", "--range", "b", cwd=tmp_path, status=2).stderr
    )
    record = json.loads((tmp_path / "t.json").read_text())
    (tmp_path / "t.json").write_text(json.dumps(record | {"costs": None}))
    assert (
        "has no costs"
        in processes.command("report", "t.json", "--range", "a*", cwd=tmp_path, status=2).stderr
    )


@pytest.mark.models
@pytest.mark.parametrize(
    ("waste", "text", "title", "entry"),
    [
        ("float64", "x.double()", "Look first", "mlp.*compute"),
        ("copy", ".clone()", "Look first", "mlp.*memory"),
        ("tiny ops", "wide.neg()", "Look first", "mlp"),
        ("logits", "_logits", "At that moment", "model/lm_head"),
    ],
)
def test_a_planted_waste_comes_first_with_its_line(waste, text, title, entry, run, tmp_path):
    # They are given, since a busy machine would measure others.
    peaks = "--peak=bytes=1e11", "--peak=float32=1e12", "--peak=float64=1e12"
    table = run("planted_waste", "--auto", *peaks, arguments=[waste])[1]
    if title != "Look first":
        table = processes.command("report", "--unfold", "t.json", cwd=tmp_path).stdout
    first = "\n".join(table.partition(title)[2].splitlines()[:4])
    assert re.search(entry, first) and line_of(PROGRAMS / "planted_waste.py", text) in first
