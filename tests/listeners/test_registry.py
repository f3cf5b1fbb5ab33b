"""Listeners come and go while a program runs, and nothing is compiled again for them."""

import asyncio
import concurrent.futures
import contextlib
import gc
import json
import sys
import threading
import weakref
from collections import Counter

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx import annotate_modules, range_pop, range_push, timing
from compat_nvtx.listeners.open_ranges.calls import current
from compat_nvtx.listeners.open_ranges.registry import Listener, registry
from compat_nvtx.profiler.live.session import Session, sessions
from compat_nvtx.profiler.live.totals import timeline
from support import counted
from support.counted import take_counts
from support.versions import inner_ranges

pytestmark = pytest.mark.modes("on")
BACKENDS = pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])


@pytest.fixture(autouse=True)
def never_timed():
    yield
    sessions.start_afresh(Session(is_on=False))
    assert not current.thread.open


def two_layers(x):
    with R("block"):
        with R("first"):
            x = x @ x
        with R("second"):
            return x @ x


@torch.library.custom_op("listeners::kernel", mutates_args=())
def kernel(x: torch.Tensor, job: int) -> torch.Tensor:
    """Opaque to the compiler, so ``JOBS[job]`` runs between two boundaries."""
    JOBS[job]()
    return x.clone()


kernel.register_fake(lambda x, job: torch.empty_like(x))
JOBS = {}


def with_kernels(x):
    with R("block"):
        with R("first"):
            x = kernel(x, 0)
        with R("second"):
            return kernel(x, 1)


@inner_ranges
@BACKENDS
def test_timing_starts_and_stops_with_no_recompile(backend):
    compiled = counted.compiled(two_layers, backend, fullgraph=True)
    compiled(torch.eye(2))
    with torch.compiler.set_stance("fail_on_recompile"):
        for switch in (timing.start, timing.stop, timing.stop, timing.start, timing.start, timing.stop):
            switch()
            compiled(torch.eye(2))
    assert take_counts() == {"block": 3, "block/first": 3, "block/second": 3}


def test_a_range_that_is_open_at_the_start_is_a_parent_and_no_call():
    with R("step"):
        range_push("pushed")
        timing.start()
        R("inner")(print)(end="")
        range_pop()
    with R("step"), R("inner"):
        timing.stop()
        with R("inner"):
            pass
    assert take_counts() == {"step": 1, "step/pushed": 0, "step/pushed/inner": 1, "step/inner": 1}


@settings(max_examples=200)
@given(st.lists(st.sampled_from(["a", "b", "close", "start", "stop"]), max_size=30))
def test_any_order_of_switches_gives_true_paths(program):
    timing.start(), timing.stop(), timing.reset()
    is_on, expected, path = False, {}, []
    for word in program:
        if word in ("start", "stop"):
            getattr(timing, word)()
            is_on = word == "start"
        elif word != "close":
            path.append(word)
            R(word).__enter__()
            expected["/".join(path)] = expected.get("/".join(path), 0) + is_on
        elif path:
            R(path.pop()).__exit__(None, None, None)
    while path:
        R(path.pop()).__exit__(None, None, None)
    assert +Counter(take_counts()) == +Counter(expected)


def test_tasks_that_are_waiting_at_the_start():
    async def request(name, gate):
        with R(name):
            await gate.wait()
            with R("reply"):
                pass

    async def serve():
        gate = asyncio.Event()
        tasks = [asyncio.create_task(request(name, gate)) for name in "ab"]
        await asyncio.sleep(0)
        timing.start()
        gate.set()
        await asyncio.gather(*tasks)

    with R("serve"):
        asyncio.run(serve())
    assert [path for path, count in take_counts().items() if count] == ["serve/a/reply", "serve/b/reply"]


@inner_ranges
def test_another_thread_switches_all_the_time():
    compiled, done = counted.compiled(two_layers), threading.Event()
    compiled(torch.eye(2))

    def toggle():
        while not done.is_set():
            timing.start(), timing.report(), timing.stop(), done.wait(0)

    interval, thread = sys.getswitchinterval(), threading.Thread(target=toggle)
    sys.setswitchinterval(1e-5)
    timing.start(), thread.start()
    for _ in range(1000):
        with R("step"):
            compiled(torch.eye(2))
    done.set(), thread.join(), sys.setswitchinterval(interval)
    found = take_counts()
    assert list(found) == ["step", "step/block", "step/block/first", "step/block/second"]
    assert found["step/block"] == found["step/block/first"] == found["step/block/second"] > 0


