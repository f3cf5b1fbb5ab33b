"""Being on must not depend on which NVTX bindings there are."""

import pytest

from support import emitted, processes
from support.events import paths

pytestmark = pytest.mark.fresh

USE = """
import compat_nvtx as c
for _ in range(2):
    with c.NVTXRangeDecorator("plain"), c.NVTXRangeDecorator("styled", color="red", domain="mine"):
        c.range_push("pushed"); c.mark("mark"); c.range_pop(); c.range_end(c.range_start("started"))
"""
CPU_BUILD = "import torch; torch.version.cuda = torch.version.hip = None\n"
NO_PACKAGE = "import sys; sys.modules['nvtx'] = None\n"
# torch's bindings as a CUDA build has them with no profiler attached: each returns -1.
RECORDING_TORCH = """
import gc, weakref, torch
torch.version.cuda = "12.0"
calls = []
for name in ("range_push", "range_pop", "range_start", "range_end", "mark"):
    setattr(torch.cuda.nvtx, name, lambda *args, name=name: calls.append((name, *args)) or -1)
"""


def test_with_neither_there_is_one_warning():
    stderr = processes.run(
        "-W", "error:compat_nvtx", "-c", CPU_BUILD + NO_PACKAGE + USE, on=True, warns=True, from_scratch=True
    ).stderr
    assert stderr.count("pip install nvtx") == 1


def test_torch_alone_serves_keywords_too():
    report = "print(*(call[1] for call in calls[:9] if call[0] != 'range_pop'), len(calls))"
    stdout = processes.python(NO_PACKAGE + RECORDING_TORCH + USE + report, on=True).stdout
    assert stdout.strip() == "plain styled pushed mark started -1 18"


@pytest.mark.emits
def test_a_package_without_get_domain():
    events = emitted.record(
        "-c",
        CPU_BUILD
        + "import nvtx; nvtx.nvtx = type(nvtx)('old')\n"
        + "vars(nvtx.nvtx).update(vars(nvtx), get_domain=lambda name: None)\n"
        + USE,
    )
    assert paths(events)[2:4] == ["plain/styled/pushed", "plain/styled/pushed/mark"]
    assert len(events) == 10 and events[1].domain == "mine"


def test_on_rocm_a_styled_range_goes_through_torch():
    """Its tools do not hear the nvtx package, and need no variable."""
    rocm = "import torch; torch.version.cuda, torch.version.hip = None, '7.0'\n"
    report = "print(*(call[1] for call in calls[:2]))"
    assert processes.python(RECORDING_TORCH + rocm + USE + report, on=True).stdout == "plain styled\n"


def test_names_used_during_cuda_graph_capture_stay_alive():
    code = """
import sys
from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx.listeners.nvtx.emitters import MAX_CACHED_RANGES

def is_kept(number):
    with R("built {}", number):
        name = calls[-1][1]
    calls.clear()
    return sys.getrefcount(name) > 2

for i in range(MAX_CACHED_RANGES):
    assert is_kept(i)
assert not is_kept(-1)
torch.cuda.is_initialized = torch.cuda.is_current_stream_capturing = lambda: True
print(is_kept(-2))
"""
    assert processes.python(RECORDING_TORCH + code, on=True).stdout.strip() == "True"
