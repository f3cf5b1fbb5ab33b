import contextlib
import dataclasses
import importlib.util
import os
import re
import shutil

import pytest

pytest.register_assert_rewrite("support")

from support.modes import (  # noqa: E402, F401  (this sets the switch)
    MODE,
    gpu_of,
    mode,
    pytest_collection_modifyitems,
    pytest_generate_tests,
    pytest_runtest_protocol,
    pytest_runtestloop,
    pytest_xdist_make_scheduler,
)
from support.quicker import compile_sooner  # noqa: E402

# A pool of compile workers takes longer to start than these small kernels take to build, and
# vector instructions make each take half as long again.
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
os.environ.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "0")
os.environ.setdefault("TORCH_DYNAMO_RUN_GC_AFTER_COMPILE", "0")
os.environ.setdefault("OMP_NUM_THREADS", "1")

with contextlib.suppress(ImportError):  # tests/gpu needs neither this nor xdist
    import hypothesis

    hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
    hypothesis.settings.load_profile("seeded")

MODELS_EXTRA = ("accelerate", "diffusers", "lightning", "transformers")


def pytest_collection_finish():
    compile_sooner()


def pytest_runtest_setup(item):
    from support import emitted, recorder

    if gpu_of(item) == "missing":
        is_real = item.get_closest_marker("real_gpu")
        pytest.skip(
            "needs a real GPU" if is_real else "needs a GPU, or g++ and a CUDA build of torch 2.9 or newer"
        )
    if item.get_closest_marker("models") and not all(map(importlib.util.find_spec, MODELS_EXTRA)):
        pytest.skip("needs the `models` extra")
    emits = item.get_closest_marker("emits")
    if (item.get_closest_marker("nsys") or (emits and emitted.BY_NSYS)) and not shutil.which("nsys"):
        if emitted.BY_NSYS:
            pytest.fail("REQUIRE_NSYS is set, and nsys is not on the PATH")
        pytest.skip("needs nsys on the PATH")
    if emits and not recorder.COMPILER:
        pytest.skip("needs a C compiler, on Linux")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """A warning of ours fails the test, unless a ``may_warn`` marker has its pattern."""
    from compat_nvtx.internals import fallbacks
    from compat_nvtx.util import diagnostics
    from support.processes import ALWAYS_EXPECTED

    try:
        yield
        expected = [
            *ALWAYS_EXPECTED,
            *(text for marker in item.iter_markers("may_warn") for text in marker.args),
        ]
        for message in diagnostics._warned.values():
            assert any(re.search(pattern, message) for pattern in expected), f"unexpected warning: {message}"
    finally:
        diagnostics._warned.clear()
        fallbacks._losses.clear()


@pytest.fixture(scope="session")
def torch_tensorrt():
    from support import tensorrt

    return tensorrt.load()


@pytest.fixture
def warned():
    """Returns a function that takes our warnings so far, which are then expected."""
    from compat_nvtx.util import diagnostics

    def take():
        messages = list(diagnostics._warned.values())
        diagnostics._warned.clear()
        return messages

    return take


@pytest.fixture(autouse=True)
def fresh_timing():
    from compat_nvtx.internals import process_group

    process_group._last[0] = None  # or files get an earlier test's rank
    if MODE == "timed":
        import torch

        from compat_nvtx.listeners.backward import forward_log
        from compat_nvtx.listeners.open_ranges import calls
        from compat_nvtx.profiler.live.session import Session, sessions

        sessions.start_afresh(Session(is_on=True))
        forward_log._logs.clear()  # those of other tests' threads
        torch.compiler.reset()
    yield
    if MODE == "timed":
        sessions.current.summarise(clear=True)
        left = [*calls.current.thread.open, *calls.current.thread.parked]
        calls.forget_all()
        calls.current.thread = calls.ThreadState()
        assert left == [], "ranges stayed open"


@pytest.fixture
def spend(monkeypatch):
    """Time passes only by ``spend(milliseconds)``, so that totals are exact."""

    from compat_nvtx.profiler.live import disturbances, step_clock, timer

    now = [0]

    def clock():
        now[0] += 1
        return now[0]

    for module in (timer, step_clock, disturbances):
        monkeypatch.setattr(module, "perf_counter_ns", clock)
    return lambda milliseconds: now.__setitem__(0, now[0] + round(milliseconds * 1e6))


@pytest.fixture
def pushed(monkeypatch):
    """The names that live ranges push, for tests that need no profiler. Each must be popped again."""
    from compat_nvtx.compiler.plan import runtime
    from compat_nvtx.listeners.nvtx import emitters
    from compat_nvtx.listeners.nvtx.events import tool
    from compat_nvtx.listeners.open_ranges.emitter import SILENT
    from compat_nvtx.listeners.open_ranges.registry import registry
    from compat_nvtx.ranges import live

    names, open_names = [], []

    def events_for(label):
        def push():
            names.append(label.name)
            open_names.append(label.name)

        return dataclasses.replace(SILENT, push=push, pop=open_names.pop)

    monkeypatch.setattr(emitters, "events_for", events_for)
    monkeypatch.setattr(tool, "attached", True)
    registry.update()
    for module, caches in {
        live: "_by_name _by_arguments _by_key",
        emitters: "_by_label _by_key",
        runtime: "_scripts",
    }.items():
        for cache in caches.split():
            monkeypatch.setattr(module, cache, {})
    yield names
    monkeypatch.undo()
    registry.update()
    assert open_names == []
