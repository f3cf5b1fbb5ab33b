"""``patch_nvtx`` takes in every way in which other code opens a range, and that code cannot tell."""

import asyncio
import inspect
import pickle

import nvtx
import pytest
import torch
from torch.profiler import record_function

from compat_nvtx import IMPLEMENTATION, patch_nvtx
from compat_nvtx.environment import TORCH
from support import emitted
from support.counted import assert_as_eager, compiled, counts_of, take_counts
from support.observe import assert_same, observe
from support.program_files import programs_beside
from support.versions import inner_ranges, needs

PROGRAMS = programs_beside(__file__)
timed = pytest.mark.modes("timed")
ORIGINAL = nvtx.annotate


@pytest.fixture(autouse=True)
def patched():
    with patch_nvtx(record_function=True):
        yield
    assert nvtx.annotate is ORIGINAL


def functions(x):
    nvtx.push_range("{color} a", color="red", domain="mine")
    nvtx.mark("here")
    x = x @ x
    nvtx.pop_range("mine")
    return x


def domain(x):
    mine = nvtx.get_domain("mine")
    mine.push_range(message="{color} a", color="red")
    x = x @ x
    mine.pop_range()
    return x


def attributes(x):
    mine = nvtx.get_domain()
    mine.push_range(mine.get_event_attributes("{color} a", "red"))
    x = x @ x
    mine.pop_range()
    return x


def annotate(x):
    with nvtx.annotate("{color} a", "red"):
        return x @ x


def native(x):
    torch._C._nvtx.rangePushA("{color} a")
    x = x @ x
    torch._C._nvtx.rangePop()
    return x


def recorded(x):
    with record_function("{color} a"):
        return x @ x


@pytest.mark.modes("off", "timed")
@pytest.mark.parametrize("use", [functions, domain, attributes, annotate, native, recorded])
def test_each_way_is_a_range_and_breaks_no_graph(use):
    if use is native and not hasattr(torch._C, "_nvtx"):
        pytest.skip("a CPU build has no native bindings")
    inputs = [(torch.eye(2),)]
    assert_same(
        observe(lambda: (lambda x: use(x.sin()).cos(), inputs)),
        observe(lambda: (lambda x: (lambda x: x @ x)(x.sin()).cos(), inputs)),
    )
    if IMPLEMENTATION == "live" and TORCH >= (2, 6):
        assert assert_as_eager(use, fullgraph=True) == {"{color} a": 1}


@timed
@inner_ranges
@pytest.mark.parametrize("name", ["annotate", "record_function"])
def test_a_graph_break_inside_and_decorators(name):
    make = nvtx.annotate if name == "annotate" else record_function
    square = make("decorated")(lambda x: x @ x)

    def model(x):
        with make("outer"):
            x = x @ x
            torch._dynamo.graph_break()
            return square(x)

    assert assert_as_eager(model) == {"outer": 1, "outer/decorated": 1}


@pytest.mark.modes("off", "timed")
def test_annotate_is_still_that_class():
    class Mine(nvtx.annotate):
        def __init__(self, name):
            super().__init__(name, domain="theirs")

    with Mine("a") as entered, nvtx.annotate("b", "red") as plain:
        assert isinstance(entered, Mine | ORIGINAL) and type(plain) is nvtx.annotate
    assert vars(ORIGINAL("b", "red")).items() <= vars(plain).items()
    assert type(pickle.loads(stored := pickle.dumps(plain))) is nvtx.annotate and b"compat" not in stored
    assert (
        inspect.signature(nvtx.annotate.__init__).parameters.keys()
        == inspect.signature(ORIGINAL.__init__).parameters.keys()
    )
    assert nvtx.push_range("c") is nvtx.pop_range() is None
    nvtx.annotate()(annotate)(torch.eye(2))
    if IMPLEMENTATION == "live":
        assert list(take_counts()) == ["a", "a/b", "c", "annotate", "annotate/{color} a"]


@timed
def test_each_domain_has_its_own_stack(spend):
    nvtx.push_range("a", domain="one"), nvtx.push_range("b", domain="other"), spend(1)
    nvtx.pop_range("one"), spend(2), nvtx.pop_range("other")
    assert take_counts() == {"a": 1, "a/b": 1, "b": 1}


@timed
@pytest.mark.parametrize("name", ["annotate", "record_function"])
def test_tasks_do_not_nest(name):
    async def task(label):
        with (nvtx.annotate if name == "annotate" else record_function)(label):
            await asyncio.sleep(0)

    async def main():
        await asyncio.gather(task("a"), task("b"))

    asyncio.run(main())
    assert take_counts() == {"a": 1, "b": 1}


@pytest.mark.modes("off", "timed")
def test_a_trace_shows_record_function_once():
    ways = [recorded, record_function("{color} a")(torch.sin)]
    ways += [compiled(recorded)] * (IMPLEMENTATION == "live" and TORCH >= (2, 6))
    for way in ways:
        way(torch.eye(2))
        with torch.profiler.profile() as profile:
            way(torch.eye(2))
        assert [event.name for event in profile.events()].count("{color} a") == 1


@timed
@needs("torch<2.16", "this torch has no TorchScript")
def test_record_function_still_scripts():
    assert torch.equal(torch.jit.script(recorded)(torch.eye(2)), torch.eye(2))


NAMES = {
    "a hook's dict": lambda x: f"{ {'layer': 'first', 'shape': list(x.shape), 'dtype': x.dtype} }",
    "a size": lambda x: "batch {:03} of {width}".format(x.shape[0], width=x.shape[1]),  # noqa: UP032
    "a shape": lambda x: f"{{in}} {x.shape}",
    "arithmetic": lambda x: "{} tokens".format(x.shape[0] * x.shape[1] // 2 + 1),  # noqa: UP032
}


@timed
@inner_ranges
@pytest.mark.parametrize("name", NAMES)
def test_a_name_with_a_symbolic_size_has_the_real_one(name):
    def layer(x):
        torch.cuda.nvtx.range_push(NAMES[name](x))
        x = x.sin()
        torch.cuda.nvtx.range_pop()
        return x

    calls = [(torch.ones(batch, 4),) for batch in (2, 3, 5, 7)]
    function = compiled(layer, fullgraph=True)
    function(*calls[0]), function(*calls[1])
    with torch.compiler.set_stance("fail_on_recompile"):
        assert counts_of(function, *calls) == counts_of(layer, *calls)


@timed
@inner_ranges
def test_what_cannot_be_read_is_a_blank_in_the_text():
    def layer(x):
        with nvtx.annotate(f"{ {'layer': 'first', 'rows': x.shape[0], 'total': x.sum()} }"):
            return x @ x

    found = counts_of(compiled(layer, dynamic=True), (torch.eye(3),))
    assert list(found) == ["{'layer': 'first', 'rows': 3, 'total': {}}"]


@pytest.mark.fresh
@pytest.mark.emits
def test_styles_reach_the_profiler():
    found = [
        (each.name, each.domain, each.category, each.end > 0)
        for each in emitted.record(PROGRAMS / "styled_ranges.py")
    ]
    assert found == [("a", "mine", "io", True), ("b", "mine", None, True)]
