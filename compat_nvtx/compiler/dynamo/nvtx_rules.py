"""Keep Dynamo's rules for ``torch.cuda.nvtx`` from applying to the replacements from ``patch_nvtx``.

Dynamo lists those functions by name, to put them in the graph, and looks the names up whenever it rebuilds
its table. It would then treat our functions so, wherever they are called.
"""

import sys
from typing import Any

import torch

from ...internals.patches import Patch

_RULES = "torch._dynamo.trace_rules"
_REPLACED = ("torch.cuda.nvtx.", "torch._C._nvtx.")


def _forget_the_table() -> None:
    sys.modules[_RULES].get_torch_obj_rule_map.cache_clear()


def forget_compiled_frames() -> None:
    if hasattr(sys.modules.get("torch._dynamo"), "reset"):  # else it has compiled nothing
        torch.compiler.reset()


def _leave_out_nvtx(tables: list[dict[str, Any]]) -> list[dict[str, Any]]:
    _forget_the_table()
    # Frames that Dynamo has already given up on would otherwise stay eager.
    forget_compiled_frames()
    return [
        {name: rule for name, rule in table.items() if not name.startswith(_REPLACED)}
        if any(name.startswith(_REPLACED) for name in table)
        else table
        for table in tables
    ]


without_nvtx = Patch(
    f"{_RULES}:torch_name_rule_map",
    _leave_out_nvtx,
    purpose="have Dynamo trace what patch_nvtx has put in the place of torch.cuda.nvtx",
    cause="Dynamo puts whatever has those names into the graph",
    stage="patch_nvtx",
    loss="the replacements of patch_nvtx may break graphs",
)


def restore() -> None:
    was_applied = without_nvtx.is_applied
    without_nvtx.undo()
    if was_applied:
        _forget_the_table()
