"""A name in compiled code is that of this call, or its template. Reading it never raises."""

import collections
import contextlib
import dataclasses
import enum
import pathlib
import types

import pytest
import torch

from compat_nvtx import NVTXRangeDecorator as R
from support.counted import assert_as_eager, compiled, counts_of
from support.versions import inner_ranges

pytestmark = [pytest.mark.modes("timed"), inner_ranges]
X = torch.eye(2)


class Holder:
    name = "of the class"

    def __init__(self, **attributes):
        vars(self).update(attributes)

    def __str__(self):
        return self.name


class Other(Holder):
    pass


Pair = collections.namedtuple("Pair", "name other")
SOURCES = {
    "dict.get": (lambda o: o.get("name", "none"), [{"name": "a"}, {}, {"name": "b"}]),
    "dict.get, absent first": (lambda o: o.get("name", "none"), [{}, {"name": "a"}, {"name": "b"}]),
    "nested dict.get": (
        lambda o: o.get("in", {}).get("name", "none"),
        [{"in": {"name": "a"}}, {"in": {}}, {}],
    ),
    "defaultdict": (lambda o: o["name"], [collections.defaultdict(str, name=name) for name in "ab"]),
    "a key with quotes": (lambda o: o['it\'s "x"\n'], [{'it\'s "x"\n': name} for name in "ab"]),
    "getattr": (lambda o: getattr(o, "title", "none"), [Holder(title="a"), Holder(), Holder(title="b")]),
    "class attribute": (lambda o: o.name, [Holder(name="a"), Holder(), Holder(name="b")]),
    "last item": (lambda o: o[-1], [["a"], ["a", "b"], ["c"]]),
    "named tuple": (lambda o: o.name, [Pair("a", 1), Pair("b", 1)]),
    "namespace": (lambda o: o.name, [types.SimpleNamespace(name=name) for name in "ab"]),
    "class name": (lambda o: type(o).__name__, [Holder(), Other()]),
    "a changing type": (lambda o: o, ["a", 3, 2.5, pathlib.PurePosixPath("p"), ("t", 1), b"bytes"]),
    "plain data": (lambda o: o, [{"phase": "a"}, {"phase": "b"}]),
    "arithmetic": (lambda o: o + "!", ["a", "b"]),
}


@pytest.mark.parametrize("source", SOURCES)
def test_the_name_of_each_call(source):
    read, values = SOURCES[source]

    def model(x, holder):
        with R(read(holder)):
            return x @ x

    assert_as_eager(model, *((X, value) for value in values * 2), backend="eager")


@dataclasses.dataclass
class State:
    phase: str = "stale"


def set_item(state):
    state["phase"] = "fresh"


def set_attribute(state):
    state.phase = state.name = "fresh"


def set_inner_item(state):
    state[0]["phase"] = "fresh"


CHANGES = {
    "dict": (lambda: {"phase": "stale"}, set_item),
    "list": (lambda: ["stale"], lambda state: state.clear()),
    "dataclass": (State, set_attribute),
    "object": (lambda: Holder(name="stale"), set_attribute),
    "dict in a tuple": (lambda: ({"phase": "stale"},), set_inner_item),
}


@pytest.mark.parametrize("template", [(), ("in {}",)])
@pytest.mark.parametrize("kind", CHANGES)
def test_what_the_frame_changes_first_is_never_shown_stale(kind, template):
    make, change = CHANGES[kind]

    def model(x, state):
        change(state)
        with R(*template, state):
            return x @ x

    (true,) = counts_of(model, (X, make()))
    (shown,) = counts_of(compiled(model, "eager", fullgraph=True), (X, make()))
    assert shown in (true, "{}", *template)


def test_a_name_that_the_frame_sets_or_deletes():
    def model(x, holder):
        before = holder.name
        holder.name = "after"
        with R(before), R(holder.name):
            return x @ x

    function = compiled(model, "eager", fullgraph=True)
    assert counts_of(function, (X, Holder(name="a")), (X, Holder(name="b"))).keys() == {
        "a",
        "a/after",
        "b",
        "b/after",
    }


def test_a_name_that_turns_into_something_that_can_change():
    def model(x, name):
        with R(name):
            return x @ x

    function = compiled(model, "eager", fullgraph=True)
    assert counts_of(function, (X, "a"), (X, Holder(name="b"))) == {"a": 1, "{}": 1}


def test_arithmetic_that_fails_for_a_later_call():
    def model(x, step):
        with R("share {}", 10 // step if step else 0):
            return x @ x

    found = counts_of(compiled(model, "eager"), (X, 5), (X, 2), (X, 0), (X, 1))
    assert (
        set(found) <= {"share 2", "share 5", "share 0", "share 10", "share {}"} and sum(found.values()) == 4
    )


class Stage(enum.Enum):
    FIRST = 1


@pytest.mark.parametrize("template", ["{} {}", "{!r} {}", "{.name} {}", "{:>20} {}"])
def test_an_enum_beside_a_changing_value(template):
    def model(x, step):
        with R(template, Stage(1), step):
            return x @ x

    true = counts_of(model, (X, 1), (X, 2))
    assert counts_of(compiled(model, "eager"), (X, 1), (X, 2)) in (true, {template: 2})


@pytest.mark.parametrize(
    ("read", "holders"),
    [
        (lambda o: o.name, [Holder(name=name) for name in "abc"]),
        (lambda o: o["name"], [{"name": name} for name in "abc"]),
        (lambda o: o[-1], [["x", name] for name in "abc"]),
        (lambda o: o[0], [("a", "b"), ("c", "d")]),
    ],
)
def test_no_recompile_for_a_new_name(read, holders):
    def model(x, holder):
        with R(read(holder)):
            return x @ x

    graphs = []
    function = compiled(model, lambda module, inputs: graphs.append(module) or module)
    assert len(counts_of(function, *((X, holder) for holder in holders))) == len(holders) and len(graphs) == 1


@pytest.mark.parametrize("source", ["last item", "class name", "getattr", "arithmetic"])
def test_only_working_out_the_name_can_add_a_recompile(source):
    """Dynamo guards on what an expression reads, before the call that it is passed to."""
    read, values = SOURCES[source]

    def compilations(factory):
        def model(x, holder):
            with factory(read(holder)):
                return x @ x

        graphs = []
        function = compiled(model, lambda module, inputs: graphs.append(module) or module)
        counts_of(function, *((X, value) for value in values))
        return len(graphs)

    assert compilations(R) <= compilations(lambda name: contextlib.nullcontext())


@pytest.mark.parametrize("as_dict", [False, True])
def test_a_name_that_the_frame_changes_through_another_argument(as_dict):
    def model(x, changed, holder):
        set_item(changed) if as_dict else set_attribute(changed)
        with R(holder["phase"] if as_dict else holder.name):
            return x @ x

    first, second, both = ({"phase": name} if as_dict else Holder(name=name) for name in ("a", "b", "stale"))
    found = counts_of(compiled(model, "eager"), (X, first, second), (X, both, both))
    assert found in ({"b": 1, "{}": 1}, {"b": 1, "fresh": 1})