def test_a_context_manager_that_ends_on_another_thread():
    @contextlib.contextmanager
    def session():
        with R("session"):
            yield

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        (scope := session()).__enter__()
        pool.submit(scope.__exit__, None, None, None).result()
    timing.start()
    with R("later"):
        pass
    assert take_counts() == {"later": 1}


@inner_ranges
def test_the_switches_do_not_break_a_graph():
    def timed_once(x):
        timing.start()
        x = two_layers(x)
        timing.stop()
        return x

    counted.compiled(timed_once, fullgraph=True)(torch.eye(2))
    two_layers(torch.eye(2))
    assert take_counts() == {"block": 1, "block/first": 1, "block/second": 1}


@inner_ranges
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_backward_pass_whose_forward_had_no_listener(backend):
    model = nn.Sequential(nn.Sequential(nn.Linear(2, 2, bias=False)))
    with annotate_modules(model):
        loss = counted.compiled(model, backend)(torch.ones(2, 2)).sum()
        timing.start()
        loss.backward()
    assert take_counts() == {"0 (backward)": 1, "0 (backward)/0.0 (backward)": 1}


@inner_ranges
def test_a_graph_for_backward_does_not_keep_the_model():
    model = nn.Sequential(nn.Linear(2, 2))
    annotate_modules(model)
    output, reference = counted.compiled(model)(torch.ones(2)), weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None and output.grad_fn


@inner_ranges
@pytest.mark.parametrize("calls", [1, 3000])
def test_stamps_add_up_to_the_totals_of_the_eager_run(calls, spend, tmp_path, monkeypatch):
    monkeypatch.setattr(timeline, "MAX_CALLS", 100)
    sessions.start_afresh(Session(is_on=False))
    costs = iter(range(10**9))
    JOBS.update({0: lambda: spend(next(costs) % 7), 1: R("eager")(lambda: spend(2))})
    compiled = counted.compiled(with_kernels)
    compiled(torch.ones(1))

    def seen_by(function):
        nonlocal costs
        costs = iter(range(1, 10**9))
        sessions.start_afresh(Session(is_on=False))
        timing.start()
        for _ in range(calls):
            function(torch.ones(1))
        _, *events = json.loads(timing.write_trace(tmp_path / "t.json").read_text())["traceEvents"]
        fields = "count total_ms self_ms first_count first_ms median_ms p95_ms".split()
        rows = {row.path: [round(getattr(row, field) or 0, 1) for field in fields] for row in timing.report()}
        return rows, [(event["name"], round(event["dur"])) for event in events]

    assert seen_by(compiled) == seen_by(with_kernels)


@inner_ranges
def test_runs_wait_in_flat_memory():
    compiled = counted.compiled(two_layers, "eager")
    timing.start()

    def blocks_after(calls):
        for _ in range(calls):
            compiled(torch.eye(2))
        sessions.current.stamps.count() if calls == 8000 else None
        return sys.getallocatedblocks()

    assert -blocks_after(8000) + blocks_after(24_000) < 20_000
    assert take_counts()["block"] == 32_000


@inner_ranges
@BACKENDS
def test_a_kernel_that_raises(backend, spend, pushed):
    JOBS.update({0: lambda: spend(3), 1: lambda: (spend(2), 1 / 0)})
    timing.start()
    with pytest.raises(ZeroDivisionError), torch.profiler.profile() as profile:
        counted.compiled(with_kernels, backend)(torch.ones(1))
    assert [(row.path[-1], round(row.total_ms)) for row in timing.report()] == [
        *[("block", 5), ("first", 3), ("second", 2)]
    ]
    assert [event.name for event in profile.events() if event.name in pushed] == pushed


@inner_ranges
def test_a_kernel_that_compiles():
    inner, sizes = torch.compile(torch.sin, backend="eager", dynamic=False), iter((1, 1, 2, 2))
    JOBS.update({0: lambda: None, 1: lambda: inner(torch.ones(next(sizes)))})
    compiled = torch.compile(with_kernels, backend="eager")
    timing.start()
    for _ in range(4):
        compiled(torch.ones(1))
    assert [(row.first_count, row.compile_ms > 0) for row in timing.report()] == [
        *[(2, True), (1, False), (2, True)]
    ]


