"""Torch-TensorRT makes the same engines, with the same ops in them, as it does for the twin."""

import pytest
import test_compile
import torch
from torch.testing import assert_close

from support import tensorrt
from support.observe import ops

pytestmark = [*tensorrt.MARKS, pytest.mark.may_warn("runs a subgraph")]
OPTIONS = tensorrt.DRY_RUN


def partition(torch_tensorrt, build, way):
    """The ops of each engine and of each part left to PyTorch, and the output."""
    compiler = torch_tensorrt.dynamo._compiler
    original, parts = compiler.compile_module, []

    def recording(*args, **kwargs):
        partitioned = original(*args, **kwargs)
        parts.append([(name, ops(part)) for name, part in partitioned.named_children() if "_run_on_" in name])
        return partitioned

    torch._dynamo.reset()
    torch.manual_seed(0)
    model, calls = build()
    args = [arg.detach() for arg in calls[0]]
    with pytest.MonkeyPatch.context() as patch, torch.no_grad():
        patch.setattr(compiler, "compile_module", recording)
        patch.setattr(torch_tensorrt.dynamo.backend.backends, "compile_module", recording)
        if way == "ir=dynamo":
            compiled = torch_tensorrt.compile(model.eval(), ir="dynamo", inputs=args, **OPTIONS)
        else:
            compiled = torch.compile(model, backend="torch_tensorrt", options=OPTIONS)
        return parts, compiled(*args)


def cases():
    plain = test_compile.named("plain")
    breaks = ["break_inside_nested_ranges", "break_inside_decorated_helper", "range_created_before_a_break"]
    return [(name, "ir=dynamo") for name in plain] + [(name, "backend") for name in plain + breaks]


@pytest.mark.parametrize(("name", "way"), cases())
def test_same_engines(torch_tensorrt, name, way):
    (parts, output), (twin_parts, twin_output) = (
        partition(torch_tensorrt, build, way) for build in test_compile.pair(name)
    )
    assert any("_run_on_acc" in part_name for graph in twin_parts for part_name, _ in graph)
    assert parts == twin_parts
    assert_close(output, twin_output)


def test_the_check_fails_for_a_naive_null_context(torch_tensorrt):
    naive, twin = test_compile.pair("break_inside_nested_ranges", test_compile.NaiveClass)
    assert partition(torch_tensorrt, naive, "backend")[0] != partition(torch_tensorrt, twin, "backend")[0]
