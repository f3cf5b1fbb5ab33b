"""``run`` leaves the program as it is, loses no file and saves no secret."""

import json
import re
import signal
import subprocess
import sys

import pytest

from compat_nvtx import timing
from support import processes
from support.program_files import copy_program, line_of, programs_beside

pytestmark = pytest.mark.fresh
PROGRAMS = programs_beside(__file__)
PEAKS = "--peak=bytes=1e10", "--peak=float32=1e11"
LOOP = PROGRAMS / "loop.py"


@pytest.fixture
def run(tmp_path):
    def done(program, *options, arguments=(), **settings):
        copy_program(program, tmp_path)
        return processes.command("run", "--auto", *options, "job.py", *arguments, cwd=tmp_path, **settings)

    return done


def counts(path):
    return {"/".join(row.path): row.count for row in timing.read_json(path) if "garbage" not in row.path[0]}


@pytest.mark.parametrize(
    "name", ["reads_its_locals", "watches_its_attributes", "subclass_and_mode", "arguments_of_a_step"]
)
def test_nothing_of_the_programs_is_replaced_refreshed_or_called(name, run, tmp_path):
    done = run(PROGRAMS / f"{name}.py", "--costs", *PEAKS)
    assert done.stdout == processes.run("job.py", cwd=tmp_path, on=False).stdout


def test_the_model_is_no_part_of_a_users_optimizer_that_runs_it(run, tmp_path):
    run(PROGRAMS / "optimizer_with_a_closure.py", "--json", "t.json")
    expected = {"optimizer": 3, "model": 6, "backward": 6, "backward/model (backward)": 6}
    assert counts(tmp_path / "t.json") == expected | {"(outside ranges)": 3}


def test_the_peaks_are_measured_elsewhere_and_the_job_does_not_beat_them(run, tmp_path):
    assert (
        run(PROGRAMS / "forks_with_two_threads.py", "--costs", "--json", "t.json", from_scratch=True).stdout
        == "0\n"
    )
    peaks = {each["kind"]: each for each in json.loads((tmp_path / "t.json").read_text())["costs"]["peaks"]}
    (kernel,) = next(row for row in timing.read_json(tmp_path / "t.json") if row.path == ("model",)).kernels
    assert peaks["float32"]["per_second"] * 1.001 >= kernel.flops / kernel.time_ms * 1e3
    assert peaks["bytes"]["source"] == "measured on this CPU with 2 threads"


def test_the_sampler_lasts_only_for_the_chosen_steps(run):
    shown = run(PROGRAMS / "counts_its_threads.py", "--steps", "2:4").stdout.splitlines()
    assert shown == ["5000 0", "5000 0", "500 1", "500 1", "5000 0", "5000 0"]


def test_a_file_that_the_job_has_written_stays(run, tmp_path):
    (tmp_path / "t.json").write_text("from yesterday")
    done = run(
        PROGRAMS / "clears_the_jobs_folder.py", "--json", "t.json", "--csv", "t.csv", "--html", "t.html"
    )
    assert counts(tmp_path / "t.json")["model"] == 8 and "\nmodel," in (tmp_path / "t.csv").read_text()
    assert '"name":"model"' in (tmp_path / "t.html").read_text()
    assert done.stderr.count("compat_nvtx timing") == 1 and "No process" not in done.stderr


def test_a_nested_run_keeps_its_files(tmp_path):
    copy_program(LOOP, tmp_path)
    inner = sys.executable, "-m", "compat_nvtx", "run", "--auto", "--html", "t.html", "job.py"
    processes.command(
        "run", "--json", "t.json", "--html", "t.html", "--", *inner, cwd=tmp_path, from_scratch=True
    )
    assert counts(tmp_path / "t.json")["model"] == 8 and '"name":"model"' in (tmp_path / "t.html").read_text()


def test_what_was_handed_in_goes_beside_the_jobs_own_file(run, tmp_path):
    run(PROGRAMS / "writes_its_own_record.py", "--json", "t.json")
    (beside,) = tmp_path.glob("t.pid*.json")
    assert (counts(tmp_path / "t.json")["model"], counts(beside)["model"]) == (8, 1)


@pytest.mark.parametrize(("handler", "status"), [("default", -15), ("handled", 0)])
def test_sigterm_while_a_process_reports_loses_nothing(handler, status, run, tmp_path):
    run(PROGRAMS / "signals_itself.py", "--json", "t.json", arguments=[handler], status=status, warns=True)
    assert counts(tmp_path / "t.json")["model"] == 8


def test_sigterm_while_the_command_reports_loses_nothing(tmp_path):
    copy_program(LOOP, tmp_path)
    script = f"{sys.executable} job.py; (sleep 0.5; kill $PPID) >/dev/null 2>&1 &"  # during the peaks
    command = [sys.executable, "-m", "compat_nvtx", "run", "--auto", "--costs", "--json", "t.json"]
    done = subprocess.run([*command, "--", "sh", "-c", script], cwd=tmp_path, env=processes.environment())
    assert done.returncode == -signal.SIGTERM and counts(tmp_path / "t.json")["model"] == 8


@pytest.mark.parametrize(
    ("options", "variables"),
    [
        (["--json", "x", "--trace", "./x"], {}),
        (["--csv", "link", "--html", "x"], {}),
        (["--csv", "x"], {"COMPAT_NVTX_JSON": "x"}),
    ],
)
def test_two_outputs_in_one_file_are_refused(options, variables, run, tmp_path):
    (tmp_path / "link").symlink_to("x")
    done = run(PROGRAMS / "reads_its_locals.py", *options, status=2, **variables)
    assert "would both write" in done.stderr and not done.stdout


def test_no_file_holds_a_secret_or_a_folder(tmp_path):
    for folder in ("project", "project/other", "library"):
        (tmp_path / "alice" / folder).mkdir(parents=True)
    project = tmp_path / "alice" / "project"
    copy_program(PROGRAMS / "library_with_a_secret.py", tmp_path / "alice" / "library")
    copy_program(PROGRAMS / "project_with_a_secret.py", project)
    options = "--auto", "--costs", *PEAKS, "--json", "t.json", "--html", "t.html"
    processes.command("run", *options, "job.py", cwd=project, HOME=str(project.parent), path=[tmp_path])
    for name in ("t.json", "t.html"):
        assert not re.search(f"secret|alice|{tmp_path.name}", (project / name).read_text())
    sources = {
        each["line"]: each["text"]
        for each in json.loads((project / "t.json").read_text())["costs"]["sources"]
    }
    in_the_library = line_of(PROGRAMS / "library_with_a_secret.py", "x.sum()", "job.py (2)")
    assert sources[in_the_library] == 'return x.sum(), "..."'
    assert sources[line_of(PROGRAMS / "project_with_a_secret.py", "send(model")].startswith("send(")
