"""A decorated callable behaves as the bare one does, which is what the decorator returns while off."""

import asyncio
import collections.abc
import copy
import dataclasses
import functools
import inspect
import operator
import pickle
import types
import weakref

import cloudpickle
import pytest
import torch

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx.environment import TORCH
from compat_nvtx.labels import MAX_NAME_LENGTH
from support import processes
from support.counted import take_counts
from support.observe import assert_same, observe
from support.program_files import programs_beside
from support.versions import needs, skip_unless

pytestmark = pytest.mark.modes("on")
PROGRAMS = programs_beside(__file__)
CLONES = [
    copy.copy,
    copy.deepcopy,
    *(lambda f, by=by: pickle.loads(by.dumps(f)) for by in (pickle, cloudpickle)),
]


class Scale:
    """Its docstring."""

    factor = 1

    def __call__(self, x):
        return x * self.factor


@dataclasses.dataclass
class Pipeline:
    stages: list

    def __call__(self, x: int) -> int:
        return sum(self.stages) * x

    def total(self):
        return sum(self.stages)

    def __len__(self):
        return len(self.stages)

    def __getitem__(self, index):
        return self.stages[index]

    def __setitem__(self, index, value):
        self.stages[index] = value

    def __iadd__(self, stage):
        self.stages.append(stage)
        return self

    def __rmul__(self, factor):
        return Pipeline(self.stages * factor)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        return True


class Slotted:
    __slots__ = ("factor",)

    def __call__(self, x):
        return x * getattr(self, "factor", 1)


class Counts:
    """A decorator that is a class, and binds as a method."""

    def __init__(self, function):
        functools.update_wrapper(self, function)
        self.calls, self.factor = 0, 1

    def __call__(self, *args):
        self.calls += 1
        return self.__wrapped__(*args) * self.factor

    def __get__(self, instance, owner):
        return self if instance is None else functools.partial(self, instance)


class Odd(list):
    """Its operators are native, or no plain functions."""

    __neg__ = staticmethod(lambda: -1)
    __len__ = classmethod(lambda cls: 7)
    __sub__ = functools.partialmethod(lambda self, first, second: first - second, 5)

    def __call__(self, x):
        return x


class Name(str):
    def __str__(self):
        return self

    def __call__(self, x):
        return x


def with_state():
    def scale(x):
        scale.calls += 1
        return x * scale.factor

    scale.calls, scale.factor = 0, 1
    return scale


KINDS = {
    "an object": Scale,
    "a container": lambda: Pipeline([1, 2]),
    "slots": Slotted,
    "odd operators": lambda: Odd([1]),
    "a string": lambda: Name("name"),
    "a descriptor": lambda: Counts(abs),
    "a partial": lambda: functools.partial(operator.mul, 3),
    "a method": lambda: Scale().__call__,
    "a builtin": lambda: abs,
    "a function with state": with_state,
}


def entered(f):
    with f as inside:
        return inside is f


def copied_and_changed(clone):
    def use(f):
        (other := clone(f)).factor = 7
        return f(2), other(2)

    return use


USES = {
    "write": lambda f: (setattr(f, "factor", 10), f(2), f.factor, f.calls),
    "write and call": lambda f: (setattr(f, "factor", 10), f(2)),
    "delete": lambda f: (setattr(f, "new", 10), delattr(f, "new"), hasattr(f, "new")),
    "vars": lambda f: None if inspect.isfunction(f) else (vars(f).update(factor=5), f(2), list(vars(f))),
    "dir": lambda f: [name for name in dir(f) if not name.startswith("_")],
    "class": lambda f: (f.__class__, isinstance(f, (Scale, functools.partial)), inspect.ismethod(f)),
    "abstract classes": lambda f: [
        isinstance(f, getattr(collections.abc, name)) for name in ("Sized", "Iterable", "Hashable")
    ],
    "text": lambda f: [each.partition(" at 0x")[0] for each in (repr(f), str(f), f"{f}")],
    "face": lambda f: (f.__doc__, f.__module__, inspect.signature(f)),
    "length and truth": lambda f: (bool(f), len(f)),
    "items": lambda f: (operator.setitem(f, 0, 5), f[0], list(f), 5 in f, f(2)),
    "arithmetic": lambda f: (operator.iadd(f, 4) is f, 2 * f, f(1)),
    "equality": lambda f: (f == f, f != f, f == Pipeline([1, 2]), Pipeline([1, 2]) == f, f == 1),
    "operators": lambda f: (f + f, f < f, -f, f - 1),
    "dataclass": dataclasses.asdict,
    "weak method": lambda f: weakref.WeakMethod(f)()(2),
    "hash": lambda f: {f: 1}[f],
    "with": entered,
    "weak reference": lambda f: isinstance(f, Slotted) or weakref.ref(f)() is f,
    "in a class": lambda f: type("Owner", (int,), {"f": f})(-3).f(),
    "copy": copied_and_changed(copy.copy),
    "deepcopy": copied_and_changed(copy.deepcopy),
}


