import pytest

from compat_nvtx import timing


@pytest.fixture(autouse=True)
def fresh_costs(monkeypatch):
    """The CPU's peaks are fixed, so that no test waits for their measurement."""
    from compat_nvtx.profiler.launcher import cpu_peaks
    from compat_nvtx.profiler.live import disturbances, timer
    from compat_nvtx.profiler.ops import op_recorder

    monkeypatch.setattr(
        cpu_peaks, "_measure", lambda _, kinds: {kind: 1e10 if kind == "bytes" else 1e11 for kind in kinds}
    )
    monkeypatch.setattr(
        disturbances, "perf_counter_ns", lambda: timer.perf_counter_ns()
    )  # which `spend` replaces
    yield
    op_recorder._before_warm_up.undo()


@pytest.fixture
def measure():
    """Returns the rows by their paths, after one measured call that follows ``warm_up`` others."""

    def rows(function, *args, warm_up=1):
        for _ in range(warm_up):
            function(*args)
        timing.reset()
        with timing.costs():
            function(*args)
        return {"/".join(row.path): row for row in timing.report()}

    return rows
