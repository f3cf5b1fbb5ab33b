"""Random programs: the twin is the judge of what compiles, and the eager run of what is shown.

``PROGRAMS=3000 python -m pytest tests/compiler/test_whole_programs.py`` tries that many in each test.
"""

from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import compat_nvtx
from compat_nvtx.environment import TORCH
from support import twins
from support.counted import counts_of, take_counts
from support.programs import (
    HEAD_WITH_WRAPPED_METHODS,
    WORK,
    WRAPPED,
    bodies,
    check_graphs,
    examples,
    source_of,
    without_no_ops,
)
from support.versions import inner_ranges, needs


def check_counts(source, backend):
    model, calls = twins.annotated(source, compat_nvtx.NVTXRangeDecorator).build()
    eager = without_no_ops(counts_of(model, *calls))
    torch.compiler.reset()
    function = torch.compile(model, backend=backend)
    losses = [function(*args).sum() for args in calls]
    assert without_no_ops(take_counts()) == eager
    if backend != "eager":
        for loss in losses:
            loss.backward()
        found = {
            path: count
            for path, count in take_counts().items()
            if "no-op" not in path and "mixed" not in path
        }
        assert all(name.endswith(" (backward)") for path in found for name in path.split("/"))
        backward = {path.replace(" (backward)", ""): count for path, count in found.items()}
        assert backward == eager


@pytest.mark.modes("on", "off")
@examples(20)
@given(st.booleans().flatmap(bodies))
def test_the_twins_graphs(body):
    check_graphs(source_of(body))


@inner_ranges
@pytest.mark.modes("timed")
@examples(25)
@given(bodies(breaks=True))
def test_the_eager_runs_counts_across_breaks(body):
    check_counts(source_of(body), "eager")


@inner_ranges
@pytest.mark.modes("timed")
@examples(10)
@given(st.data(), st.booleans(), st.sampled_from(["aot_eager", "inductor"]))
def test_the_eager_runs_counts_in_both_directions(data, breaks, backend):
    check_counts(source_of(data.draw(bodies(breaks))), backend)


@pytest.mark.modes("on", "off")
@examples(8)
@given(st.booleans().flatmap(lambda breaks: bodies(breaks, work=[*WRAPPED, *WORK[:1]])))
def test_wrapped_methods_give_the_twins_graphs(body):
    check_graphs(source_of(body, HEAD_WITH_WRAPPED_METHODS))


@inner_ranges
@pytest.mark.modes("timed")
@examples(8)
@given(bodies(breaks=True, work=WRAPPED))
def test_wrapped_methods_give_the_eager_runs_counts(body):
    check_counts(source_of(body, HEAD_WITH_WRAPPED_METHODS), "eager")


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = torch.nn.Linear(2, 2)

    def forward(self, x):
        return self.residual(x, self.mix(x))

    def residual(self, x, y):
        return x + y


def name_of(number):
    return f"range {number}" if TORCH >= (2, 9) else "range"  # earlier releases guard on the name


def compile_by_block(wrapped, fullgraph):
    """Returns the ops of each graph. ``wrapped`` is the path of a method in a block, or None for the twin."""
    graphs, x = [], torch.eye(2, requires_grad=True)

    def backend(graph, _):
        graphs.append([node.target for node in graph.graph.nodes if node.op == "call_function"])
        return graph

    torch.compiler.reset()
    for number in range(12):
        block = Block()
        if wrapped:
            inner, _, name = wrapped.rpartition(".")
            owner = block.get_submodule(inner)
            setattr(owner, name, compat_nvtx.NVTXRangeDecorator(name_of(number))(getattr(owner, name)))
        block.compile(backend=backend, fullgraph=fullgraph)
        x = block(x)
    return graphs


@needs("torch>=2.6", "earlier releases compile each module apart")
@pytest.mark.modes("timed", "off")
@pytest.mark.parametrize("fullgraph", [False, True])
@pytest.mark.parametrize("wrapped", ["mix.forward", "forward", "residual"])
def test_equal_blocks_with_wrapped_methods_are_compiled_once(wrapped, fullgraph, mode):
    assert compile_by_block(wrapped, fullgraph) == compile_by_block(None, fullgraph)
    if mode == "timed":
        assert take_counts() == Counter(map(name_of, range(12)))
