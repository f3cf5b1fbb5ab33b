"""The table of schemas that we ship, against the installed torch."""

import pytest

from compat_nvtx.profiler.ops import schemas

COMMON = """mm bmm addmm baddbmm linear matmul convolution convolution_backward relu gelu silu tanh add_ mul
    _softmax native_layer_norm native_batch_norm embedding cat copy_ view t transpose sum
    index_select""".split()


@pytest.mark.parametrize("name", COMMON)
def test_the_table_agrees_with_torch(name):
    """It is from the newest CUDA build, which can have more overloads, and kernels for more devices."""

    def comparable(overloads):
        return {(each.parameters, each.returns_a_new_tensor, each.is_composite) for each in overloads}

    installed, shipped = schemas.from_torch(f"aten::{name}"), schemas.from_the_table(f"aten::{name}")
    # Old releases have overloads for named dimensions too.
    installed = [
        each
        for each in installed
        if not any(one.name.startswith("dim") and "str" in one.type for one in each.parameters)
    ]
    assert installed and comparable(installed) <= comparable(shipped)


def test_the_table_knows_which_ops_are_pointwise():
    names = "mul", "gelu", "mm", "sum"
    assert [schemas.from_the_table(f"aten::{name}")[0].is_pointwise for name in names] == [1, 1, 0, 0]


@pytest.mark.parametrize("name", ["aten::no_such_op", "Optimizer.step#SGD.step", "a::b::c", ""])
def test_a_name_that_is_no_op_has_no_schema(name):
    assert schemas.overloads_of(name) == schemas.from_the_table(name) == ()
