"""Saved files are read, and a job is launched, by a process that has no torch."""

import re

import pytest

from support import processes
from support.program_files import programs_beside

pytestmark = pytest.mark.fresh
PROGRAMS = programs_beside(__file__)
STORED = str(processes.TESTS / "data" / "timing-3-costs.json")
BENCHMARK = str(processes.TESTS / "data" / "benchmark-1.json")


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        (["--help"], "usage"),
        (["--version"], r"compat-nvtx \S+"),
        (["report", STORED, "--peak", "bytes=1e9", "--html", "p.html"], "Look first"),
        (["compare", STORED, STORED, "--markdown"], "within noise"),
        (["compare", BENCHMARK, BENCHMARK], "within noise"),
        (["run", "--costs", "--json", "t.json", "--", "echo", "ran"], "ran"),
    ],
)
def test_a_command_runs_where_torch_cannot_be_imported(arguments, shown, tmp_path):
    (tmp_path / "torch.py").write_text("raise SystemExit('torch was imported')")
    done = processes.command(
        *arguments, path=[tmp_path], cwd=tmp_path, from_scratch=True, COMPAT_NVTX_TIMING="1"
    )
    assert re.search(shown, done.stdout)


FIRST_USE = PROGRAMS / "first_use_is_compiled.py"


@pytest.mark.parametrize(
    ("first", "on"), [("compat_nvtx", False), ("compat_nvtx", True), ("compat_nvtx.timing", True)]
)
def test_the_switch_is_read_at_import_and_the_first_use_can_be_in_compiled_code(first, on):
    done = processes.run(FIRST_USE, first, on=on, from_scratch=True)
    assert done.stdout == f"[3] {on} {on}\n"
