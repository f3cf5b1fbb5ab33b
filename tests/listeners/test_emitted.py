"""What Nsight Systems records of eager ranges."""

import importlib.metadata

import pytest
from packaging.version import Version

from support import emitted, nsys, processes, recorder
from support.events import MARK, START_END, marks, paths
from support.program_files import programs_beside
from support.versions import needs

pytestmark = [pytest.mark.emits, pytest.mark.fresh]
PROGRAMS = programs_beside(__file__)


@pytest.fixture(scope="module")
def recorded():
    return emitted.record_scenarios("eager.py", warns=True)  # of the bad colour


def test_names_and_nesting(recorded):
    odd = "a b::c.d {e} é 日本"
    assert recorded["nesting"][-1].path == ("outer", "nesting.<locals>.bare", "step 1 of 3", odd, odd, "here")
    assert len(recorded["nesting"]) == 6


def test_keywords(recorded):
    styled, numbered, bad = recorded["keywords"]
    assert (styled.name, styled.domain, styled.category, numbered.category) == ("styled", "mine", "io", 3)
    has_payloads = Version(importlib.metadata.version("nvtx")) >= Version("0.2.10")
    assert (styled.payload, numbered.payload) == ((7, 0.5) if has_payloads else (None, None))
    assert styled.color & 0xFFFFFF == 0xFF0000
    assert (bad.name, bad.domain) == ("bad colour", "mine")


def test_odd_names(recorded):
    expected = ["7", "bytes", "a\\x00b", "\\ud800", "x" * 4093 + "...", "{} {}", "(unnamed)"]
    assert paths(recorded["odd_names"]) == expected


def test_markers(recorded):
    outer, _, started, _ = recorded["markers"]
    assert paths(recorded["markers"]) == ["outer", "outer/pushed 1", "outer/pushed 1/started", "outer/after"]
    assert started.kind == START_END and started.end > outer.end


def test_a_push_and_a_with_that_overlap_keep_their_names(recorded):
    assert marks(recorded["first_push_of_the_process"]) == ["pushed/in pushed"]
    assert marks(recorded["overlapping"]) == ["pushed/in pushed", "second with/in second with"]


@pytest.mark.nsys
@needs("nvtx!=0.2.12", "that release needs the payload extension, which our recorder lacks")
def test_our_recorder_sees_what_nsight_systems_sees():
    def seen_by(record):
        names = "nesting", "keywords", "markers", "generators"
        found = emitted.record_scenarios("eager.py", *names, record=record, warns=True)
        events = [event for events in found.values() for event in events]
        return [
            (each.path, each.kind, each.domain, each.category, each.color, each.payload) for each in events
        ]

    assert seen_by(recorder.record) == seen_by(nsys.record) != []


def test_an_exception_closes_the_ranges(recorded):
    assert paths(recorded["exception"]) == ["outer", "outer/raises", "after"]


def test_one_object_on_three_threads(recorded):
    events = recorded["shared_by_threads"]
    assert paths(events) == ["shared"] * 3 and len({event.thread for event in events}) == 3


def test_tasks_cover_their_run_and_do_not_nest(recorded):
    long, short, end_of_short, end_of_long, stream, in_stream, consumer, _ = recorded["tasks"]
    assert paths(recorded["tasks"]) == [
        *("long", "short", "end of short", "end of long", "stream", "in stream", "consumer", "stream")
    ]
    assert long.contains(end_of_long) and short.contains(end_of_short) and not short.contains(end_of_long)
    assert stream.contains(in_stream) and not stream.contains(consumer)


def test_generators_do_not_adopt_their_consumer(recorded):
    assert [path for path in paths(recorded["generators"]) if path != "generator"] == [
        *("generator/inside", "consumer", "spanning", "consumer", "home made", "home made/body")
    ]
    assert all(event.end for event in recorded["generators"] if event.kind != MARK)


def test_a_function_that_dynamo_gave_up_on(recorded):
    assert paths(recorded["abandoned_by_dynamo"]) == ["eager 0 2.0", "eager 1 2.0"]


def test_a_thread_beside_a_compilation(recorded):
    assert paths(recorded["while_another_thread_compiles"]) == ["beside [1]"]


def test_markers_stay_balanced_across_compiled_code(recorded):
    events = recorded["markers_across_compiled_code"]
    marked = [event for event in events if event.kind == MARK]
    assert paths(marked) == ["between", "opened 0/inside", "between", "opened 1/inside"]
    ended = [event for event in events if event.name == "ended"]
    assert ended[0].end < marked[0].start and ended[1].end < marked[2].start


def test_off_emits_nothing():
    assert paths(emitted.record(PROGRAMS / "emits_a_control.py", on=False)) == ["control"]


def test_doctor_sees_the_profiler():
    code = "from compat_nvtx.check.installation import examine; assert examine()['profiler_attached']"
    assert emitted.record("-c", code) == []


def test_names_past_the_limit_of_the_nvtx_package():
    assert paths(emitted.record(PROGRAMS / "too_many_names.py", warns=True)) == [
        "step 1",
        "step #",
        "(too many names)",
        "step 1",
    ]


def test_ever_new_names_keep_memory_bounded():
    done = processes.run(
        PROGRAMS / "ever_new_names.py", on=True, warns=True, NVTX_INJECTION64_PATH=recorder.library()
    )
    assert ["cannot start a capture" in each for each in processes.warnings_in(done)] == [True]
