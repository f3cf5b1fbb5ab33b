"""Random programs with ranges, for tests that compare them with their twins and their eager runs."""

import os
import textwrap

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

import compat_nvtx

from . import twins
from .observe import assert_same, observe

# A range without work is removed, so each of these holds a matmul, which no compiler fuses away.
WORK = ['with R("mm"):\n    x = x @ w', 'with R("mm {}", step):\n    x = x @ w', "x = decorated(x, w)"]
# What torch may share between calls, or carry across a break in another way.
LAYERS = ["for layer in layers:\n    x = layer(x, w)", "x = layers[1](x, w)", "x = broken(x, w)"]
WRAPPED = ["for layer in wrapped:\n    x = layer(x, w)", "x = wrapped[1].helper(x, w)"]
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
HEAD_WITH_LAYERS = f"""{HEAD}
from compat_nvtx import annotate_modules

class Layer(torch.nn.Module):
    def __init__(self, name):
        super().__init__()
        self.name = name

    @torch.compiler.nested_compile_region
    def forward(self, x, w):
        with R(self.name):
            return decorated(x @ w, w)

class Broken(torch.nn.Module):
    def forward(self, x, w):
        return breaking(x @ w, w) @ w

modules = torch.nn.ModuleList([Layer("first"), Layer("second"), Broken()])
layers, broken = list(modules)[:2], modules[2]
if globals()["R"]:
    annotate_modules(modules)
"""


HEAD_WITH_WRAPPED_METHODS = f"""{HEAD}
class Wrapped(torch.nn.Module):
    def forward(self, x, w):
        return self.helper(x @ w, w)

    def helper(self, x, w):
        return x @ w

wrapped = [Wrapped(), Wrapped()]
for number, layer in enumerate(wrapped if globals()["R"] else ()):
    layer.forward = globals()["R"](f"layer {{number}}")(layer.forward)
    layer.helper = globals()["R"]("helper")(layer.helper)
"""


def indent(text):
    return textwrap.indent(text, "    ")


@st.composite
def bodies(draw, breaks, depth=3, exits=("return x",), work=WORK):
    """``exits`` are those that would skip no pop."""
    lines = [draw(st.sampled_from(work))]
    for _ in range(draw(st.integers(0, 2))):
        simple = work + [f'with R("no-op"):\n    {each}' for each in NO_OPS] + BREAKS * 2 * breaks
        blocks = [*RANGES, *PUSHES, *HELPERS, *BRANCHES, LOOP]
        line = draw(st.sampled_from(blocks if depth and draw(st.booleans()) else simple))
        if line in blocks:
            inner = {LOOP: (*exits, "break", "continue")}.get(line, exits)
            inner = () if line in PUSHES else ("return x",) if line in HELPERS else inner
            line = line.format(indent(draw(bodies(breaks, depth - 1, inner, work))))
        lines.insert(draw(st.integers(0, len(lines))), line)
    if exits and depth < 3 and draw(st.integers(0, 3)) == 0:
        lines.append(f"if flag:\n    {draw(st.sampled_from(exits))}")
    return "\n".join(lines)


def source_of(body, head=HEAD):
    return f"{head}\ndef model(x, w, step, names):\n{indent(body)}\n    return x\n"


def examples(quick, **options):
    count = int(os.environ.get("PROGRAMS", quick))
    return settings(max_examples=count, suppress_health_check=list(HealthCheck), **options)


def without_no_ops(counts):
    """They are removed, or fused with one another."""
    return {path: count for path, count in counts.items() if "no-op" not in path.rpartition("/")[2]}


def check_graphs(source, backend="eager"):
    fullgraph = not any(line.splitlines()[0] in source.partition("def model")[2] for line in BREAKS)
    seen = observe(twins.annotated(source, compat_nvtx.NVTXRangeDecorator).build, backend, fullgraph)
    assert_same(seen, observe(twins.twin(source).build, backend, fullgraph))
