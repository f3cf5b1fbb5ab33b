import json

import pytest
import torch

from compat_nvtx.environment import TORCH
from support import processes
from support.program_files import copy_program, programs_beside
from support.versions import inner_ranges

pytestmark = pytest.mark.fresh
PROGRAMS = programs_beside(__file__)


def test_text():
    lines = processes.command("doctor", on=True).stdout.splitlines()
    assert lines[0].split() == ["implementation", "live"]
    assert "ENABLE_NVTX_DECORATOR is on" in lines[1]
    assert any(line.split() == ["torch", torch.__version__] for line in lines)


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("print('noise'); raise Exception('no driver')", "Exception: no driver"),
        ("import os; os.abort()", "signal 6 (Aborted)"),
    ],
)
def test_json_with_a_broken_and_mismatched_tensorrt(tmp_path, body, problem):
    processes.install_metadata(tmp_path, "torch-tensorrt", "2.3.0", body)
    findings = json.loads(processes.command("doctor", "--json", on=False, path=[tmp_path]).stdout)
    assert findings["implementation"] == "class" and "2.3.0 is below 2.9" in findings["reason"]
    assert findings["profiler_attached"] is False
    assert len(findings["gpus"] or []) == torch.cuda.device_count() and "dla_cores" in findings
    assert findings["inner_ranges"] == ("none" if TORCH < (2, 6) else "forward and backward")
    mismatch, broken = findings["warnings"][:2]
    assert "requires torch 2.3" in mismatch and broken.endswith(problem)


@pytest.mark.parametrize("on", [False, True])
@pytest.mark.parametrize(
    ("change", "through"),
    [("package", "nvtx"), ("no package", "torch.cuda.nvtx"), ("ROCm", "torch.cuda.nvtx")],
)
def test_it_names_what_ranges_would_go_through(on, change, through):
    assert processes.run(PROGRAMS / "examines.py", change, on=on, warns=True).stdout.split() == [through]


def test_the_check_passes():
    found = json.loads(processes.command("doctor", "--check", "--json", on=False).stdout)["checks"]
    statuses = {each["path"]: each["status"] for each in found if each["device"] == "cpu"}
    assert len(statuses) == 10 and statuses.pop("not compiled") == "ok"
    assert set(statuses.values()) == {"ok" if TORCH >= (2, 6) else "skipped"}


SABOTAGE = PROGRAMS / "sabotages_the_check.py"


@inner_ranges
def test_the_check_fails_where_ranges_are_lost(tmp_path):
    copy_program(SABOTAGE, tmp_path, "sitecustomize.py")
    lines = processes.command("doctor", "--check", status=1, path=[tmp_path]).stdout.splitlines()
    assert lines[-3].split() == ["eager", "backend", "cpu", "ok"]
    assert lines[-2].split()[:3] == ["aot_eager", "cpu", "failed"] and "step 7 has 0 calls" in lines[-2]
    assert "failed" in lines[-1] and "its process failed: SystemExit: crashed" in lines[-1]
