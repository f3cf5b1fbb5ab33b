"""No pass of Inductor's hands one range's work to another."""

from unittest import mock

import pytest
import torch
from torch._inductor import config
from torch._inductor.select_algorithm import extern_kernels

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx.listeners.open_ranges.calls import calls_since, path_of
from support.counted import compiled
from support.versions import inner_ranges

pytestmark = [pytest.mark.modes("timed"), inner_ranges]


def matmuls_of(function, *args, **options):
    """The path that each library matmul ran in."""
    found = []

    def watched(kernel):
        def call(*args, **kwargs):
            found.append("/".join(path_of(calls_since(-1))))
            return kernel(*args, **kwargs)

        return call

    kernels = {name: watched(getattr(extern_kernels, name)) for name in ("mm", "addmm", "bmm", "baddbmm")}
    with (
        mock.patch.multiple(extern_kernels, **kernels),
        config.patch(force_disable_caches=False, fx_graph_cache=False, **options),
    ):
        torch.testing.assert_close(compiled(function, "inductor", fullgraph=True)(*args), function(*args))
    return found


NO_OPS = {
    "times one": lambda x: x * 1.0,
    "times ones": lambda x: x * torch.ones_like(x),
    "plus zeros": lambda x: x + torch.zeros_like(x),
    "minus zeros": lambda x: x - torch.zeros(x.shape),
    "over ones": lambda x: x / torch.ones_like(x),
    "clone": torch.clone,
    "same view": lambda x: x.view(x.shape),
    "transposed twice": lambda x: x.t().t(),
    "whole slice": lambda x: x[:, 0:],
    "cat of one": lambda x: torch.cat([x]),
    "split and cat": lambda x: torch.cat(x.split(2, 1), 1),
    "dropout": lambda x: torch.nn.functional.dropout(x, 0.0),
}


@pytest.mark.parametrize("no_op", NO_OPS)
def test_a_removed_op_does_not_take_the_matmul_before_it(no_op):
    nothing = NO_OPS[no_op]

    def model(x, bias):
        with R("first"):
            x = x @ x
        with R("nothing"):
            x = nothing(x)
        with R("second"):
            x = x @ x
        with R("nothing"):
            x = nothing(x)
        with R("bias"):
            return x + bias

    assert matmuls_of(model, torch.eye(4), torch.ones(4)) == ["first", "second"]


def two_matmuls(x):
    with R("first"):
        x = x @ x
    with R("second"):
        return x.t() @ x.t()


def matmuls_in(graph):
    return [node for node in graph.nodes if node.target is torch.ops.aten.mm.default]


def copies_metadata(graph):
    first, second = matmuls_in(graph)
    first.meta.update({key: value for key, value in second.meta.items() if key != "val"})


def replaces_without_metadata(graph):
    for old in matmuls_in(graph):
        with graph.inserting_after(old):
            new = graph.call_function(old.target, old.args)
        new.meta["val"] = old.meta["val"]
        old.replace_all_uses_with(new)
        graph.erase_node(old)


@pytest.mark.parametrize("custom", [copies_metadata, replaces_without_metadata])
@pytest.mark.parametrize("place", ["joint_custom_pre_pass", "post_grad_custom_post_pass"])
def test_somebodys_own_pass(place, custom):
    assert matmuls_of(two_matmuls, torch.eye(4), **{place: custom}) == ["first", "second"]


def test_neighbours_that_are_replaced_without_metadata_show_as_mixed():
    def model(x, w):
        with R("first"):
            x = x @ w
        with R("second"):
            return x @ w

    found = matmuls_of(
        model, torch.eye(4), torch.eye(4), post_grad_custom_post_pass=replaces_without_metadata
    )
    assert found == ["mixed: first + second"] * 2


@pytest.mark.parametrize(
    "options",
    [
        {"pre_grad_fusion_options": {"batch_linear": {"min_fuse_set_size": 2}}},
        {"post_grad_fusion_options": {"batch_linear_post_grad": {"min_fuse_set_size": 2}}},
    ],
)
def test_matmuls_that_are_merged_show_as_mixed(options):
    def model(xs, weights):
        outputs = []
        for name, x, weight in zip("ab", xs, weights):  # noqa: B905
            with R(name):
                outputs.append(torch.nn.functional.linear(x, weight))
        return outputs

    inputs = [[torch.rand(4, 4) for _ in range(2)] for _ in range(2)]
    assert matmuls_of(model, *inputs, **options) == ["mixed: a + b"]
