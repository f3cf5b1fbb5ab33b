"""Tables that can be read, and saved files shown again and compared."""

import contextlib
import itertools
import json
import subprocess
import sys

import pytest

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx import timing
from support import processes

timed = pytest.mark.modes("timed")


@timed
def test_shares_leave_out_a_slow_first_call(job):
    rows = timing.read_json(job("a.json", {"light": lambda step: 1 if step else 500, "heavy": 9}))
    assert [(round(row.share, 2), round(row.total_ms)) for row in rows] == [(1, 599), (0.1, 509), (0.9, 90)]


@timed
def test_a_call_that_a_first_call_inside_has_slowed(spend):
    for step in range(11):
        with R("a"):
            spend(1)
            with R("late") if step >= 5 else contextlib.nullcontext():
                spend(900 * (step == 5))
        with R("b"):
            spend(1)
    assert [round(row.share, 2) for row in timing.report() if len(row.path) == 1] == [0.5, 0.5]


LAYERS = {
    f"h.{layer}/h.{layer}.{part}": cost for layer in range(12) for part, cost in (("attn", 1), ("mlp", 3))
}


@timed
def test_numbered_siblings_fold_and_the_odd_one_is_named(job, command):
    job("a.json", LAYERS | {"h.7/h.7.mlp": 15})
    _, _, _, block, attention, mlp, *rest = command("report", "a.json")
    assert block.split()[:3] == ["h.*", "x12", "120"] and block.endswith("! h.7") and mlp.endswith("! h.7")
    assert attention.split()[0] == "attn" and attention.endswith("20.0%  ##")
    assert rest[-4].split() == ["80.0%", "480.00", "ms", "step/h.*/mlp", "!", "h.7"]
    assert (
        len(timing.read_json("a.json"))
        == 37
        == sum("ms" in line for line in command("report", "--unfold", "--top=0", "a.json"))
    )
    assert not any("attn" in line for line in command("report", "--depth=2", "--top=0", "a.json"))


@timed
def test_mixed_names_keep_what_tells_them_apart_and_no_control_character_is_shown(job, command):
    stem = "mixed: model.encoder.layer.norm + model.encoder.layer.residual + model.encoder.layer."
    lines = command("report", job("a.json", {stem + "first": 1, stem + "second": 1, "a\x1b[2J\r\x9b": 1}))
    assert [line.split()[1] for line in lines[3:5]] == ["layer.first", "layer.second"]
    assert all(line.isprintable() and len(line) <= 120 for line in lines)


@timed
def test_a_rank_that_waits_is_not_the_straggler(job, command):
    for rank, work in enumerate((2, 10, 2)):
        job(f"{rank}.json", {"layer": work, "collective: all_reduce": 11.5 - work * 1.1}, rank=rank)
    _, _, step, layer, collective, _, _, first, *_ = command("report", "0.json", "1.json", "2.json")
    assert step.endswith(" rank 1") and layer.endswith(" rank 1") and collective.endswith("waits for rank 1")
    assert first.split() == ["80.00", "ms", "rank", "1", "step/layer"]
    assert "is of rank 0 too" in command("report", "0.json", "0.json", status=2)[0]


@timed
def test_the_table_keeps_every_top_row(spend, command, tmp_path):
    with R("model"):
        for name in itertools.product("abcdefgh", repeat=2):
            R("".join(name))(spend)(5)
    R("optimizer")(spend)(1)
    lines = command("report", str(timing.write_json(tmp_path / "t.json")))
    assert sum(line.startswith("optimizer ") for line in lines) == 1 and "20 smaller rows" in lines[48]


def test_files_of_version_one_are_shown_and_compared(command):
    stored = str(processes.TESTS / "data" / "timing-1.json")
    assert command("report", stored)[3].split()[:2] == ["attn", "6"]
    assert command("compare", stored, stored, "--fail-above=0")[1].endswith("within noise")


@pytest.mark.parametrize(
    "damage", [lambda rows: rows[::-1], lambda rows: rows * 2, lambda rows: [rows[0] | {"count": -1}]]
)
def test_damaged_rows_are_refused(damage, command, tmp_path):
    content = json.loads((processes.TESTS / "data" / "timing-1.json").read_text())
    (tmp_path / "t.json").write_text(json.dumps(content | {"rows": damage(content["rows"])}))
    assert "damaged" in command("report", str(tmp_path / "t.json"), status=2)[0]


@pytest.mark.fresh
def test_no_process_overwrites_anothers_file(tmp_path):
    child = "import sys, compat_nvtx\nwith compat_nvtx.NVTXRangeDecorator(sys.argv[1]): pass"
    (tmp_path / "launch.py").write_text(
        f"import subprocess, sys\nfor name in 'ab': subprocess.run([sys.executable, '-c', {child!r}, name])"
    )
    (tmp_path / "t.json").write_text("from an earlier job")
    command = [sys.executable, "-m", "compat_nvtx", "run", "--json", "t.json", "launch.py"]
    subprocess.run(command, cwd=tmp_path, env=processes.environment(), check=True, capture_output=True)
    assert [timing.read_json(path)[0].path for path in sorted(tmp_path.glob("t.*"))] == [("a",), ("b",)]