if TORCH < (2, 6):  # the documented limit
    del USES["vars"]


def outcome(use, target):
    try:
        return use(target)
    except (AttributeError, TypeError) as error:
        return type(error)


@pytest.mark.parametrize("layers", [1, 2])
@pytest.mark.parametrize("kind", KINDS)
def test_every_protocol_is_the_bare_callables(kind, layers, pushed):
    def decorated():
        return functools.reduce(lambda target, name: R(name)(target), "ab"[:layers], KINDS[kind]())

    assert {name: outcome(use, decorated()) for name, use in USES.items()} == {
        name: outcome(use, KINDS[kind]()) for name, use in USES.items()
    }
    pushed.clear()
    decorated()(2)
    assert pushed == list("ab"[:layers])[::-1]


def test_a_write_to_either_reaches_the_other():
    for bare in (Scale(), with_state()):
        decorated = R("a")(bare)
        bare.factor = 3
        assert decorated.factor == 3
        decorated.factor = 4
        assert bare(1) == 4


def test_a_descriptor_keeps_its_range_when_it_binds(pushed):
    class Owner:
        @R("method")
        @Counts
        def method(self):
            return 2

    Owner.method.factor = 5
    assert (Owner().method(), Owner.method.calls, pushed) == (10, 1, ["method"])


@pytest.mark.modes("timed")
def test_an_object_whose_call_is_a_coroutine():
    class App:
        async def __call__(self):
            await asyncio.sleep(0)
            return R("inside")(abs)(-1)

    app = R("app")(App())
    assert inspect.iscoroutinefunction(app.__call__) and asyncio.run(app()) == 1
    assert take_counts() == {"app": 1, "app/inside": 1}


def writes(f, x):
    f.factor = 10
    return f(x)


def across_a_break(f, x):
    x = f(x)
    torch._dynamo.graph_break()
    return f(x)


COMPILED = {
    "call": (Scale, lambda f, x: f(x)),
    "read": (Scale, lambda f, x: f(x) + f.factor),
    "write": (Scale, writes),
    "its method": (KINDS["a container"], lambda f, x: f(x) + f.total()),
    "isinstance": (Scale, lambda f, x: f(x) + isinstance(f, Scale)),
    "break": (Scale, across_a_break),
    "items": (KINDS["a container"], lambda f, x: f(x) + len(f) + f[0] + len(f.stages)),
    "partial": (KINDS["a partial"], lambda f, x: f(x) + f.args[0]),
    "method": (KINDS["a method"], lambda f, x: f(x) + isinstance(f, types.MethodType)),
}


@pytest.mark.parametrize("use", COMPILED)
def test_compiled_code_takes_it_for_the_bare_callable(use, pushed):
    make, function = COMPILED[use]
    if use == "partial":
        skip_unless(needs("torch>=2.6", "earlier releases break the twin's graph, and not ours"))

    def seen(decorate):
        target = decorate(make())
        return observe(lambda: (lambda x: function(target, x), [(torch.ones(2),)] * 2)), target(1)

    (ours, after), (twin, twins_after) = seen(R("a")), seen(lambda target: target)
    assert_same(ours, twin)
    assert after == twins_after and set(pushed) == {"a"}


@pytest.mark.parametrize("clone", CLONES)
@pytest.mark.parametrize(
    "name", ["load {domain}", "{{color}} {color}", "{payload!r}", "\0" * MAX_NAME_LENGTH], ids=len
)
def test_a_copy_keeps_its_name(name, clone, pushed):
    for made in (R(name), R(name, color="red")):
        with made, clone(made):
            clone(made(Scale()))(1), clone(made(torch.nn.functional.relu))(torch.ones(1))
        assert len(pushed) == 4 and len(set(pushed)) == 1
        pushed.clear()


@pytest.mark.fresh
def test_what_takes_a_functions_place_in_main_is_stored_as_that_would_be():
    assert processes.run(PROGRAMS / "pickles_a_proxy.py", on=True).stdout == "4\n"