@inner_ranges
@pytest.mark.parametrize(
    ("first", "then"), [(timing.stop, timing.start), (timing.start, timing.stop)], ids=["start", "stop"]
)
def test_a_switch_during_a_graph_break(first, then, spend):
    JOBS.update({0: lambda: spend(1), 1: lambda: spend(4)})
    pause = torch.compiler.disable(lambda: (spend(2), then()))

    def model(x):
        with R("outer"):
            x = kernel(x, 0)
            pause()
            return kernel(x, 1)

    def seen_by(function):
        function(torch.ones(1)), timing.reset(), first(), function(torch.ones(1))
        return [(row.count, round(row.total_ms)) for row in timing.report()]

    assert seen_by(counted.compiled(model)) == seen_by(model) == [(1, 7)] * (first is timing.start)


@inner_ranges
def test_the_path_from_a_coroutine_into_a_kernel():
    JOBS.update({0: R("in kernel")(lambda: None), 1: lambda: None})
    compiled = counted.compiled(with_kernels)

    @R("request")
    async def request():
        with R("predict"):
            R("plain")(compiled)(torch.ones(1))

    timing.start()
    asyncio.run(request())
    assert take_counts()["request/predict/plain/block/first/in kernel"] == 1


class Notes(Listener):
    def __init__(self):
        self.heard = []

    def open(self, call):
        self.heard.append(f"<{call.emitter.name}")

    def close(self, call):
        self.heard.append(f"{call.emitter.name}>")


@pytest.mark.parametrize("backend", [None, pytest.param("inductor", marks=inner_ranges)])
def test_a_new_listener_is_two_methods(backend):
    model = nn.Sequential(nn.Identity())
    step = R("step")(lambda x: model((counted.compiled(two_layers, backend) if backend else two_layers)(x)))
    with annotate_modules(model), registry.listening(notes := Notes()):
        range_push("pushed"), step(torch.eye(2)), range_pop()
    step(torch.eye(2))
    assert (
        " ".join(notes.heard)
        == "<pushed <step <block <first first> <second second> block> <0 0> step> pushed>"
    )


def test_a_range_from_before_anyone_could_listen_closes_no_other(monkeypatch):
    monkeypatch.setattr(registry, "_may_start_timing", False)
    monkeypatch.setattr(registry, "wants_calls", False)

    async def request(gate):
        with R("request"):
            await gate.wait()

    async def serve():
        first, second = asyncio.Event(), asyncio.Event()
        unheard = asyncio.create_task(request(first))
        await asyncio.sleep(0)
        assert not current.thread.open
        with registry.listening(notes := Notes()):
            heard = asyncio.create_task(request(second))
            await asyncio.sleep(0)
            first.set(), await unheard
            assert notes.heard == ["<request"]
            second.set(), await heard
        assert notes.heard == ["<request", "request>"]

    asyncio.run(serve())


def parents_of_matmuls(profile):
    def ours(event):
        above = ours(event.cpu_parent) if event.cpu_parent else ()
        return (
            (*above, event.name) if event.name.split()[0] in ("step", "block", "first", "second") else above
        )

    return [ours(event) for event in profile.events() if event.name == "aten::mm"]


@pytest.mark.parametrize(
    "backend",
    [None, *(pytest.param(each, marks=inner_ranges) for each in ("eager", "aot_eager", "inductor"))],
)
def test_torchs_profiler_has_the_ranges_around_their_ops(backend):
    step = R("step")(counted.compiled(two_layers, backend) if backend else two_layers)
    step(x := torch.eye(64, requires_grad=True))
    with torch.profiler.profile() as profile:
        output = step(x)
    assert parents_of_matmuls(profile) == [("step", "block", "first"), ("step", "block", "second")]
    assert not sessions.current.has_been_on
    if backend in ("aot_eager", "inductor"):
        with torch.profiler.profile() as profile:
            output.sum().backward()
        assert parents_of_matmuls(profile)[-1] == ("step (backward)", "block (backward)", "first (backward)")


def test_a_profiler_that_starts_and_stops_inside_ranges():
    schedule = torch.profiler.schedule(wait=1, warmup=1, active=2, repeat=1)
    with R("block"), torch.profiler.profile(schedule=schedule) as profile:
        for number in range(6):
            with R("step {}", number):
                torch.eye(2) @ torch.eye(2)
            with R("between"):
                profile.step()
    assert parents_of_matmuls(profile) == [("step 2",), ("step 3",)]
