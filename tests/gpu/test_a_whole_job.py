"""``run --auto --costs`` of a training job, against what torch itself says. It tells the most."""

import json

import pytest

from compat_nvtx import timing
from compat_nvtx.record import storing
from support import processes
from support.kernels import DEVICE
from support.versions import inner_ranges

ON_GPU = DEVICE == "cuda"
JOB = """
import json, sys, torch
device, width = sys.argv[1], int(sys.argv[2])
is_compiled, is_traced = "compiled" in sys.argv, "traced" in sys.argv
dtype = torch.bfloat16 if device == "cuda" else torch.float32
layers = [each for _ in range(3) for each in (torch.nn.Linear(width, width), torch.nn.GELU())]
model = torch.nn.Sequential(*layers).to(device, dtype)
optimizer, x = torch.optim.AdamW(model.parameters()), torch.ones(2 * width, width, device=device, dtype=dtype)
call = torch.compile(model) if is_compiled else model

def step():
    call(x).float().square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()

for _ in range(8):
    step()
if is_traced:
    with torch.profiler.profile(record_shapes=True, profile_memory=True) as profiler:
        step()
    profiler.export_chrome_trace("trace.json")
print(json.dumps(torch.cuda.max_memory_allocated() if device == "cuda" else None))
"""


def matmuls(rows, steps):
    """Their FLOPs and their milliseconds in a step."""
    kernels = [each.times(row.count / steps) for row in rows for each in row.kernels or () if each.flops]
    return sum(each.flops for each in kernels), sum(each.time_ms for each in kernels)


@inner_ranges
@pytest.mark.modes("on")
@pytest.mark.parametrize("way", ["eager", "compiled"])
@pytest.mark.parametrize("device", [pytest.param(DEVICE, marks=[pytest.mark.gpu] if ON_GPU else [])])
def test_flops_kernel_times_and_the_peak_are_torchs_own(device, way, tmp_path):
    width = 4096 if ON_GPU else 32
    (tmp_path / "job.py").write_text(JOB)
    job = ["job.py", device, str(width), way]
    done = processes.command(
        "run", "--auto", "--costs", "--json", "t.json", *job, cwd=tmp_path, from_scratch=ON_GPU
    )
    processes.run(*job, "traced", cwd=tmp_path, from_scratch=ON_GPU)
    record = storing.load(tmp_path / "t.json")
    flops, time = matmuls(record.rows, steps=8)
    traced_flops, traced_time = matmuls(timing.read_json(tmp_path / "trace.json"), steps=1)
    assert flops == traced_flops == (3 + 3 + 2) * 2 * (2 * width) * width**2
    assert record.costs.device == device
    if ON_GPU:
        assert time == pytest.approx(traced_time, rel=0.2)
        assert record.costs.memory.peak.size == pytest.approx(json.loads(done.stdout), rel=0.02)
        assert 0.1 < record.costs.step.mfu < 1
