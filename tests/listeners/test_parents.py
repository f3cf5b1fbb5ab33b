"""A range's parent is the range that is open in the current context, whatever threads and tasks do."""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import cProfile
import gc
import json
import pstats
import threading
import time

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx import range_pop, range_push, timing
from compat_nvtx.listeners.open_ranges import blocks, calls
from support.autograd_threads import backward_on_autograds_thread
from support.counted import compiled, counts_of, take_counts
from support.versions import inner_ranges

pytestmark = pytest.mark.modes("timed")


@R("leaf")
def leaf():
    pass


def on_a_thread(function, *args):
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args).result()


@contextlib.contextmanager
def managed(name):
    with R(name):
        yield


@contextlib.asynccontextmanager
async def managed_async(name):
    with R(name):
        yield


class HomeMade:
    def __init__(self, name):
        self.range = R(name)

    def begin(self):
        self.range.__enter__()

    def end(self):
        self.range.__exit__(None, None, None)

    def __enter__(self):
        self.range.__enter__()

    def __exit__(self, *exception):
        self.range.__exit__(*exception)

    async def __aenter__(self):
        self.range.__enter__()

    async def __aexit__(self, *exception):
        self.range.__exit__(*exception)


async def by_with(name, body):
    with R(name):
        await body()


async def by_decorator(name, body):
    await R(name)(body)()


async def by_exit_stack(name, body):
    with contextlib.ExitStack() as stack:
        stack.enter_context(R(name))
        await body()


async def by_async_exit_stack(name, body):
    async with contextlib.AsyncExitStack() as stack:
        await stack.enter_async_context(managed_async(name))
        await body()


async def by_context_manager(name, body):
    with managed(name):
        await body()


async def by_async_context_manager(name, body):
    async with managed_async(name):
        await body()


async def by_class(name, body):
    with HomeMade(name):
        await body()


async def by_async_class(name, body):
    async with HomeMade(name):
        await body()


async def by_async_generator(name, body):
    async def stream():
        with R(name):
            yield await body()

    async for _ in stream():
        pass


async def by_helper(name, body):
    (helper := HomeMade(name)).begin()
    await body()
    helper.end()


async def by_push(name, body):
    range_push(name)
    await body()
    range_pop()


PUSHED = [by_helper, by_push]
WAYS = [way for name, way in globals().items() if name.startswith("by_")]


@settings(max_examples=60)
@given(st.recursive(st.just([]), lambda inner: st.lists(st.tuples(st.sampled_from(WAYS), inner), max_size=3)))
def test_any_tree_of_tasks_and_threads(tree):
    expected = {}

    async def run(children, path):
        expected["/".join((*path, "leaf"))] = 2
        await asyncio.to_thread(leaf)
        await asyncio.gather(*(child(*each, (*path, str(number))) for number, each in enumerate(children)))
        leaf()

    async def child(way, children, path):
        async def body():
            await run(children, path)

        expected["/".join(path)] = 1
        await way(path[-1], body)

    timing.reset()
    asyncio.run(run(tree, ()))
    assert take_counts() == expected and not blocks.by_frame


@pytest.mark.parametrize("way", WAYS)
def test_tasks_that_take_turns(way, spend, pushed, tmp_path):
    async def request(name, turns):
        async def body():
            for _ in range(turns):
                await asyncio.sleep(0)
                spend(1)

        await way(name, body)

    async def main():
        await asyncio.gather(request("same", 1), request("same", 3), request("other", 2))

    asyncio.run(main())
    assert [(row.path, round(row.total_ms)) for row in timing.report()] == [(("same",), 7), (("other",), 5)]
    assert bool(pushed) == (way in PUSHED), "NVTX can show these overlap only as start/end ranges"
    events = json.loads(timing.write_trace(tmp_path / "t.json").read_text())["traceEvents"]
    assert sum(event["ph"] == "X" for event in events) <= 1


def test_a_task_that_outlives_its_range_starts_paths_of_its_own():
    async def background(gate):
        with R("early"):
            await gate.wait()
            leaf()
        leaf()

    async def main():
        gate = asyncio.Event()
        with R("request"):
            task = asyncio.create_task(background(gate))
            await asyncio.sleep(0)
        gate.set()
        await task

    with R("serve"):
        asyncio.run(main())
        leaf()
    assert set(take_counts()) == {
        *("serve", "serve/leaf", "serve/request", "serve/request/early", "serve/request/early/leaf", "leaf")
    }


def test_children_that_overlap_leave_no_negative_self_time(spend):
    async def child():
        with R("child"):
            await asyncio.sleep(0)
            spend(10)

    async def main():
        with R("request"):
            await asyncio.gather(child(), child())

    asyncio.run(main())
    request, children = timing.report()
    assert (round(request.total_ms), round(children.total_ms)) == (20, 30)
    assert (request.self_ms, children.share) == (0, 1)


def test_the_consumer_of_an_async_generator_is_outside_its_range():
    async def stream():
        with R("stream"):
            for _ in range(2):
                await asyncio.to_thread(leaf)
                yield

    async def main():
        async for _ in stream():
            await asyncio.to_thread(R("consumer")(lambda: None))

    asyncio.run(main())
    assert take_counts() == {"stream": 1, "stream/leaf": 2, "consumer": 2}


@pytest.mark.parametrize("make", [managed, HomeMade])
@pytest.mark.parametrize("where", ["a copy", "a copy on a thread", "another context"])
def test_a_range_that_another_context_closes(make, where, pushed):
    with R("outer"):
        (scope := make("inner")).__enter__()
        run = (contextvars.Context() if where == "another context" else contextvars.copy_context()).run
        leave = run, scope.__exit__, None, None, None
        on_a_thread(*leave) if "thread" in where else run(*leave[1:])
        leaf()
    assert take_counts() == {"outer": 1, "outer/inner": 1, "outer/leaf": 1}


