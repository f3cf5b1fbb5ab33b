"""``run`` leaves the program as it is, loses no file and saves no secret."""

import json
import re
import signal
import subprocess
import sys
import textwrap

import pytest

from compat_nvtx import timing
from support import processes

pytestmark = pytest.mark.fresh
PEAKS = "--peak=bytes=1e10", "--peak=float32=1e11"
LOOP = "import torch\nmodel = torch.nn.Linear(4, 4)\nfor _ in range(8):\n    model(torch.ones(1, 4))\n"


@pytest.fixture
def run(tmp_path):
    def done(source, *options, **settings):
        (tmp_path / "job.py").write_text(textwrap.dedent(source))
        return processes.command("run", "--auto", *options, "job.py", cwd=tmp_path, **settings)

    return done


def counts(path):
    return {"/".join(row.path): row.count for row in timing.read_json(path) if "garbage" not in row.path[0]}


UNNOTICED = {
    "locals": """
        def train(rate=0.1):
            config = locals()
            model = torch.nn.Linear(4, 2)
            for _ in range(1500):
                model(x)
            print(sorted(config))
        train()
        """,
    "attributes": """
        class Trainer:
            __slots__ = ("model",)
            def __getattr__(self, name):
                print("asked for", name)
                raise AttributeError(name)
            def fit(self):
                self.model(x)
        class Model(torch.nn.Linear):
            def parameters(self): print("parameters"); return super().parameters()
            def named_children(self): print("children"); return super().named_children()
            def __hash__(self): print("hash"); return 1
        class Lazy:
            @property
            def __class__(self): print("class"); return Lazy
        trainer, lazy = Trainer(), Lazy()
        trainer.model = Model(4, 4)
        trainer.model.forward = lambda *_: x
        trainer.fit(), trainer.model(lazy, x)
        """,
    "subclass and mode": """
        class Logged(torch.Tensor):
            @classmethod
            def __torch_function__(cls, function, types, args=(), kwargs=None):
                print(function.__name__)
                return super().__torch_function__(function, types, args, kwargs)
        class Mode(torch.overrides.TorchFunctionMode):
            def __torch_function__(self, function, types, args=(), kwargs=None):
                print(function.__name__)
                return function(*args, **kwargs or {})
        model = torch.nn.Linear(4, 4)
        for _ in range(4):
            model(x.as_subclass(Logged)).sum().backward()
            with Mode():
                model(x).sum().backward()
        """,
    "arguments of a step": """
        class Own(torch.optim.Optimizer):
            def step(self, given=None, closure=None):
                print(given is model, closure is model)
        model = torch.nn.Linear(4, 4)
        Own(model.parameters(), {}).step(model), Own(model.parameters(), {}).step(closure=model)
        optimizer = torch.optim.SGD(model.parameters())
        optimizer.register_step_pre_hook(lambda _, args, kwargs: print(args[1] is int))
        optimizer.step(int)
        """,
}


@pytest.mark.parametrize("name", UNNOTICED)
def test_nothing_of_the_programs_is_replaced_refreshed_or_called(name, run, tmp_path):
    source = "import torch\nx = torch.ones(1, 4)\n" + textwrap.dedent(UNNOTICED[name])
    assert run(source, "--costs", *PEAKS).stdout == processes.run("job.py", cwd=tmp_path, on=False).stdout


def test_the_model_is_no_part_of_a_users_optimizer_that_runs_it(run, tmp_path):
    source = """
    import torch
    class Own(torch.optim.SGD):
        def step(self, closure):
            closure(), closure()
    model = torch.nn.Linear(4, 4)
    optimizer = Own(model.parameters())
    for _ in range(3):
        optimizer.step(lambda: model(torch.ones(4)).backward(torch.ones(4)))
    """
    run(source, "--json", "t.json")
    expected = {"optimizer": 3, "model": 6, "backward": 6, "backward/model (backward)": 6}
    assert counts(tmp_path / "t.json") == expected | {"(outside ranges)": 3}


def test_the_peaks_are_measured_elsewhere_and_the_job_does_not_beat_them(run, tmp_path):
    source = """
    import multiprocessing, torch
    torch.set_num_threads(2)
    torch.nn.Linear(4, 4)(torch.ones(1, 4))
    child = multiprocessing.get_context("fork").Process(target=lambda: torch.ones(1 << 20).add_(1))
    child.start(), child.join(60), child.kill()
    print(child.exitcode)
    model, x = torch.nn.Linear(1024, 1024), torch.ones(1024, 1024)
    for _ in range(6):
        model(x)
    """
    assert run(source, "--costs", "--json", "t.json", from_scratch=True).stdout == "0\n"
    peaks = {each["kind"]: each for each in json.loads((tmp_path / "t.json").read_text())["costs"]["peaks"]}
    (kernel,) = next(row for row in timing.read_json(tmp_path / "t.json") if row.path == ("model",)).kernels
    assert peaks["float32"]["per_second"] * 1.001 >= kernel.flops / kernel.time_ms * 1e3
    assert peaks["bytes"]["source"] == "measured on this CPU with 2 threads"


