import os
import shutil

import hypothesis
import pytest

pytest.register_assert_rewrite("support")

# On is the state with the most to go wrong. test_switch_off.py repeats the run with it off.
if "ENABLE_NVTX_DECORATOR" not in os.environ:
    os.environ.update(ENABLE_NVTX_DECORATOR="1", TESTS_CHOSE_THE_SWITCH="1")
# A pool of compile workers takes longer to start than these small kernels take to build.
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_runtest_setup(item):
    import torch  # after the variables above are set

    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    if item.get_closest_marker("nsys") and not shutil.which("nsys"):
        if os.environ.get("REQUIRE_NSYS"):
            pytest.fail("REQUIRE_NSYS is set, and nsys is not on the PATH")
        pytest.skip("needs nsys on the PATH")


@pytest.fixture
def pushed(monkeypatch):
    """The names that live ranges push, for tests that need no profiler. Each must be popped again."""
    from compat_nvtx.compiler.plan import runtime
    from compat_nvtx.listeners.nvtx import SILENT
    from compat_nvtx.ranges import live

    names, open_names = [], []

    def events_for(label):
        def push():
            names.append(label.name)
            open_names.append(label.name)

        return SILENT._replace(push=push, pop=open_names.pop)

    monkeypatch.setattr(live, "events_for", events_for)
    for module, cache in ((live, "_by_name"), (live, "_by_label"), (live, "_by_key"), (runtime, "_targets")):
        monkeypatch.setattr(module, cache, {})
    yield names
    assert open_names == []
