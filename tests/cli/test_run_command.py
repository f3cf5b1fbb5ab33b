"""``compat-nvtx run``."""

import json
import re
import signal
import subprocess
import sys

import pytest

from compat_nvtx import timing
from compat_nvtx.environment import TORCH
from support import nsys, processes
from support.events import PUSH_POP, paths
from support.program_files import copy_program, programs_beside

pytestmark = pytest.mark.fresh
PROGRAMS = programs_beside(__file__)

JOB = PROGRAMS / "ends_as_told.py"


def counts(path):
    return {"/".join(row.path): row.count for row in timing.read_json(path)}


@pytest.mark.parametrize(
    ("program", "ending", "status"),
    [("job.py", "return", 0), ("-m job", "exit", 7), ("job.py", "exception", 1)],
)
def test_it_reports_however_the_program_ends(tmp_path, program, ending, status):
    copy_program(JOB, tmp_path)
    files = ["--json", "out/t.json", "--trace", "trace.json", "--csv", "t.csv"]
    done = processes.command(
        "run",
        *files,
        *program.split(),
        "--json",
        "-m",
        status=status,
        cwd=tmp_path,
        on=False,
        from_scratch=status == 1,
        ENDING=ending,
    )
    assert done.stdout == "['--json', '-m']\n" and "\njob " in done.stderr and "runpy" not in done.stderr
    assert (
        counts(tmp_path / "out" / "t.json") == {"job": 1, "job/done": 1}
        and "job" in (tmp_path / "t.csv").read_text()
    )
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"][1]["name"] == "job"
    assert ("ZeroDivisionError" in done.stderr) == (status == 1)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, -signal.SIGTERM)])
def test_it_reports_after_a_signal(tmp_path, number, status):
    copy_program(JOB, tmp_path)
    with subprocess.Popen(
        [sys.executable, "-m", "compat_nvtx", "run", "job.py"],
        cwd=tmp_path,
        env=processes.environment(ENDING="wait"),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    ) as job:
        job.stdout.readline(), job.stdout.readline()  # by now it has saved a record
        job.send_signal(number)
        assert "\n  done " in job.communicate(timeout=60)[1] and job.returncode == status


UNEDITED = PROGRAMS / "unedited.py"


def test_modules_and_other_libraries_ranges_with_no_edit(tmp_path):
    copy_program(UNEDITED, tmp_path)
    processes.command("run", "--modules", "--patch-nvtx", "--json", "t.json", "job.py", cwd=tmp_path)
    found, inside = counts(tmp_path / "t.json"), ("", "/theirs", "/theirs/body", "/theirs/body/body.0")
    expected = {model + path: 2 for model in ("Net", "Whole", "Inlined") for path in inside}
    assert found == expected if TORCH >= (2, 6) else found["Net/theirs/body/body.0"] == 2


STEPS = PROGRAMS / "numbered_steps.py"


@pytest.mark.nsys
def test_steps_limit_the_table_the_trace_and_the_capture(tmp_path):
    copy_program(STEPS, tmp_path)
    options = ["--nsys", "--steps", "10:12", "--json", "t.json", "--html", "t.html", "--trace", "trace.json"]
    done = processes.command("run", *options, "job.py", cwd=tmp_path, status=3)
    expected = [
        f"step {step}{inner}" for step in (10, 11) for inner in ("", "/inner")[: 1 + (TORCH >= (2, 6))]
    ]
    assert counts(tmp_path / "t.json") == dict.fromkeys([*expected, "(outside ranges)"], 1)
    assert counts(tmp_path / "t.json") == counts(tmp_path / "job.nsys-rep")
    assert "step 10" in (tmp_path / "t.html").read_text()
    assert len(json.loads((tmp_path / "trace.json").read_text())["traceEvents"]) == 1 + len(expected)
    with nsys.export(tmp_path / "job.nsys-rep") as database:
        assert paths(event for event in nsys.read_events(database) if event.kind == PUSH_POP) == expected
    table = done.stderr.partition("Nsight Systems, in job.nsys-rep")[2]
    row = r"step \* \(2 merged\) +2" if TORCH >= (2, 6) else "step 10 +1"  # two leaves are not merged
    assert re.search(f"^{row} ", table, re.M) and "compat_nvtx_steps" not in table


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("missing.py", "no file missing.py"),
        ("--steps 3 job.py", "START:STOP"),
        ("--json job.py job.py", "would overwrite"),
        ("--trace job.py/t.json job.py", "cannot write"),
        ("--nsys job.py", "needs Nsight Systems"),
    ],
)
def test_bad_input_is_refused_before_the_job_starts(tmp_path, arguments, complaint):
    (tmp_path / "job.py").write_text("print('ran')")
    done = processes.command("run", *arguments.split(), status=2, cwd=tmp_path, PATH="")
    assert complaint in done.stderr and not done.stdout


@pytest.mark.nsys
def test_nsys_captures_the_steps_of_an_unedited_job(tmp_path):
    options = ["--auto", "--nsys", "--steps", "3:5", processes.ROOT / "examples" / "train.py"]
    done = processes.run("-m", "compat_nvtx", "run", *options, cwd=tmp_path, from_scratch=True)
    table = done.stderr.partition("Nsight Systems, in train.nsys-rep")[2]
    assert all(re.search(rf"^{name} +2 ", table, re.M) for name in ("data loading", "backward", "optimizer"))
    assert "FLOPs" not in table and "Bound by the host" not in table  # it has seen no op
