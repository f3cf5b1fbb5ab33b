"""``run --auto --costs`` of unedited training jobs, against plain ``python`` and torch's own figures."""

import json
import sys

import pytest
import torch

from compat_nvtx import timing
from compat_nvtx.profiler.record import storing
from support import processes
from support.auto_jobs import run_in
from support.kernels import DEVICE
from support.program_files import programs_beside
from support.versions import inner_ranges

ON_GPU = DEVICE == "cuda"
JOB = processes.TESTS / "scenarios" / "gpu" / "training.py"
WIDTH = 4096 if ON_GPU else 32
ONE_MATMUL = 2 * (2 * WIDTH) * WIDTH**2
STEP_FLOPS = (3 + 3 + 2) * ONE_MATMUL
RUN = "run", "--auto", "--costs", "--json", "t.json"
TORCHRUN = "-m", "torch.distributed.run", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"

pytestmark = [inner_ranges, pytest.mark.modes("on"), pytest.mark.fresh]
on_any_device = pytest.mark.parametrize("device", [pytest.param(DEVICE, marks=[pytest.mark.gpu] * ON_GPU)])


def matmuls(rows, steps):
    """Their FLOPs and their milliseconds in a step."""
    kernels = [each.times(row.count / steps) for row in rows for each in row.kernels or () if each.flops]
    return sum(each.flops for each in kernels), sum(each.time_ms for each in kernels)


def run_both_ways(folder, *job):
    """Returns what each process has seen of CUDA, which must be the same under ``run``, and the report."""
    cold = [{"TORCHINDUCTOR_CACHE_DIR": str(folder / name)} for name in ("plain", "measured")]
    plain = processes.run(*job, cwd=folder, on=False, **cold[0])
    measured = processes.command(*RUN, "--", sys.executable, *job, cwd=folder, **cold[1])
    assert sorted(measured.stdout.splitlines()) == sorted(plain.stdout.splitlines()) != []
    return [json.loads(line) for line in plain.stdout.splitlines()], measured.stderr


@pytest.mark.gpu
@pytest.mark.parametrize("way", ["reduce-overhead", "captured"])
def test_training_in_cuda_graphs_ends_as_under_python(way, tmp_path):
    (seen,), report = run_both_ways(tmp_path, JOB, way, "cuda")
    assert seen.get("captures", 1) > 0 and "(CUDA graph replay)" in report


@pytest.mark.gpu
def test_replays_of_a_whole_step_are_steps(tmp_path):
    record, _ = run_in(tmp_path, programs_beside(__file__) / "replays_whole_steps.py")
    assert record.step_count >= 50 and sum(step.is_steady for step in record.step_log) >= 48


@on_any_device
@pytest.mark.parametrize("way", ["eager", "compiled", "checkpointed"])
def test_flops_kernel_times_and_the_peak_are_torchs_own(device, way, tmp_path):
    if ON_GPU:
        (seen,), _ = run_both_ways(tmp_path, JOB, way, device)
    else:
        processes.command(*RUN, JOB, way, device, cwd=tmp_path)
    processes.run(JOB, way, device, "trace", cwd=tmp_path)
    record = storing.load(tmp_path / "t.json")
    flops, time = matmuls(record.rows, steps=8)
    traced_flops, traced_time = matmuls(timing.read_json(tmp_path / "trace.json"), steps=1)
    recomputed = 3 * ONE_MATMUL if way == "checkpointed" else 0
    assert flops == traced_flops == STEP_FLOPS + recomputed
    assert (record.costs.device, record.costs.step.flops) == (device, STEP_FLOPS)
    if ON_GPU:
        assert time == pytest.approx(traced_time, rel=0.2)
        assert record.costs.memory.peak.size == pytest.approx(seen["peak"], rel=0.02)
        assert 0 < record.costs.step.mfu < 1
        kernels = [each for row in record.rows if row.phase == "backward" for each in row.kernels]
        assert kernels and all(each.time_ms and "training.py:" in each.lines[0] for each in kernels)


@pytest.mark.gpu
@pytest.mark.parametrize("way", ["ddp", "fsdp2"])
def test_ranks_on_nccl(way, tmp_path):
    ranks = min(torch.cuda.device_count(), 2)
    job = *TORCHRUN, "--local-addr=127.0.0.1", f"--nproc-per-node={ranks}", JOB, way, "cuda"
    seen, _ = run_both_ways(tmp_path, *job)
    assert len(seen) == ranks
    for rank in range(ranks):
        record = storing.load(tmp_path / f"t.rank{rank}.json")
        assert (record.step_count, record.costs.step.flops) == (8, STEP_FLOPS)
        routes = {each.route for row in record.rows for each in row.kernels or ()}
        assert ranks == 1 or "communication" in routes


@pytest.mark.gpu
def test_each_of_two_devices_is_held_to_its_own_peak(tmp_path):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    run_both_ways(tmp_path, JOB, "two-devices", "cuda")
    record = storing.load(tmp_path / "t.json")
    on_one_board = STEP_FLOPS / record.costs.peak_rate("bfloat16", 0) / (record.whole_step.mean_ms / 1e3)
    assert record.costs.step.mfu == pytest.approx(on_one_board / 2)
