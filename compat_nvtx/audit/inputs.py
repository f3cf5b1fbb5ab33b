"""Normalize the forms in which users may pass a model and its arguments."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from ..util.errors import InputError

Model = Callable[..., Any]
Inputs = tuple[tuple[Any, ...], dict[str, Any]]


def as_inputs(args: Any, kwargs: Any) -> Inputs:
    """Validate ``args`` and ``kwargs``, and return them as a tuple and a dict."""
    if not isinstance(kwargs, Mapping | None):
        raise InputError(f"kwargs must be a dict, not {type(kwargs).__name__}")
    if not isinstance(args, tuple | list | torch.Tensor):
        raise InputError(f"args must be a tuple of arguments, not {type(args).__name__}")
    return (args,) if isinstance(args, torch.Tensor) else tuple(args), dict(kwargs or {})


def further_inputs(item: Any) -> Inputs:
    """Normalize an item of ``more_inputs``: a tuple of arguments, an ``(args, kwargs)`` pair or a dict."""
    if isinstance(item, Mapping):
        return as_inputs((), item)
    is_pair = isinstance(item, tuple | list) and len(item) == 2
    if is_pair and isinstance(item[0], tuple | list) and isinstance(item[1], Mapping):
        return as_inputs(*item)
    return as_inputs(item, None)


class _FunctionModule(torch.nn.Module):
    def __init__(self, function: Model) -> None:
        super().__init__()
        self.function = function

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


def as_module(model: Model) -> torch.nn.Module:
    """Wrap a plain callable in a module, since ``torch.export`` accepts only modules."""
    return model if isinstance(model, torch.nn.Module) else _FunctionModule(model)
