"""Looking at a process from outside: a signal, Nsight's trigger, a switch that comes too late."""

import re
import signal
import subprocess
import sys

import pytest

from compat_nvtx import timing
from support import emitted, nsys, processes
from support.events import marks, paths

pytestmark = pytest.mark.fresh


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGUSR1")
def test_the_server_of_the_docs_is_toggled_by_a_signal(tmp_path):
    page = (processes.ROOT / "docs" / "production.md").read_text(encoding="utf-8")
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
    code = """
        import io, itertools, signal, torch
        from compat_nvtx import NVTXRangeDecorator as R, timing

        @torch.compile(backend="eager")
        def model(x):
            with R("inner"):
                x = x + 1
                torch._dynamo.graph_break()
                return x + 1

        def stop():
            timing.stop()
            timing.print_report(file=io.StringIO())
            timing.reset()

        def handler(*_, switches=itertools.cycle([timing.start, stop])):
            next(switches)()
            signal.setitimer(signal.ITIMER_REAL, 0.0002)

        model(x := torch.ones(1))
        signal.signal(signal.SIGALRM, handler)
        handler()
        for _ in range(10_000):
            with R("step"), R("call"):
                model(x)
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        timing.start()
        with R("step"), R("call"):
            model(x)
        print(*("/".join(row.path) for row in timing.report()[:2]), len(timing.report()) <= 3)
    """
    assert processes.python(code, on=True).stdout.split() == ["step", "step/call", "True"]


def test_a_program_that_starts_timing_prints_nothing_at_exit_but_writes_its_files(tmp_path):
    code = "from compat_nvtx import NVTXRangeDecorator as R, timing\ntiming.start()\nwith R('a'): pass"
    assert "compat_nvtx timing" not in processes.python(code, on=True).stderr
    processes.python(code, on=True, COMPAT_NVTX_JSON=str(tmp_path / "t.json"))
    assert [row.path for row in timing.read_json(tmp_path / "t.json")] == [("a",)]


def test_the_profiler_needs_neither_timing_nor_its_import():
    code = """
        import sys, torch
        from compat_nvtx import NVTXRangeDecorator as R
        with R("before"), torch.profiler.profile() as profile:
            R("decorated")(lambda: R("inner")(torch.ones)(1))()
        print(*(event.name for event in profile.events()[:3]), "compat_nvtx.timing" in sys.modules)
    """
    assert processes.python(code, on=True).stdout.split() == ["decorated", "inner", "aten::ones", "False"]


def test_a_range_that_outlasts_a_recording():
    """torch writes to freed memory if such a range ends during a later one, so this has its own process."""
    code = """
        import torch
        from compat_nvtx import NVTXRangeDecorator as R
        with torch.profiler.profile(schedule=torch.profiler.schedule(wait=1, warmup=1, active=3)) as profile:
            for _ in range(40):
                with R("epoch"):
                    for _ in range(6):
                        torch.ones(8).sin()
                        profile.step()
        print("done")
    """
    assert processes.python(code, on=True).stdout == "done\n"


LATE = "import os, torch, compat_nvtx as c; os.environ['{}'] = '1'\n"


@pytest.mark.parametrize(
    ("code", "named"),
    [
        (LATE + "with c.NVTXRangeDecorator('a'): pass", "ENABLE_NVTX_DECORATOR"),
        (LATE + "c.annotate_modules(torch.nn.ReLU()); os._exit(0)", "TIME_BENCH"),
        (LATE + "c.patch_nvtx(); os._exit(0)", "COMPAT_NVTX_TIMING"),
        (LATE + "from compat_nvtx import timing; timing.start(); timing.report()", "ENABLE_NVTX_DECORATOR"),
        ("from compat_nvtx import timing; timing.start(); timing.start()", "ENABLE_NVTX_DECORATOR"),
        (
            LATE
            + "torch.compile(lambda x: c.NVTXRangeDecorator('a')(abs)(x), backend='eager')(torch.ones(1))"
            "; os._exit(0)",
            "ENABLE_NVTX_DECORATOR",
        ),
    ],
    ids=["with", "modules", "patch", "start and switch", "start", "compile"],
)
def test_one_warning_says_that_it_is_too_late(code, named):
    (warning,) = processes.warnings_in(processes.python(code.format(named), on=False, warns=True))
    assert named in warning and "before compat_nvtx is first imported" in warning


TRIGGERS = {
    "with": "with c.NVTXRangeDecorator('go'): c.mark('inside')",
    "decorator": "c.NVTXRangeDecorator('go')(lambda: c.mark('inside'))()",
    "patched": "c.patch_nvtx()\nwith nvtx.annotate('go'): c.mark('inside')",
}


@pytest.mark.nsys
@pytest.mark.parametrize("trigger", TRIGGERS)
def test_a_range_starts_a_capture(trigger):
    code = f"import nvtx, compat_nvtx as c\nc.mark('before')\n{TRIGGERS[trigger]}"
    events = nsys.record("-c", code, options=["-c", "nvtx", "-p", "go", "--capture-range-end=stop"])
    assert [event.name for event in events if event.name != "go"] == ["inside"]


@pytest.mark.emits
def test_a_tool_that_attaches_after_the_import():
    code = """if True:
        import os, torch
        path = os.environ.pop("NVTX_INJECTION64_PATH")
        import compat_nvtx as c
        decorated = c.NVTXRangeDecorator("decorated")(lambda: c.mark("here"))
        os.environ["NVTX_INJECTION64_PATH"] = path
        decorated()
    """
    assert paths(emitted.record("-c", code)) == ["decorated", "decorated/here"]


@pytest.mark.emits
def test_a_decorated_function_that_leaves_the_first_push_open():
    code = """if True:
        import compat_nvtx as c
        c.NVTXRangeDecorator("decorated")(lambda: c.range_push("pushed"))()
        c.mark("here"); c.range_pop()
    """
    assert marks(emitted.record("-c", code)) == ["pushed/here"]
