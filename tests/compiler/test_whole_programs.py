"""Random programs: the twin is the judge of what compiles, and the eager run of what is shown.

``PROGRAMS=3000 python -m pytest tests/compiler/test_whole_programs.py`` tries that many in each test.
"""

import os
import textwrap

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import compat_nvtx
from support import twins
from support.counted import counts_of, take_counts
from support.observe import assert_same, observe
from support.versions import inner_ranges

# A range without work is removed, so each of these holds a matmul, which no compiler fuses away.
WORK = ['with R("mm"):\n    x = x @ w', 'with R("mm {}", step):\n    x = x @ w', "x = decorated(x, w)"]
NO_OPS = ["x = x * 1.0", "x = x + torch.zeros_like(x)", "x = x.clone()", "x = x.t().t()"]
BREAKS = ["torch._dynamo.graph_break()", "if x.sum() > 0:\n    x = decorated(x, w)", "x = breaking(x, w)"]
RANGES = [
    'with R("a"):\n{}',
    'with R("step {{}}", step, color="red"), R("b"):\n{}',
    'with R(names["phase"]):\n{}',
]
PUSHES = [
    'if x.dim():\n    range_push("pushed {{}}", step)\n{}\n    range_pop()',
    'with R("before"):\n    range_push("outlives")\n{}\nx = decorated(x, w)\nrange_pop()',
]
HELPERS = [
    '@R("helper")\ndef helper(x, w, step, names):\n{}\n    return x\nx = helper(x, w, step, names)',
    '@R("up")\n@R("down")\ndef helper(x, w, step, names):\n{}\n    return x\nx = helper(x, w, step, names)',
]
BRANCHES = ["if x.dim():\n{}", "if not x.dim():\n{}", "if flag:\n{}"]
LOOP = "for _ in range(2):\n{}"
HEAD = """
import torch
from compat_nvtx import range_pop, range_push

flag = True

@R("outer decorator")
@R("inner decorator", domain="mine")
def decorated(x, w):
    return x @ w

@R("breaking")
def breaking(x, w):
    x = x @ w
    torch._dynamo.graph_break()
    return x @ w

def build():
    x = torch.eye(2, requires_grad=True)
    return model, [(x, torch.ones(2, 2).triu(), step, {"phase": f"phase {step}"}) for step in (2, 3)]
"""


def indent(text):
    return textwrap.indent(text, "    ")


@st.composite
def bodies(draw, breaks, depth=3, exits=("return x",)):
    """``exits`` are those that would skip no pop."""
    lines = [draw(st.sampled_from(WORK))]
    for _ in range(draw(st.integers(0, 2))):
        simple = WORK + [f'with R("no-op"):\n    {each}' for each in NO_OPS] + BREAKS * 2 * breaks
        blocks = [*RANGES, *PUSHES, *HELPERS, *BRANCHES, LOOP]
        line = draw(st.sampled_from(blocks if depth and draw(st.booleans()) else simple))
        if line in blocks:
            inner = {LOOP: (*exits, "break", "continue")}.get(line, exits)
            inner = () if line in PUSHES else ("return x",) if line in HELPERS else inner
            line = line.format(indent(draw(bodies(breaks, depth - 1, inner))))
        lines.insert(draw(st.integers(0, len(lines))), line)
    if exits and depth < 3 and draw(st.integers(0, 3)) == 0:
        lines.append(f"if flag:\n    {draw(st.sampled_from(exits))}")
    return "\n".join(lines)


def source_of(body):
    return f"{HEAD}\ndef model(x, w, step, names):\n{indent(body)}\n    return x\n"


def examples(quick):
    count = int(os.environ.get("PROGRAMS", quick))
    return settings(max_examples=count, suppress_health_check=list(HealthCheck))


def without_no_ops(counts):
    """They are removed, or fused with one another."""
    return {path: count for path, count in counts.items() if "no-op" not in path.rpartition("/")[2]}


def check_graphs(source, backend="eager"):
    fullgraph = not any(line.splitlines()[0] in source.partition("def model")[2] for line in BREAKS)
    seen = observe(twins.annotated(source, compat_nvtx.NVTXRangeDecorator).build, backend, fullgraph)
    assert_same(seen, observe(twins.twin(source).build, backend, fullgraph))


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
