"""A user's tests, which test_plugin.py copies and runs."""

import sys

import pytest


def compiled_call(function):
    import torch

    return torch.compile(function, backend="eager")(torch.ones(2))


def first(x):
    print(end="")
    return x + 1


def second(x):
    print(end="")
    return x + 2


def test_unmarked():
    assert not {"torch", "compat_nvtx"} & set(sys.modules)


@pytest.mark.no_graph_breaks
def test_clean():
    assert compiled_call(lambda x: x + 1).sum() == 4


@pytest.mark.no_graph_breaks
def test_with_a_break():
    compiled_call(first)


@pytest.mark.no_graph_breaks
def test_that_compiles_nothing():
    pass


@pytest.mark.no_graph_breaks
def test_that_skips():
    pytest.skip()


@pytest.mark.no_graph_breaks(max_recompile=1)
def test_with_a_typo():
    compiled_call(lambda x: x + 1)


@pytest.mark.no_graph_breaks(baseline="known/breaks.json")
@pytest.mark.parametrize("function", [first, second])
def test_with_a_baseline(function):
    compiled_call(function)
