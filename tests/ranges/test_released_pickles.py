"""Pickles that an earlier release made, on or off, open and work."""

import pickle

import pytest
import torch

import compat_nvtx
from compat_nvtx.environment import TORCH
from support import processes
from support.versions import needs

LIVE = compat_nvtx.IMPLEMENTATION == "live"
pytestmark = [pytest.mark.modes("on", "off"), pytest.mark.parametrize("made", ["off", "on"])]


@pytest.fixture(params=["pickles-1", "pickles-2", "pickles-3", "pickles-4"])
def load(request):
    return lambda name: pickle.loads((processes.TESTS / "data" / request.param / name).read_bytes())


def test_ranges_and_decorated_callables(made, load, pushed):
    stored, x = load(f"{made}.pickle"), torch.ones(1)
    with stored["range"]:
        assert (stored["builtin"](-2), stored["partial"](x).item(), stored["method"](x).item()) == (2, 2, 1)
    expected = ["kept 1", "builtin", "partial", "method"] if made == "on" else [None]
    assert pushed == (expected if LIVE else [])
    if LIVE and made == "on":
        assert stored["range"].label == ("kept 1", "red", "mine", 3, (1, 2), None)


@pytest.mark.parametrize("load", ["pickles-2", "pickles-3", "pickles-4"], indirect=True)
def test_a_function_of_torchs_and_a_name_with_braces(made, load, pushed):
    stored = load(f"{made}-more.pickle")
    with stored["braces"]:
        assert stored["function"](-torch.ones(1)).item() == 0
    assert pushed == (["load {domain}", "function"] if made == "on" else [None]) * LIVE


def test_public_functions_and_a_timer(made, load):
    stored = load(f"{made}.pickle")
    for name, function in stored["public"].items():
        # While off, the decorator is one of the null contexts, and was stored as that one.
        stored_as = "nullcontext_decorator" if (name, made) == ("NVTXRangeDecorator", "off") else name
        assert function == getattr(compat_nvtx, stored_as)
    with stored["timer"].stage("run"):
        pass
    assert [row.path for row in stored["timer"].report()] == [("run",)]


@needs("python==3.11.*", "cloudpickle stores Python 3.11's bytecode")
def test_a_model_that_was_stored_by_value(made, load, pushed):
    model, x = load(f"{made}.cloudpickle"), 2 * torch.eye(2)
    torch._dynamo.reset()
    for call in (model, torch.compile(model, backend="eager", fullgraph=True)):
        pushed.clear()
        assert torch.equal(call(x), 8 * torch.eye(2))
        inner = ["parts"] if call is model or TORCH >= (2, 6) else []
        assert list(dict.fromkeys(pushed)) == (["forward", *inner] if LIVE and made == "on" else [])


@needs("python==3.11.*", "cloudpickle stores Python 3.11's bytecode")
def test_a_stored_model_that_holds_the_code_of_our_functions(made, load, pushed):
    model, x = load(f"{made}-functions.cloudpickle"), 2 * torch.eye(2)
    torch._dynamo.reset()
    for call in (model, torch.compile(model, backend="eager", fullgraph=True)):
        pushed.clear()
        assert torch.equal(call(x), 4 * torch.eye(2))
        if LIVE and made == "on" and (call is model or TORCH >= (2, 6)):
            assert pushed == ["step 1", "square"]
