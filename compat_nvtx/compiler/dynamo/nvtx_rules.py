"""Dynamo's special treatment of ``torch.cuda.nvtx``, which must not pass on to its replacements.

Dynamo lists those functions by name, to put them in the graph, and looks the names up whenever it
rebuilds its table. It would then treat our functions so, wherever they are called.
"""

import sys
from typing import Any

import torch

from ..activate import after_import
from ..support import give_up

_removed: list[tuple[dict[str, Any], str, Any]] = []
_wanted = False


def suspend_rules() -> None:
    global _wanted
    _wanted = True
    after_import("torch._dynamo", _remove)


def _remove() -> None:
    if not _wanted:
        return
    try:
        rules = sys.modules["torch._dynamo.trace_rules"]
        for table in rules.torch_name_rule_map:
            _removed.extend(
                (table, name, table.pop(name)) for name in list(table) if name.startswith("torch.cuda.nvtx.")
            )
        rules.get_torch_obj_rule_map.cache_clear()
        torch.compiler.reset()  # frames that Dynamo gave up on would stay eager
    except Exception as error:
        give_up("patch_nvtx", error)


def restore_rules() -> None:
    global _wanted
    _wanted = False
    while _removed:
        table, name, rule = _removed.pop()
        table[name] = rule
        sys.modules["torch._dynamo.trace_rules"].get_torch_obj_rule_map.cache_clear()
