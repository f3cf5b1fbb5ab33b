import json

import pytest
import torch

from support import processes
from support.observe import TORCH

pytestmark = pytest.mark.fresh


def test_text():
    lines = processes.command("doctor", on=True).stdout.splitlines()
    assert lines[0].split() == ["implementation", "live"]
    assert "ENABLE_NVTX_DECORATOR is on" in lines[1]
    assert any(line.split() == ["torch", torch.__version__] for line in lines)


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("print('noise'); raise Exception('no driver')", "Exception: no driver"),
        ("import os; os.abort()", "exit status -6"),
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
