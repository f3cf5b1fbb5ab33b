"""Treat every unannotated module that is called as a model, for ``--modules``, ``--auto`` and ``profile``."""

from collections.abc import Callable
from contextlib import ExitStack

import torch

from ....compiler.activate import annotate_module, intercept_modules
from ....compiler.plan.module_ranges import adopt_with
from ....internals.modules import class_name, is_torchs_private, unwrapped
from ....listeners.nvtx.emitters import emitter_for_name
from .model_names import callers_name, give_name, submodules


def annotate_every_model(*, by_owner: bool = False, undo: ExitStack | None = None) -> None:
    """Give each model and its submodules a range when it is first called.

    A model is named after its class or, with ``by_owner``, after the caller's variable. Closing ``undo``
    removes the annotations.
    """

    def note(undone_by: Callable[[], object]) -> None:
        if undo is not None:
            undo.callback(undone_by)

    def adopt(model: torch.nn.Module) -> None:
        is_compilers = issubclass(type(model), torch.fx.GraphModule) or is_torchs_private(
            type(model).__module__
        )
        if is_compilers or unwrapped(model) is not model:
            return
        name, free_name = give_name(model, (by_owner and callers_name(model)) or class_name(model))
        note(free_name)
        for path, module in [(name, model), *submodules(model, "", {id(model)})]:
            note(annotate_module(module, emitter_for_name(path)))

    intercept_modules()
    note(adopt_with(adopt))