def test_the_sampler_lasts_only_for_the_chosen_steps(run):
    source = """
    import sys, time, torch
    model = torch.nn.Linear(4, 4)
    for step in range(6):
        model(torch.ones(4)), time.sleep(0.2)
        threads = threads if step else len(sys._current_frames())
        print(round(sys.getswitchinterval() * 1e6), len(sys._current_frames()) - threads)
    """
    shown = run(source, "--steps", "2:4").stdout.splitlines()
    assert shown == ["5000 0", "5000 0", "500 1", "500 1", "5000 0", "5000 0"]


CLEANS = "import os, shutil\nshutil.rmtree(os.environ['COMPAT_NVTX_JOB'])\n"


def test_a_file_that_the_job_has_written_stays(run, tmp_path):
    (tmp_path / "t.json").write_text("from yesterday")
    done = run(LOOP + CLEANS, "--json", "t.json", "--csv", "t.csv", "--html", "t.html")
    assert counts(tmp_path / "t.json")["model"] == 8 and "\nmodel," in (tmp_path / "t.csv").read_text()
    assert '"name":"model"' in (tmp_path / "t.html").read_text()
    assert done.stderr.count("compat_nvtx timing") == 1 and "No process" not in done.stderr


def test_a_nested_run_keeps_its_files(tmp_path):
    (tmp_path / "job.py").write_text(LOOP)
    inner = sys.executable, "-m", "compat_nvtx", "run", "--auto", "--html", "t.html", "job.py"
    processes.command(
        "run", "--json", "t.json", "--html", "t.html", "--", *inner, cwd=tmp_path, from_scratch=True
    )
    assert counts(tmp_path / "t.json")["model"] == 8 and '"name":"model"' in (tmp_path / "t.html").read_text()


def test_what_was_handed_in_goes_beside_the_jobs_own_file(run, tmp_path):
    run(
        f"{LOOP}from compat_nvtx import timing\ntiming.write_json('t.json')\n"
        "timing.reset(), model(torch.ones(4))",
        "--json",
        "t.json",
    )
    (beside,) = tmp_path.glob("t.pid*.json")
    assert (counts(tmp_path / "t.json")["model"], counts(beside)["model"]) == (8, 1)


SIGNALS_ITSELF = """
import os, signal, sys, time
from compat_nvtx.profiler.live.totals.tree import TotalsTree
summarise = Tree.summarise
def slowly(*args, **kwargs):
    os.kill(os.getpid(), signal.SIGTERM), time.sleep(1.5)
    return summarise(*args, **kwargs)
Tree.summarise = slowly
"""


@pytest.mark.parametrize(("handler", "status"), [("", -15), ("signal.signal(15, lambda *_: sys.exit())", 0)])
def test_sigterm_while_a_process_reports_loses_nothing(handler, status, run, tmp_path):
    run(LOOP + SIGNALS_ITSELF + handler, "--json", "t.json", status=status, warns=True)
    assert counts(tmp_path / "t.json")["model"] == 8


def test_sigterm_while_the_command_reports_loses_nothing(tmp_path):
    (tmp_path / "job.py").write_text(LOOP)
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
    done = run("print('ran')", *options, status=2, **variables)
    assert "would both write" in done.stderr and not done.stdout


def test_no_file_holds_a_secret_or_a_folder(tmp_path):
    for folder in ("project", "project/other", "library"):
        (tmp_path / "alice" / folder).mkdir(parents=True)
    project = tmp_path / "alice" / "project"
    (tmp_path / "alice/library/job.py").write_text("def send(x):\n    return x.sum(), 'secret'  # secret\n")
    (project / "job.py").write_text(
        "import runpy, torch\nsend = runpy.run_path('../library/job.py')['send']\n"
        "model = torch.nn.Linear(4, 4)\n"
        "for _ in range(5):\n    send(model(torch.ones(1, 4)) * len('https://user:secret@example.org'))\n"
    )
    options = "--auto", "--costs", *PEAKS, "--json", "t.json", "--html", "t.html"
    processes.command("run", *options, "job.py", cwd=project, HOME=str(project.parent), path=[tmp_path])
    for name in ("t.json", "t.html"):
        assert not re.search(f"secret|alice|{tmp_path.name}", (project / name).read_text())
    sources = {
        each["line"]: each["text"]
        for each in json.loads((project / "t.json").read_text())["costs"]["sources"]
    }
    assert sources["job.py (2):2"] == 'return x.sum(), "..."' and sources["job.py:5"].startswith("send(")
