"""The split of a step, and the causes of its idle time."""

import random

import pytest

from compat_nvtx.profiler.timeline.opening import read_record
from support.traces import ALL_REDUCE, COPY, MadeTrace, loading_job, shapes


@pytest.fixture
def timeline_of(tmp_path):
    def only_timeline(trace):
        (timeline,) = read_record(trace.save(tmp_path / "t.json")).timeline
        return timeline

    return only_timeline


def near(value):
    return pytest.approx(value, abs=1e-3)


def random_trace(choose):
    """Return a trace of whole milliseconds, and for each kind of work, the milliseconds in which it ran."""
    trace, now, covered = MadeTrace(), 0, {name: set() for name in ("gemm", ALL_REDUCE, COPY)}
    has_steps, first = choose.random() < 0.7, None
    for number in range(choose.randint(1, 4)):
        began = now
        for _ in range(choose.randint(1, 40)):
            now += choose.randint(1, 6)
            name, start, length = (
                choose.choice(list(covered)),
                now + choose.randint(1, 9),
                choose.randint(1, 7),
            )
            trace.range("".join(choose.choices("abcdefgh", k=2)), now - 0.9, 1)
            trace.launch(now, (name, start, length), thread=choose.choice((7, 7, 7, 8)))
            covered[name].update(range(start, start + length))
            first = min(first or start, start)
            if choose.random() < 0.1:
                trace.launch(now + 0.2, call="cudaStreamSynchronize", takes=length)
                now += length
        now += 1
        if has_steps:
            trace.step(number, began, now - began)
    end = max(set.union(*covered.values())) + 1
    return trace, covered, max(end, now) if has_steps else end - first


@pytest.mark.parametrize("seed", range(40))
def test_the_parts_are_those_of_a_count_and_add_up(timeline_of, seed):
    trace, covered, length = random_trace(random.Random(seed))
    timeline, (compute, communication, copies) = timeline_of(trace), covered.values()
    counted = [len(compute), len(communication - compute), len(copies - communication - compute)]
    assert [time * timeline.steps for time in timeline.split().values()] == near(
        [*counted, length - sum(counted)]
    )
    assert sum(timeline.split().values()) == near(timeline.step_ms)
    assert sum(each.ms for each in timeline.idle) == near(timeline.idle_ms)
    assert all(each.ms > 0 for each in timeline.idle)
    assert sum(each.idle_ms for each in timeline.syncs) <= timeline.idle_ms + 1e-6


def test_a_late_host_is_placed_by_range_and_function(timeline_of):
    first = timeline_of(loading_job(90)).idle[0]
    assert (first.cause, first.path, first.source.line) == ("host", ("load_batch",), "train.py:12")
    assert first.ms == near(89.98)


def test_a_step_lasts_until_the_device_has_done_its_work(tmp_path):
    trace = MadeTrace()
    for number in range(3):
        trace.step(number, number * 2, 2)
        trace.launch(number * 2 + 0.2, ("gemm", 0.3 + number * 16, 16), op="aten::mm", **shapes(16384))
    record = read_record(trace.save(tmp_path / "t.json"))
    assert record.timeline[0].step_ms == near(16.1) and 0.5 < record.costs.step.mfu < 0.6


def test_work_from_before_the_trace_is_not_in_its_steps(timeline_of):
    trace = MadeTrace()
    trace.span("kernel", "earlier", 0, 50, correlation=3, device=0)
    for number in range(2):
        trace.step(number, number, 1)
        trace.launch(number + 0.1, ("gemm", 50 + number * 10, 10))
    assert list(timeline_of(trace).split().values()) == near([10, 0, 0, 0])


def test_a_last_step_that_launches_nothing_is_no_step(timeline_of):
    trace = loading_job(9.5, steps=2)
    trace.step(2, 40, 0.1)
    assert (timeline_of(trace).steps, timeline_of(trace).step_ms) == (2, near(20))


def test_queued_work_that_starts_late_is_unexplained(timeline_of):
    trace = MadeTrace()
    trace.launch(0, ("first", 0.03, 1)), trace.launch(0.1, ("second", 50, 1))
    first = timeline_of(trace).idle[0]
    assert (first.cause, first.path) == ("unexplained", ()) and first.ms == pytest.approx(49, abs=0.1)


def test_tiny_kernels_are_a_matter_of_launches(timeline_of):
    trace = MadeTrace()
    for number in range(100):
        trace.launch(number / 10, ("add", number / 10 + 0.02, 0.002))
    assert {each.cause for each in timeline_of(trace).idle} == {"launches"}


