"""Check whether a model can be exported with ``torch.export``."""

import torch

from ..compiler.plan.tags import nodes_of
from ..util.errors import describe
from .inputs import Inputs, Model, as_module
from .internals.nvtx_stub import nvtx_as_on_a_cuda_build
from .results import Export
from .state import preserved


def check_export(model: Model, inputs: Inputs, *, strict: bool) -> Export:
    """Export the model, and return the number of ops or the error. The model's state is restored."""
    with preserved(model, inputs), nvtx_as_on_a_cuda_build():
        try:
            program = torch.export.export(as_module(model), *inputs, strict=strict)
        except Exception as error:
            return Export(strict, None, describe(error))
    return Export(strict, sum(node.op == "call_function" for node in nodes_of(program.graph_module)), None)
