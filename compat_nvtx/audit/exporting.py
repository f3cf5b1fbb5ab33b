"""Does the model export?"""

from typing import Any

import torch

from ..compiler.observe.nvtx_stub import nvtx_as_on_a_cuda_build
from ..compiler.plan.tags import nodes_of
from ..errors import describe
from .api import Inputs, Model
from .results import Export
from .state import preserved


class _AsModule(torch.nn.Module):
    def __init__(self, function: Model) -> None:
        super().__init__()
        self.function = function

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


def check_export(model: Model, inputs: Inputs, *, strict: bool) -> Export:
    module = model if isinstance(model, torch.nn.Module) else _AsModule(model)
    with preserved(model, inputs), nvtx_as_on_a_cuda_build():
        try:
            program = torch.export.export(module, *inputs, strict=strict)
        except Exception as error:
            return Export(strict, None, describe(error))
    return Export(strict, sum(node.op == "call_function" for node in nodes_of(program.graph_module)), None)
