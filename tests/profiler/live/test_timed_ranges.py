"""What a process that is timed can check of itself."""

import asyncio
import contextlib
import csv
import gc
import io
import itertools
import json
import sys
import threading
import time

import pytest
import torch
from torch import nn

import compat_nvtx
from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx import range_end, range_pop, range_push, range_start, timing
from compat_nvtx.profiler.live.session import sessions
from compat_nvtx.profiler.live.totals import tree
from support.versions import inner_ranges

pytestmark = pytest.mark.modes("timed")


def rows():
    return {"/".join(row.path): row for row in timing.report()}


def counts():
    return {path: row.count for path, row in rows().items()}


def totals():
    return {path: (row.count, round(row.total_ms)) for path, row in rows().items()}


def printed():
    timing.print_report(file=(text := io.StringIO()))
    return text.getvalue()


def test_nested_totals(spend):
    for _ in range(3):
        with R("outer"):
            spend(10)
            with R("inner"):
                spend(20)
    assert compat_nvtx.IMPLEMENTATION == "live"
    assert totals() == {"outer": (3, 90), "outer/inner": (3, 60)} and rows()["outer"].clock == "cpu"


def test_the_clock_is_the_monotonic_one():
    began = time.perf_counter_ns()
    with R("a"):
        middle = time.perf_counter_ns()
    ((_, start, end, *_),) = sessions.current.timeline.calls
    assert began <= start <= middle <= end <= time.perf_counter_ns()


def test_statistics_leave_out_the_first_call(spend):
    for milliseconds in (500, *range(1, 101)):
        with R("outer"):
            spend(milliseconds)
            with R("inner"):
                spend(3 * milliseconds)
    outer, inner = timing.report()
    found = (
        inner.count,
        inner.first_ms,
        inner.mean_ms,
        inner.median_ms,
        inner.p95_ms,
        inner.share,
        outer.self_ms,
    )
    assert found == pytest.approx((101, 1500, 151.5, 151.5, 285, 0.75, 5550), rel=1e-4)


def test_the_table(spend):
    for _ in range(2):
        with R("step"):
            with R("漢字\x1b[0m\n"):
                spend(1500)
            with R("short"):
                spend(0.25)
    title, *lines = printed().splitlines()
    step, odd, short, *_ = itertools.dropwhile(lambda line: not line.startswith("step "), lines)
    assert "clock: CPU" in title and odd.startswith(r"  漢字\x1b[0m\n ")
    assert step.index("3.00  s") + 1 == short.index("500.00 us") + 3 == odd.index("3.00  s") + 3
    assert step.endswith("100.0%  ##########") and short.endswith("0.0%")


def test_exceptions_recursion_and_markers(spend):
    @R("f")
    def recurse(depth):
        spend(1)
        return recurse(depth - 1) if depth else 1 / 0

    with contextlib.suppress(ZeroDivisionError):
        recurse(2)
    started = range_start("started")
    range_push("pushed")
    spend(5)
    range_end(started)
    spend(2)
    range_pop()
    assert totals() == {"f": (1, 3), "f/f": (1, 2), "f/f/f": (1, 1), "started": (1, 5), "pushed": (1, 7)}


def test_threads_lose_nothing_while_another_reads_and_clears():
    def work():
        for _ in range(5000):
            with R("outer"), R("inner"):
                pass

    interval, seen = sys.getswitchinterval(), {("outer",): 0, ("outer", "inner"): 0}
    sys.setswitchinterval(1e-5)
    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    running = True
    while running:
        running = any(thread.is_alive() for thread in threads)
        for summary in sessions.current.summarise(clear=True)[0]:
            seen[summary.path] += summary.count
    sys.setswitchinterval(interval)
    assert set(seen.values()) == {20000}


def test_tasks_do_not_adopt_each_others_ranges(spend):
    @R("helper")
    def helper():
        spend(1)

    @R("nested")
    async def nested():
        await asyncio.sleep(0)
        helper()

    async def task(name):
        with R(name):
            await asyncio.sleep(0)
            await nested()

    async def main():
        await asyncio.gather(task("a"), task("b"))

    with R("main"):
        asyncio.run(main())
    assert list(counts().items()) == [
        (path, 1)
        for path in (
            "main",
            *(f"main/{name}{rest}" for name in "ab" for rest in ("", "/nested", "/nested/helper")),
        )
    ]


