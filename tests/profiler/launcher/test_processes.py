"""Each rank of a job has its own files, whatever has launched it."""

import pytest

from compat_nvtx.profiler.launcher import processes as our_processes
from support import processes
from support.program_files import programs_beside

PROGRAMS = programs_beside(__file__)


@pytest.mark.parametrize(
    ("variables", "rank"),
    [
        ("", None),
        ("RANK=1 WORLD_SIZE=2 SLURM_PROCID=0 SLURM_NTASKS=2", 1),
        ("SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=2", 0),
        ("SLURM_PROCID=3 SLURM_NTASKS=4", 3),
        ("SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 SLURM_NTASKS=8", None),
        ("SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_NTASKS=8", None),
        ("OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=8 SLURM_PROCID=1 SLURM_NTASKS=2", 5),
        ("PMI_RANK=0 PMI_SIZE=2", 0),
        ("MV2_COMM_WORLD_RANK=1 MV2_COMM_WORLD_SIZE=2", 1),
        ("PMIX_RANK=2", 2),
        ("SLURM_PROCID=../x SLURM_NTASKS=2", None),
    ],
)
def test_the_launchers_variables(variables, rank, monkeypatch):
    monkeypatch.setattr(our_processes.os, "environ", dict(each.split("=") for each in variables.split()))
    assert our_processes.rank_from_launcher() == rank


@pytest.mark.fresh
def test_the_rank_outlives_the_process_group(tmp_path):
    variables = {"COMPAT_NVTX_TIMING": "1", "COMPAT_NVTX_JSON": "t.json", "SLURM_PROCID": "1"}
    processes.run(PROGRAMS / "destroys_its_process_group.py", cwd=tmp_path, **variables)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["t.rank3.csv", "t.rank3.json"]