@pytest.mark.parametrize("call", ["cudaMemcpyAsync", "hipMemcpyWithStream"])
def test_a_copy_from_pageable_memory_holds_the_device_up(timeline_of, call):
    trace = MadeTrace()
    trace.launch(0, ("first", 0.03, 1))
    trace.range("upload", 1, 31)
    trace.launch(1.1, (COPY, 29, 2), call=call, takes=30)
    first = timeline_of(trace).idle[0]
    assert (first.cause, first.path, first.ms) == ("copy", ("upload",), near(27.89))


@pytest.mark.parametrize("call", ["cudaStreamSynchronize", "hipDeviceSynchronize", "cudaFree"])
@pytest.mark.parametrize(("kernel", "logging"), [(20, 5), (5, 20)])
def test_a_sync_explains_no_more_than_it_blocked(timeline_of, call, kernel, logging):
    trace = MadeTrace()
    trace.launch(0, ("gemm", 0.03, kernel))
    trace.range("metrics", 0.05, kernel)
    trace.launch(0.06, op="aten::item", call=call, takes=kernel - 0.04)
    trace.launch(kernel + logging, ("gemm", kernel + logging + 0.03, 1))
    (site,) = timeline_of(trace).syncs
    assert (site.op, site.path, site.count) == ("aten::item", ("metrics",), 1)
    assert site.idle_ms == pytest.approx(5, abs=0.1)


def test_a_copy_that_is_only_queued_is_no_sync(timeline_of):
    trace = MadeTrace()
    trace.launch(0, ("gemm", 0.03, 20)), trace.launch(1, (COPY, 21, 1), call="cudaMemcpyAsync", takes=0.5)
    assert not timeline_of(trace).syncs


def test_each_device_has_a_timeline(tmp_path):
    trace = MadeTrace()
    trace.step(0, 0, 10)
    trace.launch(0, ("gemm", 1, 8)), trace.launch(0.1, ("gemm", 1, 2), device=1)
    timelines = read_record(trace.save(tmp_path / "t.json")).timeline
    assert [(each.device, each.idle_ms) for each in timelines] == [("GPU 0", near(2)), ("GPU 1", near(8))]


def test_the_names_of_an_amd_board(timeline_of):
    trace = MadeTrace(board="AMD Instinct MI300X")
    trace.launch(0, ("Cijk_Ailk_Bljk_BBS_BH", 1, 4), call="hipExtModuleLaunchKernel")
    trace.launch(0.1, ("rccl_main_kernel(ncclDevComm*)", 3, 5), call="hipExtLaunchKernel")
    trace.launch(0.2, ("mscclKernel_Sum_float_LL", 8, 1), call="hipLaunchKernel")
    trace.launch(0.3, ("Memcpy DtoD (Device -> Device)", 10, 2), call="hipMemcpyAsync")
    assert list(timeline_of(trace).split().values()) == near([4, 4, 2, 1])


def test_the_format_of_2021(timeline_of):
    """It has other categories, whole microseconds, threads' ids as text, and ranges among the ops."""
    loader = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"
    trace = loading_job(29.5, loader=loader)
    old = {"user_annotation": "Operator", "cpu_op": "Operator", "cuda_runtime": "Runtime", "kernel": "Kernel"}
    trace.events = [
        each
        | {"cat": old[each["cat"]], "ts": 1623142623529088 + round(each["ts"]), "dur": round(each["dur"])}
        | {"tid": {"kernel": "stream 7", "cuda_runtime": "7"}.get(each["cat"], 7)}
        for each in trace.events
        if each["cat"] in old
    ]
    timeline = timeline_of(trace)
    assert (timeline.steps, timeline.step_ms, timeline.compute_ms) == (5, near(40), near(10))
    assert timeline.idle[0].path == ("data loading (no workers)",)


@pytest.mark.parametrize(
    ("of_ops", "of_steps", "rows"),
    [
        ("Operator", None, [("encode",), ("encode", "linear")]),
        ("cpu_op", "cpu_op", [("encode",), ("encode", "linear")]),
        ("cpu_op", "user_annotation", []),
        ("cpu_op", None, []),
    ],
)
def test_only_a_file_of_2021_has_the_users_ranges_among_its_ops(tmp_path, of_ops, of_steps, rows):
    trace = MadeTrace()
    trace.span(of_ops, "linear", 1, 3)
    trace.span(of_ops, "encode", 0.5, 7)
    trace.span(of_ops, "aten::relu", 2, 1)
    trace.span(of_ops, "detach_", 5, 0.5)
    trace.span(of_ops, "MyFunction", 6, 0.5, **{"Sequence number": 3})
    if of_steps:
        trace.span(of_steps, "ProfilerStep#0", 0, 10)
    record = read_record(trace.save(tmp_path / "t.json"))
    assert [row.path for row in record.rows if row.kind == "range"] == rows