def test_a_suspended_generator_is_no_parent():
    def batches():
        with R("epoch"):
            for _ in range(2):
                R("load")(lambda: None)()
                yield

    for _ in batches():
        with R("train"):
            pass
    assert counts() == {"epoch": 1, "epoch/load": 2, "train": 2}


def test_a_range_that_is_open_during_a_reset(spend):
    with R("outer"):
        with R("before"):
            spend(1)
        assert counts() == {"outer": 0, "outer/before": 1}
        timing.reset()
        with R("before"):
            spend(2)
    assert totals() == {"outer": (1, 3), "outer/before": (1, 2)}
    assert rows()["outer/before"].first_count == 0


def test_skipped_steps(spend):
    timing.reset(skip=2)
    for milliseconds in (900, 50, 1, 3):
        with R("step"):
            spend(milliseconds)
            timing.step()
    (row,) = timing.report()
    assert (row.count, row.first_count, round(row.mean_ms)) == (2, 0, 2) and "steps 2:" in printed()
    with pytest.raises(ValueError, match="skip"):
        timing.reset(skip=-1)


def test_ever_new_names_are_counted_in_flat_memory():
    def blocks_after(numbers):
        for number in numbers:
            with R("step {}", number), R("inner"):
                pass
        gc.collect()
        return sys.getallocatedblocks()

    assert -blocks_after(range(40_000)) + blocks_after(range(40_000, 80_000)) < 2000
    found = counts()
    assert len(found) == tree.MAX_PATHS + 1 and found[tree.OVERFLOW.name] == 75_000
    assert (
        "150,000 calls were past the limit of 10,000 paths" in printed() and len(printed().splitlines()) < 500
    )


def test_deep_recursion_is_counted():
    @R("f")
    def recurse(depth):
        return depth and recurse(depth - 1)

    recurse(149)
    assert len(counts()) == tree.MAX_DEPTH + 1 and "50 calls were past the limit" in printed()


def compiled_counts(function, *args, backend="aot_eager", calls=3, **options):
    compiled = torch.compile(function, backend=backend, **options)
    for _ in range(calls):
        result = compiled(*args)
        if result.requires_grad:
            backward = threading.Thread(target=result.sum().backward)  # as on CUDA
            backward.start()
            backward.join()
    return counts()


@inner_ranges
@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
def test_compiled_loops(backend):
    def model(x):
        for _ in range(2):
            with R("block"), R("matmul"):
                x = x @ x
        return x

    assert compiled_counts(model, torch.eye(2), backend=backend, fullgraph=True) == {
        "block": 6,
        "block/matmul": 6,
    }


@inner_ranges
def test_a_range_that_the_compiler_splits_is_one_call(pushed):
    def model(x):
        with R("split"):
            late, x = x.sin(), x @ x
        with R("between"):
            x = x @ x
        return late, x

    def reordering(module, inputs):
        sin, _, second = (node for node in module.graph.nodes if node.op.startswith("call_"))
        second.append(sin)
        module.recompile()
        return module

    compiled = torch.compile(model, backend=reordering)
    for _ in range(3):
        compiled(torch.eye(2))
    assert counts() == {"split": 3, "between": 3}
    assert pushed.count("split") == 6


def breaks_in_the_middle(x):
    with R("outer"):
        x = x @ x
        torch._dynamo.graph_break()
        with R("inner"):
            x = x @ x
            print(end="")
            x = x @ x
        return x @ x


def breaks_first(x):
    x = x + 1
    with R("outer"), R("inner"):
        print(end="")
        return x @ x


def branches(x):
    with R("outer"), R("inner"):
        x = x @ x
        return x @ x if x.sum() > 0 else x


def pushes_across_a_break(x):
    range_push("outer")
    inner = R("inner")
    x = x @ x
    torch._dynamo.graph_break()
    with inner:
        x = x @ x
    range_pop()
    return x


