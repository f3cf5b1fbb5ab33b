"""A job ends under ``run`` as it does under ``python``, and its files and its report say how."""

import json
import resource
import signal
import subprocess
import sys

import pytest

from compat_nvtx import timing
from compat_nvtx.profiler.live.totals.timeline import MAX_CALLS
from compat_nvtx.profiler.record import storing
from support import processes
from support.auto_jobs import COSTS, on_linux
from support.program_files import programs_beside

pytestmark = [pytest.mark.fresh, on_linux]
JOBS = processes.TESTS / "scenarios" / "jobs"
PROGRAMS = programs_beside(__file__)


@pytest.fixture
def run(tmp_path):
    def done(*job, options=("--json", "t.json"), **settings):
        words = "run", "--auto", *options, JOBS / "ends.py", *job
        return processes.command(*words, cwd=tmp_path, from_scratch=True, **settings)

    return done


def names_in(folder):
    return sorted(path.name for path in folder.glob("t.*"))


@pytest.mark.parametrize(
    ("job", "status", "printed"),
    [
        ("with_a_handler_that_defers", 128 + signal.SIGTERM, "saved\n"),
        ("in_a_native_call_that_holds_the_gil", -signal.SIGTERM, ""),
        ("with_persistent_workers", 0, "waited for\n"),
        ("under_trio", 0, "done\n"),
    ],
)
def test_signals_do_what_they_do_under_python(run, job, status, printed):
    done = run(job, status=status)
    assert done.stdout == printed and "Traceback" not in done.stderr and "RuntimeWarning" not in done.stderr


def test_gevent_does_not_wait_for_our_threads(tmp_path):
    done = processes.command("run", "--auto", JOBS / "under_gevent.py", cwd=tmp_path, from_scratch=True)
    assert done.stdout == "served\nTrue\n" and "\nmodel " in done.stderr


@pytest.mark.parametrize("by", ["run", "variables"])
def test_the_workers_of_all_epochs_share_a_file(run, by, tmp_path):
    files = {"json": "t.json", "csv": "t.csv", "trace": "t.trace"}
    if by == "run":
        run("with_new_workers_in_each_epoch", options=[f"--{kind}={name}" for kind, name in files.items()])
    else:
        variables = {f"COMPAT_NVTX_{kind.upper()}": name for kind, name in files.items()}
        job = JOBS / "ends.py", "with_new_workers_in_each_epoch"
        processes.run(*job, cwd=tmp_path, from_scratch=True, COMPAT_NVTX_TIMING="1", **variables)
    assert names_in(tmp_path) == [
        "t.csv",
        "t.json",
        "t.trace",
        "t.workers.csv",
        "t.workers.json",
        "t.workers.trace",
    ]
    events = json.loads((tmp_path / "t.workers.trace").read_text())["traceEvents"]
    assert sum(event["name"] == "item" for event in events) == 160
    assert timing.read_json(tmp_path / "t.workers.json")[0].count == 160
    assert "\nitem,item,0,160," in (tmp_path / "t.workers.csv").read_text()


def end_a_pool(state, folder):
    words = "run", "--json", "t.json", PROGRAMS / "ends_a_pool.py", state
    return processes.command(*words, cwd=folder, from_scratch=True)


def test_the_workers_of_an_idle_pool_keep_every_call(tmp_path):
    done = end_a_pool("idle", tmp_path)
    assert "left out" not in done.stderr and "missing" not in done.stderr
    assert [row.count for row in timing.read_json(tmp_path / "t.workers.json")] == [111]


@pytest.mark.parametrize("state", ["busy", "initializing", "untimed", "threads"])
def test_any_other_pool_is_terminated_at_once(state, tmp_path):
    assert end_a_pool(state, tmp_path).stdout == "not closed\n"


@pytest.mark.parametrize("calls", [3, MAX_CALLS + 1])
def test_a_killed_process_leaves_a_trace_of_its_latest_calls(calls, tmp_path):
    words = "run", "--json", "t.json", "--trace", "t.trace", PROGRAMS / "is_killed_after_saving.py", calls
    processes.command(*words, cwd=tmp_path, from_scratch=True, status=-signal.SIGKILL)
    title, *events = json.loads((tmp_path / "t.trace").read_text())["traceEvents"]
    assert len(events) == min(calls, MAX_CALLS) and events[-1]["name"] == "last"
    assert ("the latest" in title["args"]["name"]) == (calls > MAX_CALLS)


def test_spawned_ranks_have_files_by_their_ranks(run, tmp_path):
    assert "over 2 ranks" in run("spawned").stderr
    assert names_in(tmp_path) == ["t.json", "t.rank0.json", "t.rank1.json", "t.workers.json"]


@pytest.mark.parametrize(("crash", "how"), [("signal", ", by SIGSEGV."), ("exception", ".")])
def test_a_spawned_rank_that_has_crashed_is_named(run, crash, how):
    report = run("spawned", crash, status=1).stderr.partition("compat_nvtx timing")[2].splitlines()
    assert report[1].startswith(f"Rank 1 failed first{how}") and report[2].startswith("Rank 1 ")


def test_a_job_that_really_runs_out_of_memory_keeps_its_ending(run, tmp_path):
    done = run("that_uses_up_its_memory", options=[*COSTS, "--json", "t.json"], status=1, warns=True)
    assert storing.load(tmp_path / "t.json").ending.is_out_of_memory and "ran out of memory" in done.stderr


def test_a_running_job_is_not_called_killed(run):
    shown = run("that_reads_its_own_file").stdout
    assert "The job was still running when this record was saved" in shown and "killed" not in shown


def limited(kind, size, *words, folder):
    return subprocess.run(
        [sys.executable, "-B", "-m", "compat_nvtx", *words],
        cwd=folder,
        env=processes.environment(PYTHONDONTWRITEBYTECODE="1"),
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(kind, (size, size)),
    )


def test_a_full_disk_is_a_failure_and_keeps_the_old_file(tmp_path):
    (tmp_path / "t.json").write_text("the last run")
    words = "run", "--auto", "--json", "t.json", JOBS / "ends.py", "train"
    assert limited(resource.RLIMIT_FSIZE, 512, *words, folder=tmp_path).returncode == 1
    assert (tmp_path / "t.json").read_text() == "the last run"


def test_a_small_file_is_read_in_little_address_space(tmp_path):
    stored = processes.TESTS / "data" / "timing-4.json"
    assert limited(resource.RLIMIT_AS, 200 << 20, "report", stored, folder=tmp_path).returncode == 0
