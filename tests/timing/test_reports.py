"""Tables that can be read, and saved files shown again and compared."""

import contextlib
import itertools
import json
import subprocess
import sys

import pytest

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx import timing
from compat_nvtx.cli import main
from support import processes

timed = pytest.mark.modes("timed")


@pytest.fixture
def job(spend, tmp_path, monkeypatch):
    """Runs steps in which each path takes that many milliseconds of its own, and saves them."""
    monkeypatch.chdir(tmp_path)

    def nested(paths, step):
        for name, group in itertools.groupby(paths, lambda each: each[0][:1]):
            with R(*name) if name else contextlib.nullcontext():
                if name:
                    nested([(path[1:], cost) for path, cost in group], step)
                else:
                    spend(sum(cost(step) if callable(cost) else cost for _, cost in group))

    def run(name, costs, steps=10, rank=None):
        timing.reset()
        for step in range(steps):
            with R("step"):
                nested([(path.split("/"), cost) for path, cost in costs.items()], step)
            timing.step()
        saved = timing.write_json(name)
        saved.write_text(json.dumps(json.loads(saved.read_text()) | {"rank": rank}))
        return name

    return run


@pytest.fixture
def command(capsys):
    def run(*arguments, status=0):
        assert main(arguments) == status
        return "".join(capsys.readouterr()).splitlines()

    return run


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
    _, _, step, layer, collective, _, first, *_ = command("report", "0.json", "1.json", "2.json")
    assert step.endswith(" rank 1") and layer.endswith(" rank 1") and collective.endswith("waits for rank 1")
    assert first.split() == ["80.00", "ms", "rank", "1", "step/layer"]
    assert "is of rank 0 too" in command("report", "0.json", "0.json", status=2)[0]


@timed
def test_compare(job, command):
    before = job("a.json", {"same": lambda step: 10 + step % 2, "slower": 4, "gone": 1})
    after = job("b.json", {"same": lambda step: 10.2 + step % 2, "slower": 8, "new": 2}, steps=20)
    lines = [line.split() for line in command("compare", before, after)[2:]]
    assert [line[0] for line in lines] == ["step", "step/slower", "step/new", "step/gone", "step/same"]
    assert lines[1][1:6] == ["4.00", "ms", "8.00", "ms", "2.000"] and lines[4][-2:] == ["within", "noise"]
    assert [line[-1] for line in lines[2:4]] == ["B", "A"]
    assert command("compare", before, after, "--fail-above=50", status=1)[-1].endswith("slower: step/slower")


@timed
def test_eager_against_compiled(job, command):
    eager = job("a.json", {"block/norm": 2, "block/act": 2, "block/matmul": 5})
    compiled = job("b.json", {"block/mixed: norm + act": 1, "block/norm": 0.5, "block/matmul": 5})
    found = {
        line.split()[0]: line.split()[-1]
        for line in command("compare", compiled, eager, "--fail-above=50")[2:]
    }
    assert (found["step/block"], found["step/block/norm"]) == ("slower", "fused")


@timed
def test_a_model_that_one_file_splits_by_shape(job, command):
    whole = job("a.json", {"net/fc": 2, "gone": 1})
    split = job("b.json", {"net [8, 4]/fc": 3, "net [4, 4]/fc": 1})
    *lines, alone, _, verdict = command("compare", whole, split, "--fail-above=50", status=1)
    assert verdict.endswith("slower: step/net, step/net/fc") and alone.endswith("cannot fail: 1")
    assert lines[2].split()[:6] == ["step/net", "2.00", "ms", "4.00", "ms", "2.000"]


@timed
@pytest.mark.parametrize(("outside", "status"), [(2, 0), (4, 1)])
def test_what_is_left_of_a_step_is_judged_by_the_whole_step(outside, status, spend, command, tmp_path):
    for name, cost in (("a.json", 1), ("b.json", outside)):
        timing.reset()
        for _ in range(3):
            for row, milliseconds in (("net", 19), ("(outside ranges)", cost)):
                with R(row):
                    spend(milliseconds)
        timing.write_json(tmp_path / name)
    command("compare", str(tmp_path / "a.json"), str(tmp_path / "b.json"), "--fail-above=10", status=status)


def test_files_of_version_one_are_shown_and_compared(command):
    stored = str(processes.TESTS / "data" / "timing-1.json")
    assert command("report", stored)[3].split()[:2] == ["attn", "6"]
    assert command("compare", stored, stored, "--fail-above=0")[2].endswith("within noise")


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