@inner_ranges
@pytest.mark.parametrize("model", [breaks_in_the_middle, breaks_first, branches, pushes_across_a_break])
def test_a_range_across_graph_breaks_is_one_call(model):
    found = compiled_counts(model, torch.eye(2, requires_grad=True))
    backward = "outer (backward)", "outer (backward)/inner (backward)"
    assert found == dict.fromkeys(("outer", "outer/inner", *backward), 3)


@inner_ranges
def test_a_range_that_ddp_splits_is_one_call(tmp_path, monkeypatch):
    class Model(nn.Sequential):
        def forward(self, x):
            with R("all"):
                return super().forward(x)

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        model = nn.parallel.DistributedDataParallel(
            Model(*(nn.Linear(600, 600) for _ in range(3))), bucket_cap_mb=1
        )
        assert compiled_counts(model, torch.ones(2, 600)) == {"all": 3, "all (backward)": 3}
    finally:
        torch.distributed.destroy_process_group()


def test_a_recompile_does_not_hide_in_the_mean():
    compiled = torch.compile(lambda x: x.sin(), backend="eager", dynamic=False)
    for size in (1, 1, 1, 2, 2):
        with R("step"):
            compiled(torch.ones(size))
    (row,) = timing.report()
    assert (row.count, row.first_count) == (5, 2) and 0 < row.compile_ms < row.first_ms
    assert row.self_ms == pytest.approx(row.total_ms - row.compile_ms)


def test_compiling_a_backward_graph_is_compile_time():
    torch.compiler.reset()
    loss = torch.compile(lambda x: x.sin().sum(), backend="aot_eager")(torch.ones(2, requires_grad=True))
    with R("backward"):
        loss.backward()
    (row,) = timing.report()
    assert 0 < row.compile_ms < row.first_ms


def test_the_hook_and_step_do_not_break_the_graph(capsys):
    model = nn.Linear(2, 2)
    model.register_forward_hook(timing.print_report)

    def train(x):
        with R("train"):
            x = model(x)
        timing.step()
        return x

    compiled = torch.compile(train, backend="eager", fullgraph=True)
    for call in (train, compiled, compiled):
        assert call(torch.ones(2)).shape == (2,)
    assert sessions.current.clock.step == 3 and capsys.readouterr().err.count("compat_nvtx timing") == 3


def test_ranges_are_in_torchs_profiler_but_in_no_graph():
    def model(x):
        with R("outer"), R("inner"):
            return x.sin()

    with torch.profiler.profile() as profile:
        model(torch.ones(2))
    (sin,) = (event for event in profile.events() if event.name == "aten::sin")
    assert (sin.cpu_parent.name, sin.cpu_parent.cpu_parent.name) == ("inner", "outer")
    with torch.profiler.profile():
        traced = torch.fx.experimental.proxy_tensor.make_fx(model)(torch.ones(2))
    assert len(traced.graph.nodes) == 3


def test_files(tmp_path, spend):
    names = ["=1+1", 'a,"b"\n', "007"]
    with R(names[0]), R(names[1]):
        started = range_start(names[2])
        spend(2)
    range_end(started)
    assert timing.read_json(timing.write_json(tmp_path / "t.json")) == timing.report()
    with timing.write_csv(tmp_path / "t.csv").open(newline="", encoding="utf-8-sig") as file:
        assert [row["name"] for row in csv.DictReader(file)] == ["'=1+1", names[1], "'007"]
    events = json.loads(timing.write_trace(tmp_path / "trace.json").read_text())["traceEvents"]
    _, outer, inner, begin, end = events
    assert [event["ph"] for event in events] == list("MXXbe") and begin["id2"] == end["id2"]
    assert [outer["name"], inner["name"], begin["name"]] == names
    assert outer["ts"] < inner["ts"] < inner["ts"] + inner["dur"] < outer["ts"] + outer["dur"]
    assert inner["dur"] == pytest.approx(2000, abs=1) and inner["tid"] == threading.get_native_id()