def test_a_pop_in_another_context_ends_the_threads_last_push():
    contextvars.Context().run(range_push, "pushed")
    assert contextvars.Context().run(range_pop) == 0 and take_counts() == {"pushed": 1}


def test_a_thread_has_a_parent_only_with_a_copy_of_the_context():
    with R("outer"):
        on_a_thread(leaf)
        on_a_thread(contextvars.copy_context().run, leaf)
    assert take_counts() == {"outer": 1, "outer/leaf": 1, "leaf": 1}


def test_a_generator_and_its_consumer_with_one_name(spend):
    def numbers():
        with R("same"):
            yield spend(1)

    generator = numbers()
    for _ in range(2):
        with R("same"):
            next(generator, None)
            spend(10)
        leaf()
    assert {row.path: round(row.total_ms) for row in timing.report()} == {
        ("same",): 21,
        ("same", "same"): 11,
        ("leaf",): 0,
    }


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_lost_task_that_is_collected_inside_anothers_range():
    async def main():
        asyncio.create_task(by_with("request", asyncio.Event().wait))  # noqa: RUF006
        await asyncio.sleep(0)
        with R("request"):
            gc.collect()
            leaf()

    asyncio.run(main())
    assert take_counts() == {"request": 2, "request/leaf": 1}


@inner_ranges
@pytest.mark.parametrize("run", [torch.Tensor.backward, backward_on_autograds_thread])
def test_a_compiled_backward_pass_that_torch_runs_in_an_earlier_context(run):
    function = compiled(R("square")(lambda x: x @ x))
    loss = function(torch.eye(2, requires_grad=True))
    if run is torch.Tensor.backward:
        loss.register_hook(lambda gradient: (range_push("hook"), gradient)[1])
    timing.reset()
    with R("step"):
        run(loss.sum())
        range_pop()
    above = "step/hook" if run is torch.Tensor.backward else "step"
    assert take_counts() == {"step": 1, above: 1, f"{above}/square (backward)": 1}


def slowly_compiled():
    def backend(graph, _):
        time.sleep(0.05)
        return graph

    return compiled(lambda x: x.sin(), backend)


@pytest.mark.parametrize("is_awaited", [False, True])
def test_a_compilation_counts_only_in_the_ranges_around_it(is_awaited):
    for _ in range(2):
        work = R("work")(lambda: slowly_compiled()(torch.ones(2)))
        with R("serve"):
            on_a_thread(contextvars.copy_context().run, work) if is_awaited else on_a_thread(work)
    rows = {row.path[-1]: row for row in timing.report()}
    assert rows["work"].first_count == 2 and rows["work"].compile_ms >= 100
    assert rows["serve"].first_count == 1 + is_awaited
    assert rows["serve"].compile_ms == rows["work"].compile_ms * is_awaited


class Waits(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.is_tracing, self.may_go_on = threading.Event(), threading.Event()

    def forward(self, x):
        self.is_tracing.set(), self.may_go_on.wait()
        with R("traced"):
            return x.sin()


TRACERS = {
    "make_fx": lambda model: torch.fx.experimental.proxy_tensor.make_fx(model)(torch.ones(2)),
    "symbolic_trace": torch.fx.symbolic_trace,
    "export": lambda model: torch.export.export(model, (torch.ones(2),), strict=False),
}


@pytest.mark.parametrize("tracer", TRACERS)
def test_a_range_beside_another_threads_trace(tracer):
    model = Waits()
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        tracing = pool.submit(TRACERS[tracer], model)
        model.is_tracing.wait()
        with R("sizes {}", [1, 2]):
            model.may_go_on.set(), tracing.result()
    leaf()
    assert take_counts().items() >= {"sizes [1, 2]": 1, "leaf": 1}.items()


def calls_of(function):
    function()
    with cProfile.Profile() as profile:
        function()
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("is_timed_meanwhile", [False, True])
def test_nothing_costs_more_for_the_pushes_that_were_left_open(is_timed_meanwhile, pushed):
    def work():
        range_push("request"), leaf(), range_pop()
        torch.ones((), requires_grad=True).sin().backward()

    def cost_after(leaks):
        timing.start() if is_timed_meanwhile else timing.stop()
        for _ in range(leaks):
            range_push("request")
        timing.start()
        return calls_of(work)

    early, late = cost_after(200), cost_after(2000)
    while range_pop():
        pass
    assert late < 1.2 * early


def test_a_push_on_a_thread_costs_no_more_for_its_callers_pushes():
    def cost_after(leaks):
        for _ in range(leaks):
            range_push("request")
        return on_a_thread(
            contextvars.copy_context().run, calls_of, lambda: (range_push("work"), range_pop())
        )

    early, late = cost_after(200), cost_after(2000)
    while range_pop():
        pass
    assert late < 1.2 * early


def test_a_thread_for_each_request_keeps_flat_memory(pushed):
    def threads_after(count):
        for _ in range(count):
            on_a_thread(leaf)
        return len(calls._threads)

    assert -threads_after(50) + threads_after(500) < 20


def test_ranges_that_overlap_for_ever_keep_flat_memory():
    def numbers():
        with R("overlapping"):
            yield

    def overlap(count):
        next(last := numbers())
        for _ in range(count):
            next(new := numbers())
            last = new
        gc.collect()
        return sum(type(each) is blocks.GeneratorCall for each in gc.get_objects()), last

    assert overlap(1000)[0] < 5 and counts_of(leaf, ()) == {"leaf": 1}
