"""Detect models that the user has already compiled, and run them without the compiler."""

import contextlib
import inspect
from typing import Any

import torch
from torch._dynamo import config, eval_frame


def is_compiled(value: Any) -> bool:
    """Return whether this is a compiled function, or a module whose call or ``forward`` is compiled."""
    if isinstance(value, eval_frame.OptimizedModule):
        return True
    if isinstance(value, torch.nn.Module):
        forward = inspect.getattr_static(value, "forward", None)
        return vars(value).get("_compiled_call_impl") is not None or is_compiled(forward)
    # Decorators copy these attributes, and ``torch.compiler.disable`` sets both.
    attributes = getattr(getattr(value, "__func__", value), "__dict__", {})
    return "_torchdynamo_orig_callable" in attributes and not attributes.get("_torchdynamo_disable")


def running_eagerly() -> contextlib.AbstractContextManager[object]:
    """Return a context manager in which compiled functions run eagerly."""
    set_stance = getattr(torch.compiler, "set_stance", None)  # from torch 2.6
    manager: contextlib.AbstractContextManager[object] = (
        config.patch(disable=True) if set_stance is None else set_stance("force_eager")
    )
    return manager
