"""Random programs of ranges, loops, branches, helpers and breaks compile as their twins do."""

import textwrap

from hypothesis import given, settings
from hypothesis import strategies as st

import compat_nvtx
from support import twins
from support.observe import assert_same, observe

OPS = st.sampled_from(["x = x.sin()", "x = x @ x", "x = x + 1"])
BREAKS = st.sampled_from(["torch._dynamo.graph_break()", "if x.sum() > 0:\n    x = x.cos()"])
BLOCKS = [
    'with R("a"):\n{}',
    'with R("step {{}}", step, color="red"), R("b"):\n{}',
    '@R("helper")\ndef helper(x, step):\n{}\n    return x\nx = helper(x, step)',
    "if x.dim():\n{}",
    'if x.dim():\n    range_push("pushed")\n{}\n    range_pop()',
]


def programs(statements, blocks):
    def nest(children):
        body = st.lists(children, min_size=1, max_size=3).map(lambda lines: indent("\n".join(lines)))
        return st.builds(str.format, st.sampled_from(blocks), body)

    return st.lists(st.recursive(statements, nest, max_leaves=6), min_size=1, max_size=3).map("\n".join)


def indent(text):
    return textwrap.indent(text, "    ")


def check(body, fullgraph):
    source = (
        "import torch\nfrom compat_nvtx import range_pop, range_push\n"
        f"def model(x, step):\n    x = x * 2\n{indent(body)}\n    return x - 1\n"
        "def build(): return model, [(torch.eye(2), step) for step in range(3)]"
    )
    seen = observe(twins.annotated(source, compat_nvtx.NVTXRangeDecorator).build, fullgraph=fullgraph)
    assert_same(seen, observe(twins.twin(source).build, fullgraph=fullgraph))


@settings(max_examples=20)
@given(programs(OPS, [*BLOCKS, "for _ in range(2):\n{}"]))
def test_without_breaks(body):
    check(body, fullgraph=True)


@settings(max_examples=30)
@given(programs(OPS | BREAKS, BLOCKS))
def test_with_breaks(body):
    check(body, fullgraph=False)
