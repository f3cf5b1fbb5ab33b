"""What Nsight Systems records of eager ranges."""

import pytest

from support import nsys, processes
from support.nsys import paths

pytestmark = [pytest.mark.nsys, pytest.mark.fresh]


@pytest.fixture(scope="module")
def recorded():
    return nsys.record_scenarios("eager.py")


def test_names_and_nesting(recorded):
    odd = "a b::c.d {e} é 日本"
    assert recorded["nesting"][-1].path == ("outer", "nesting.<locals>.bare", "step 1 of 3", odd, odd, "here")
    assert len(recorded["nesting"]) == 6


def test_keywords(recorded):
    styled, numbered, bad = recorded["keywords"]
    assert (styled.name, styled.domain, styled.category, styled.payload) == ("styled", "mine", "io", 7)
    assert styled.color & 0xFFFFFF == 0xFF0000
    assert (numbered.category, numbered.payload) == (3, 0.5)
    assert (bad.name, bad.domain) == ("bad colour", "mine")


def test_odd_names(recorded):
    expected = ["7", "bytes", "a\\x00b", "\\ud800", "x" * 4093 + "...", "{} {}", "(unnamed)"]
    assert paths(recorded["odd_names"]) == expected


def test_markers(recorded):
    outer, _, started, _ = recorded["markers"]
    assert paths(recorded["markers"]) == ["outer", "outer/pushed 1", "outer/pushed 1/started", "outer/after"]
    assert started.kind == nsys.START_END and started.end > outer.end


def test_an_exception_closes_the_ranges(recorded):
    assert paths(recorded["exception"]) == ["outer", "outer/raises", "after"]


def test_one_object_on_three_threads(recorded):
    events = recorded["shared_by_threads"]
    assert paths(events) == ["shared"] * 3 and len({event.thread for event in events}) == 3


def test_tasks_cover_their_run_and_do_not_nest(recorded):
    long, short, stream, consumer, _ = recorded["tasks"]
    assert paths(recorded["tasks"]) == ["long", "short", "stream", "consumer", "stream"]
    assert long.milliseconds >= 149 and short.milliseconds >= 49 and stream.milliseconds >= 19
    assert not stream.contains(consumer)


def test_generators_do_not_adopt_their_consumer(recorded):
    assert [path for path in paths(recorded["generators"]) if path != "generator"] == [
        *("generator/inside", "consumer", "spanning", "consumer", "home made", "home made/body")
    ]
    assert all(event.end for event in recorded["generators"] if event.kind != nsys.MARK)


def test_a_function_that_dynamo_gave_up_on(recorded):
    assert paths(recorded["abandoned_by_dynamo"]) == ["eager 0 2.0", "eager 1 2.0"]


def test_a_thread_beside_a_compilation(recorded):
    assert paths(recorded["while_another_thread_compiles"]) == ["beside [1]"]


def test_markers_stay_balanced_across_compiled_code(recorded):
    events = recorded["markers_across_compiled_code"]
    marks = [event for event in events if event.kind == nsys.MARK]
    assert paths(marks) == ["between", "opened 0/inside", "between", "opened 1/inside"]
    ended = [event for event in events if event.name == "ended"]
    assert ended[0].end < marks[0].start and ended[1].end < marks[2].start


def test_off_emits_nothing():
    code = "import compat_nvtx as c, nvtx\nwith c.NVTXRangeDecorator('a'): c.mark('b'); nvtx.mark('control')"
    assert paths(nsys.record("-c", code, on=False)) == ["control"]


def test_doctor_sees_the_profiler():
    code = "from compat_nvtx.cli.doctor import examine; assert examine()['profiler_attached']"
    assert nsys.record("-c", code) == []


def test_names_past_the_limit_of_the_nvtx_package():
    code = """if True:
        import torch; torch.version.cuda = None
        import compat_nvtx
        from compat_nvtx.listeners import nvtx
        nvtx.MAX_REGISTERED_NAMES = nvtx.MAX_GENERALISED_NAMES = 1
        for name in ("step 1", "step 2", "other", "step 1"):
            compat_nvtx.mark(name)
    """
    assert paths(nsys.record("-c", code)) == ["step 1", "step #", "(too many names)", "step 1"]


def test_a_million_names_keep_memory_bounded(tmp_path):
    code = """if True:
        import gc, sys
        from compat_nvtx import NVTXRangeDecorator as R

        def blocks_after(names):
            for i in names:
                with R(f"name {i}"), R("name {}", -i, color="red"):
                    pass
            gc.collect()
            return sys.getallocatedblocks()

        assert abs(blocks_after(range(40_000)) - blocks_after(range(40_000, 500_000))) < 1000
    """
    # The capture never starts, so nsys is attached but has no million events to write.
    idle = ["nsys", "profile", "-t", "nvtx", "-s", "none", "--cpuctxsw=none", "-c", "nvtx", "-p", "never"]
    processes.python(code, on=True, prefix=idle, cwd=tmp_path)
