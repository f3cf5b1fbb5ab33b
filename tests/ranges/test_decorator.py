"""The annotation in eager Python: it must be invisible to the code that it annotates."""

import asyncio
import copy
import functools
import inspect
import io
import pickle
import traceback
import types
import typing

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import compat_nvtx
from compat_nvtx import NullContextDecoratorCompat, nullcontext_decorator
from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx.labels import MAX_NAME_LENGTH, Label, make_label
from support import processes
from support.program_files import programs_beside

pytestmark = pytest.mark.modes("on", "off")
PROGRAMS = programs_beside(__file__)


def documented(a: int, /, b: str = "b", *rest, c: float, d=4, **more) -> tuple:
    """The docstring."""
    return a, b, rest, c, d, more


@R("module level")
def module_level(x):
    return x + 1


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.kept = R("kept", color="red", payload=[1, 2])
        self.factory = R
        self.stored = module_level
        self.bound = R("bound")(self.scale)
        self.partial = R("partial")(functools.partial(torch.add, other=1))

    def scale(self, x):
        return x * self.weight

    @R("forward")
    def forward(self, x):
        with self.kept, self.factory("made"):
            return self.partial(self.bound(self.stored(x)))


@pytest.mark.parametrize("null", [NullContextDecoratorCompat, nullcontext_decorator])
def test_a_null_context_returns_the_very_same_function(null):
    assert null("name")(documented) is null()(documented) is null(documented) is documented
    kept = null("name", 1, color="red")
    with kept as entered, kept:
        assert entered is None


@pytest.mark.parametrize("decorate", [R, R(), R("name")], ids=["bare", "empty", "named"])
def test_a_function_keeps_its_face(decorate):
    decorated = decorate(documented)
    assert (decorated is documented) == (compat_nvtx.IMPLEMENTATION != "live")
    for attribute in ("__name__", "__qualname__", "__module__", "__doc__"):
        assert getattr(decorated, attribute) == getattr(documented, attribute)
    assert inspect.getfullargspec(decorated) == inspect.getfullargspec(documented)
    assert inspect.signature(decorated) == inspect.signature(documented)
    assert typing.get_type_hints(decorated) == typing.get_type_hints(documented)
    assert decorated(1, "x", 2, c=3, a=5) == documented(1, "x", 2, c=3, a=5)
    with pytest.raises(TypeError, match="documented"):
        decorated()


@pytest.mark.may_warn("a decorated class gets no range")
def test_descriptors_and_other_callables():
    class Owner:
        builtin = R("builtin")(abs)

        @R("property")
        @property
        def value(self):
            return 1

        @R
        @functools.lru_cache  # noqa: B019
        def cached(self, x):
            return x

        @R("super")
        def __repr__(self):
            return super().__repr__()

    assert (Owner().builtin(-2), Owner().value, Owner().cached(3)) == (2, 1, 3)
    assert Owner.cached.cache_info().misses == 1
    assert "Owner" in repr(Owner())
    assert R("class")(Owner) is Owner
    assert R("lambda")(lambda x=1: x)() == 1


def test_an_exception_passes_untouched():
    error = KeyError("mine")

    @R("raises")
    def raises():
        raise error

    with pytest.raises(KeyError) as caught, R("outer"):
        raises()
    assert caught.value is error and error.__context__ is None and error.__cause__ is None
    assert traceback.extract_tb(error.__traceback__)[-1].line == "raise error"


def test_the_generator_protocol():
    closed = []

    @R("generator")
    def echo():
        try:
            received = yield 1
            try:
                yield received
            except KeyError:
                yield "caught"
            return "result"
        finally:
            closed.append(True)

    assert inspect.isgeneratorfunction(echo)
    generator = echo()
    assert [next(generator), generator.send(2), generator.throw(KeyError())] == [1, 2, "caught"]
    with pytest.raises(StopIteration, match="result"):
        next(generator)
    next(dropped := echo())
    dropped.close()
    assert closed == [True, True]


def test_the_async_protocols():
    closed = []

    @R("old style")
    @types.coroutine
    def pause():
        yield

    @R("stream")
    async def echo():
        try:
            yield (yield 1)
        except KeyError:
            yield "caught"
        finally:
            closed.append(True)

    @R("coroutine")
    async def consume():
        await pause()
        stream = echo()
        items = [await stream.asend(None), await stream.asend(2), await stream.athrow(KeyError())]
        await stream.aclose()
        return items + [item async for item in echo()]

    assert inspect.iscoroutinefunction(consume) and inspect.isasyncgenfunction(echo)
    assert asyncio.run(consume()) == [1, 2, "caught", 1, None]
    assert closed == [True, True]


