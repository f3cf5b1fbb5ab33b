"""Avoid a crash of torch 2.4 to 2.8 on Python 3.11 and up, without patching.

After a graph break, Dynamo maps each ``with`` of the resumed function back to the original. It
finds only one, so a second break inside two nested ``with`` blocks ends in a ``KeyError``. It skips
that search when the map is already there, so the whole map is filled in here.
"""

import sys
from typing import Any

from ...environment import TORCH
from ...internals.fallbacks import warn_of_lost_feature


def complete_block_map(tx: Any) -> None:
    """Fill in Dynamo's map from the ``with`` blocks of a resume function to the original ones."""
    if sys.version_info < (3, 11) or TORCH >= (2, 9):
        return
    try:
        from torch._dynamo.bytecode_transformation import cleaned_instructions
        from torch._dynamo.resume_execution import ContinueExecutionCache

        resumed = ContinueExecutionCache.generated_code_metadata.get(tx.f_code)
        if resumed is None or resumed.block_target_offset_remap is not None:
            return
        instructions = cleaned_instructions(tx.f_code)
        # The function ends as the original does, and starts by entering the blocks that were open.
        aligned = zip(reversed(instructions), reversed(resumed.instructions), strict=False)
        blocks = {
            new.offset: old.offset for new, old in aligned if new.opname == old.opname == "PUSH_EXC_INFO"
        }
        handlers = (each.offset for each in instructions if each.opname == "PUSH_EXC_INFO")
        blocks.update(zip(handlers, resumed.prefix_block_target_offset_remap, strict=False))
        resumed.block_target_offset_remap = blocks
    except Exception as error:
        warn_of_lost_feature(
            "graph breaks", error, "a second graph break inside two nested ranges may crash Dynamo"
        )
