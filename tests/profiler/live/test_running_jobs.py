"""Looking at a process from outside: a signal, Nsight's trigger, a switch that comes too late."""

import re
import signal
import subprocess
import sys

import pytest

from compat_nvtx import timing
from support import emitted, nsys, processes
from support.events import marks, paths
from support.program_files import programs_beside

pytestmark = pytest.mark.fresh
PROGRAMS = programs_beside(__file__)


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGUSR1")
def test_the_server_of_the_docs_is_toggled_by_a_signal(tmp_path):
    page = (processes.ROOT / "docs" / "profiler" / "production.md").read_text(encoding="utf-8")
    (tmp_path / "server.py").write_text(re.search(r"```python\n(# server.py\n.*?)```", page, re.S)[1])
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [sys.executable, "-u", "server.py"],
        env=processes.environment(on=True),
        cwd=tmp_path,
        text=True,
        **pipes,
    ) as server:
        for requests in (2, 3, 4, 5, 6):  # the handler has run by the time of the next reply
            for _ in range(requests):
                print("hello", file=server.stdin, flush=True)
                assert server.stdout.readline()
            server.send_signal(signal.SIGUSR1) if requests < 6 else None
        stderr = server.communicate()[1]
    assert server.returncode == 0 and re.findall(r"^request +(\d+)", stderr, re.M) == ["3", "5"]
    assert "Warning: compat_nvtx" not in stderr or "torch 2.6" in stderr


@pytest.mark.skipif(sys.platform == "win32", reason="needs setitimer")
def test_a_handler_may_interrupt_anything():
    assert processes.run(PROGRAMS / "interrupted_by_a_handler.py", on=True).stdout.split() == [
        "step",
        "step/call",
        "True",
    ]


def test_a_program_that_starts_timing_prints_nothing_at_exit_but_writes_its_files(tmp_path):
    program = PROGRAMS / "starts_timing.py"
    assert "compat_nvtx timing" not in processes.run(program, on=True).stderr
    processes.run(program, on=True, COMPAT_NVTX_JSON=str(tmp_path / "t.json"))
    assert [row.path for row in timing.read_json(tmp_path / "t.json")] == [("a",)]


def test_the_profiler_needs_neither_timing_nor_its_import():
    assert processes.run(PROGRAMS / "profiler_without_timing.py", on=True).stdout.split() == [
        "decorated",
        "inner",
        "aten::ones",
        "False",
    ]


def test_a_range_that_outlasts_a_recording():
    """torch writes to freed memory if such a range ends during a later one, so this has its own process."""
    assert processes.run(PROGRAMS / "outlasts_a_recording.py", on=True).stdout == "done\n"


@pytest.mark.parametrize(
    ("use", "named"),
    [
        ("with", "ENABLE_NVTX_DECORATOR"),
        ("modules", "TIME_BENCH"),
        ("patch", "COMPAT_NVTX_TIMING"),
        ("start and switch", "ENABLE_NVTX_DECORATOR"),
        ("start", "ENABLE_NVTX_DECORATOR"),
        ("compile", "ENABLE_NVTX_DECORATOR"),
    ],
)
def test_one_warning_says_that_it_is_too_late(use, named):
    done = processes.run(PROGRAMS / "switches_on_too_late.py", use, named, on=False, warns=True)
    (warning,) = processes.warnings_in(done)
    assert named in warning and "before compat_nvtx is first imported" in warning


@pytest.mark.nsys
@pytest.mark.parametrize("trigger", ["with", "decorator", "patched"])
def test_a_range_starts_a_capture(trigger):
    options = ["-c", "nvtx", "-p", "go", "--capture-range-end=stop"]
    events = nsys.record(PROGRAMS / "triggers_a_capture.py", trigger, options=options)
    assert [event.name for event in events if event.name != "go"] == ["inside"]


@pytest.mark.emits
def test_a_tool_that_attaches_after_the_import():
    assert paths(emitted.record(PROGRAMS / "tool_attaches_late.py")) == ["decorated", "decorated/here"]


@pytest.mark.emits
def test_a_decorated_function_that_leaves_the_first_push_open():
    assert marks(emitted.record(PROGRAMS / "leaves_a_push_open.py")) == ["pushed/here"]