@pytest.mark.filterwarnings("ignore:functools.partial will be a method descriptor")
def test_a_partial_in_a_class_binds_as_it_would_undecorated():
    class Holder:
        bare = functools.partial(lambda *args: len(args))
        decorated = R("outer")(R("inner")(bare))

    assert (Holder().decorated(), Holder.decorated()) == (Holder().bare(), Holder.bare())


def saved_and_loaded(model):
    torch.save(model, stream := io.BytesIO())
    return torch.load(io.BytesIO(stream.getvalue()), weights_only=False)


@pytest.mark.parametrize("clone", [copy.deepcopy, saved_and_loaded, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_model_can_be_copied(clone):
    model = Model()
    cloned = clone(model)
    cloned.weight.data.fill_(3)
    assert (model(torch.ones(1)).item(), cloned(torch.ones(1)).item()) == (3, 7)
    assert repr(cloned.kept) == repr(model.kept)
    assert list(cloned.state_dict()) == ["weight"]


@pytest.mark.fresh
@pytest.mark.modes("on")
@pytest.mark.parametrize("load_on", [False, True])
def test_cloudpickle_from_main_into_another_process(tmp_path, load_on):
    processes.run(PROGRAMS / "dumps_a_model.py", on=True, cwd=tmp_path)
    assert processes.run(PROGRAMS / "loads_a_model.py", on=load_on, cwd=tmp_path).stdout.split() == [
        "4.0",
        "2",
        str(load_on),
    ]


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    @R("load")
    def __getitem__(self, index):
        with R("sample {}", index):
            return index


@pytest.mark.modes("on")
@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_data_loader_workers(start_method):
    with R("epoch"):
        loader = torch.utils.data.DataLoader(Samples(), num_workers=1, multiprocessing_context=start_method)
        assert [batch.item() for batch in loader] == [0, 1]


class Hostile:
    def __str__(self):
        raise RuntimeError

    __repr__ = __str__
    __hash__ = None


TEXT = st.text(st.characters(exclude_categories=()), max_size=8) | st.text("{}0a:.[]!\0\ud800", max_size=6)
ANYTHING = (
    TEXT
    | st.sampled_from(
        [None, Hostile(), Hostile, torch.ones(2), torch.nn.ReLU(), [[]], 10**5000, "{:9999999999}"]
    )
    | st.integers()
    | st.floats(allow_subnormal=False)
    | st.binary(max_size=4)
)
KEYWORDS = st.dictionaries(
    st.sampled_from(["message", "color", "domain", "category", "payload", "a"]), ANYTHING
)


@pytest.mark.may_warn("rejected part of the range", "called with a tensor")
@given(st.data())
def test_no_argument_raises(data):
    name, args, keywords = data.draw(st.tuples(ANYTHING, st.lists(ANYTHING, max_size=2), KEYWORDS))
    with R(name, *args, **keywords):
        compat_nvtx.range_push(name, *args, **keywords)
        compat_nvtx.range_end(compat_nvtx.range_start(name, *args, **keywords))
        compat_nvtx.mark(name, *args, **keywords)
        compat_nvtx.range_pop()
    assert R(name, *args, **keywords)(module_level)(1) == 2
    label = make_label(name, args, keywords)
    assert b"\0" not in label.shown_name.encode() and len(label.shown_name) <= 6 * MAX_NAME_LENGTH
    assert Label.from_key(label.to_key()).name == label.name


@pytest.mark.parametrize(
    ("args", "keywords", "name"),
    [
        (["a{b}"], {}, "a{b}"),
        (["a{b}"], {"color": "red"}, "a{b}"),
        (["{{{}}}", 1], {}, "{1}"),
        (["load {domain}"], {"domain": "x"}, "load x"),
        (["{message}"], {"message": "x"}, "x"),
        ([None], {"message": "step {i}", "i": 2}, "step 2"),
    ],
)
def test_what_counts_as_a_format(args, keywords, name):
    assert make_label(args[0], args[1:], keywords).name == name
