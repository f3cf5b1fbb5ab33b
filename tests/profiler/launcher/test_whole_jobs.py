"""``compat-nvtx run`` is ``python`` for every process of a job, and ends with one report."""

import fcntl
import json
import os
import re
import shutil
import signal
import subprocess
import sys

import pytest

from compat_nvtx import timing
from support import processes
from support.program_files import copy_program, programs_beside

pytestmark = pytest.mark.fresh
PROGRAMS = programs_beside(__file__)
RUN = [sys.executable, "-m", "compat_nvtx", "run"]


def start(command, folder, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    return subprocess.Popen(command, cwd=folder, **{"env": processes.environment()} | options)


def finish(command, folder, given=None, **options):
    with start(command, folder, stdin=subprocess.PIPE, **options) as job:
        output, errors = job.communicate(given, timeout=300)
    return job.returncode, output, errors


def counts(path):
    return {"/".join(row.path): row.count for row in timing.read_json(path)}


@pytest.mark.parametrize(
    ("flags", "program"),
    [("-O -B -u -X faulthandler -Wignore", "sub/job.py -- -5 --json"), ("", "-m sub.job x")],
)
def test_a_script_sees_what_it_would_under_python(flags, program, tmp_path):
    for folder in ("sub", "site"):
        (tmp_path / folder).mkdir()
    shutil.copy(
        processes.TESTS / "scenarios" / "jobs" / "prints_what_it_sees.py", tmp_path / "sub" / "job.py"
    )
    (tmp_path / "sub" / "statistics.py").write_text("")
    (tmp_path / "site" / "sitecustomize.py").write_text("import os; os.environ['THEIRS'] = 'ran'")
    with open(tmp_path / "passed", "w") as passed:
        variables = processes.environment(path=[tmp_path / "site"], PASSED=str(passed.fileno()))
        bare, ours = (
            finish(
                [sys.executable, *flags.split(), *runner, *program.split()],
                tmp_path,
                "typed",
                env=variables,
                pass_fds=[passed.fileno()],
            )
            for runner in ([], [*RUN[1:], "--auto"])
        )
    assert ours[1].splitlines() == bare[1].splitlines() and "THEIRS" in bare[1] and "freed True" in bare[1]
    assert ours[0] == bare[0] == 1 and ours[2].startswith(bare[2]) and "\nmodel " in ours[2]


@pytest.mark.parametrize("exits_with", [0, 3])
def test_one_report_covers_every_process_of_a_shell_script(exits_with, tmp_path):
    copy_program(PROGRAMS / "family.py", tmp_path)
    plain = f'{sys.executable} -c \'import sys; print("torch" in sys.modules, "compat_nvtx" in sys.modules)\''
    (script := tmp_path / "job.sh").write_text(
        f"#!/bin/sh\n{plain}\n{sys.executable} job.py\nexit {exits_with}"
    )
    script.chmod(0o755)
    status, output, report = finish([*RUN, "--json", "t.json", "--", "./job.sh"], tmp_path)
    assert (status, output) == (exits_with, "False False\n") and report.count("compat_nvtx timing") == 2
    main, others = report.split("3 other processes together")
    assert "\nmain " in main and re.search(r"^pool +4 ", others, re.M) and "\nsubprocess " in others
    assert "os._exit or still run: 1" in others
    assert counts(tmp_path / "t.json") == {"main": 1} and len(list(tmp_path.glob("t.pid*.json"))) == 1
    assert counts(tmp_path / "t.workers.json") == {"pool": 4}
    # Only in a job that has succeeded is a worker taken to have been ended by its pool.
    assert ("as a signal ended them: 2" in others) == (exits_with == 0)
    origin = json.loads((tmp_path / "t.json").read_text())["origin"]
    assert (origin["script"], origin["exit_status"], origin["threads"]) == ("job.py", exits_with, 1)


RANKS = PROGRAMS / "slow_rank.py"


def test_the_ranks_of_torchrun_are_side_by_side(tmp_path):
    copy_program(RANKS, tmp_path)
    torchrun = "-m torch.distributed.run --nproc-per-node=2 --rdzv-backend=c10d --rdzv-endpoint=127.0.0.1:0"
    command = ["--", sys.executable, *torchrun.split(), "--local-addr=127.0.0.1", "job.py", "secret"]
    status, _, report = finish([*RUN, "--auto", "--json", "t.json", *command], tmp_path)
    assert status == 0 and report.count("compat_nvtx timing") == 1 and "over 2 ranks" in report
    assert re.search(r"^  numbered layers \(8 merged\) +2 .* rank 1$", report, re.M)
    assert [counts(tmp_path / f"t.rank{rank}.json")["model/7"] for rank in (0, 1)] == [3, 3]
    assert "secret" not in (tmp_path / "t.rank0.json").read_text()


COUNTS_SIGNALS = PROGRAMS / "counts_signals.py"


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_reaches_the_job_once(send, tmp_path):
    copy_program(COUNTS_SIGNALS, tmp_path)
    with start([*RUN, "job.py"], tmp_path, start_new_session=True) as job:
        job.stdout.readline()
        send(job.pid, signal.SIGUSR1)
        assert job.communicate(timeout=60)[0] == "1\n" and job.returncode == 0


def test_a_scheduler_ends_a_shell_script_whose_last_process_has_the_steps(tmp_path):
    copy_program(PROGRAMS / "stage_of_a_script.py", tmp_path)
    script = f"{sys.executable} job.py prepare; {sys.executable} job.py train; true"
    with start([*RUN, "--json", "t.json", "--", "sh", "-c", script], tmp_path, start_new_session=True) as job:
        [job.stdout.readline() for _ in range(3)]
        os.killpg(job.pid, signal.SIGTERM)
        report = job.communicate(timeout=60)[1]
    assert job.returncode == -signal.SIGTERM and "left out" not in report
    assert counts(tmp_path / "t.json") == {"train": 1} and report.count("wrote ") == 2


def test_killing_the_command_ends_the_job(tmp_path):
    with start([*RUN, "--", "sh", "-c", "echo; exec sleep 600"], tmp_path) as job:
        job.stdout.readline()
        job.kill()
        assert job.communicate(timeout=60) == ("", "")  # the job would hold these open


def test_standard_output_is_appended_to_and_a_locked_folder_is_no_obstacle(tmp_path):
    copy_program(PROGRAMS / "escape_in_a_name.py", tmp_path)
    (log := tmp_path / "log").write_text("yesterday\n")
    fcntl.flock(folder := os.open(tmp_path, os.O_RDONLY), fcntl.LOCK_EX)
    with log.open("a") as output:
        status, *_ = finish(
            [*RUN, "--csv", "/dev/stdout", "--json", "t.json", "job.py"], tmp_path, stdout=output
        )
    processes.run("job.py", cwd=tmp_path, COMPAT_NVTX_TIMING="1", COMPAT_NVTX_JSON="own.json")
    os.close(folder)
    assert status == 0 and re.match(r"yesterday\ntoday\npath,.*\nwork\\x1b\[2J,", log.read_text())
    assert counts(tmp_path / "t.json") == counts(tmp_path / "own.json") != {}


@pytest.mark.parametrize("obstacle", ["mkdir", "mkfifo"])
def test_a_file_that_cannot_be_written_is_a_failure_and_loses_no_other(obstacle, tmp_path):
    copy_program(PROGRAMS / "blocks_its_file.py", tmp_path)
    done = processes.command(
        "run", "--json", "t.json", "--csv", "t.csv", "job.py", obstacle, cwd=tmp_path, status=1
    )
    assert "cannot write" in done.stderr and "\nwork " in done.stderr and (tmp_path / "t.csv").exists()


def test_a_closed_pipe_keeps_the_verdict_and_gives_no_traceback(tmp_path):
    stored = processes.TESTS / "data" / "timing-2.json"
    with start([*RUN[:-1], "compare", stored, stored], tmp_path) as job:
        job.stdout.close()
        assert job.stderr.read() == "" and job.wait() == 0


def test_no_process_overwrites_anothers_file(tmp_path):
    copy_program(PROGRAMS / "launches_two.py", tmp_path, "launch.py")
    (tmp_path / "t.json").write_text("from an earlier job")
    command = [sys.executable, "-m", "compat_nvtx", "run", "--json", "t.json", "launch.py"]
    subprocess.run(command, cwd=tmp_path, env=processes.environment(), check=True, capture_output=True)
    assert [timing.read_json(path)[0].path for path in sorted(tmp_path.glob("t.*"))] == [("a",), ("b",)]
