"""Timing in whole processes. What one process can check of itself is in test_timed_ranges.py."""

import collections
import re

import pytest

from compat_nvtx import timing
from compat_nvtx.environment import TORCH
from compat_nvtx.settings import Steps, read_settings
from support import emitted, processes
from support.program_files import copy_program, programs_beside

PROGRAMS = programs_beside(__file__)
fresh = pytest.mark.fresh


@pytest.mark.parametrize(
    ("variables", "level"),
    [
        ({}, 0),
        ({"COMPAT_NVTX_TIMING": " 'on'"}, 1),
        ({"COMPAT_NVTX_TIMING": "2", "TIME_BENCH": "1"}, 2),
        ({"COMPAT_NVTX_TIMING": "0", "TIME_BENCH": "1"}, 0),
        ({"COMPAT_NVTX_TIMING": "", "TIME_BENCH": "2"}, 2),
    ],
)
def test_the_variables(variables, level):
    assert read_settings(variables)[1:] == (level, Steps(), (), False, True, True)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("TIME_BENCH", "3"),
        ("COMPAT_NVTX_STEPS", "5:5"),
        ("COMPAT_NVTX_STEPS", "x"),
        ("COMPAT_NVTX_TIME_GRAPHS", "x"),
    ],
)
def test_another_value_is_named(name, value):
    (problem,) = read_settings({"TIME_BENCH": "1", name: value}).problems
    assert name in problem and repr(value) in problem


def calls(text, name):
    return [int(count) for count in re.findall(rf"^ *{name} +([0-9]+) ", text, re.MULTILINE)]


HOOKED = PROGRAMS / "reports_from_a_hook.py"


@fresh
@pytest.mark.parametrize(("level", "expected"), [("0", []), ("1", [1, 2, 3, 3]), ("2", [1, 1, 1])])
def test_tables_from_a_hook_and_at_exit(level, expected):
    # Silence needs a new interpreter: Triton reports the frozen objects of the preloaded one as leaks.
    done = processes.run(HOOKED, on=False, from_scratch=not expected, TIME_BENCH=level)
    assert calls(done.stderr, "linear") == expected and done.stdout == ""
    assert expected or done.stderr == ""


WORKERS = PROGRAMS / "loader_with_workers.py"


@fresh
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_report_their_own_calls(tmp_path, method):
    copy_program(WORKERS, tmp_path, "load.py")
    done = processes.run("load.py", method, cwd=tmp_path, COMPAT_NVTX_TIMING="1", COMPAT_NVTX_JSON="t.json")
    assert calls(done.stderr, "item") == [3, 3, 1] and calls(done.stderr, "epoch") == [1]
    assert [row.count for row in timing.read_json(tmp_path / "t.workers.json")] == [6]
    assert len(timing.read_json(tmp_path / "t.json")) == 2


RANKS = PROGRAMS / "one_rank_dies.py"


@fresh
def test_two_ranks_of_which_one_dies(tmp_path):
    copy_program(RANKS, tmp_path, "train.py")
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
    ]
    ours = ["--local-addr=127.0.0.1", "-m", "compat_nvtx", "run", "--json", "t.json", "train.py"]
    done = processes.run(*torchrun, *ours, cwd=tmp_path, from_scratch=True, GLOO_SOCKET_IFNAME="lo")
    assert re.search(r"^load +2 .* rank 1$", done.stdout, re.MULTILINE) and calls(done.stdout, "only 1") == [
        1
    ]
    assert sorted(path.name for path in tmp_path.glob("t.*")) == [
        "t.rank0.csv",
        "t.rank0.json",
        "t.rank1.csv",
        "t.rank1.json",
    ]
    assert "compat_nvtx timing, rank 0" in done.stderr


BOTH_CLOCKS = PROGRAMS / "eager_and_compiled.py"


@fresh
@pytest.mark.emits
def test_counts_agree_with_the_profiler(tmp_path):
    events = emitted.record(BOTH_CLOCKS, COMPAT_NVTX_TIMING="1", COMPAT_NVTX_JSON=str(tmp_path / "t.json"))
    rows = timing.read_json(tmp_path / "t.json")
    assert len(rows) == (4 if TORCH >= (2, 6) else 2)
    assert {row.path: row.count for row in rows} == collections.Counter(event.path for event in events)
