"""Being on must not depend on which NVTX bindings there are."""

import pytest

from support import emitted, processes
from support.events import paths
from support.program_files import programs_beside

pytestmark = pytest.mark.fresh
PROGRAMS = programs_beside(__file__)


def test_with_neither_there_is_one_warning():
    stderr = processes.run(
        "-W", "error:compat_nvtx", PROGRAMS / "no_bindings.py", on=True, warns=True, from_scratch=True
    ).stderr
    assert stderr.count("pip install nvtx") == 1


def test_torch_alone_serves_keywords_too():
    stdout = processes.run(PROGRAMS / "torch_alone.py", on=True).stdout
    assert stdout.strip() == "plain styled pushed mark started -1 18"


@pytest.mark.emits
def test_a_package_without_get_domain():
    events = emitted.record(PROGRAMS / "old_nvtx_package.py")
    assert paths(events)[2:4] == ["plain/styled/pushed", "plain/styled/pushed/mark"]
    assert len(events) == 10 and events[1].domain == "mine"


def test_on_rocm_a_styled_range_goes_through_torch():
    """Its tools do not hear the nvtx package, and need no variable."""
    assert processes.run(PROGRAMS / "rocm.py", on=True).stdout == "plain styled\n"


def test_names_used_during_cuda_graph_capture_stay_alive():
    assert processes.run(PROGRAMS / "names_in_a_capture.py", on=True).stdout.strip() == "True"
