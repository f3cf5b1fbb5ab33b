"""Implement ``annotate_modules``, which gives each submodule a range without editing the model."""

import fnmatch
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

import torch

from ..labels import make_label
from ..selection import warn_if_switched_late
from .choice import IMPLEMENTATION
from .handle import Handle

if IMPLEMENTATION == "live":
    from ..compiler.activate import annotate_module
    from ..compiler.backends.eager_modules import is_compile_wrapper, without_compile_wrappers
    from ..listeners.nvtx.emitters import emitter_for_label

Selector: TypeAlias = str | type | Iterable[str | type] | Callable[[str, torch.nn.Module], bool]


def annotate_modules(
    model: torch.nn.Module,
    depth: int | None = None,
    *,
    include: Selector | None = None,
    exclude: Selector | None = None,
) -> Handle:
    """Give each submodule a range named by its path, such as ``transformer.h.3.attn``.

    While ranges are off, this only validates its arguments.

    Args:
        model: The module whose submodules are annotated. It gets no range itself.
        depth: The maximum number of dot-separated parts in a path, or None for no limit.
        include: The submodules to annotate; all by default. Pass a glob for the path, a module type, a list
            of those, or a function that takes the path and the module and returns a bool.
        exclude: The submodules to skip, in the same forms as ``include``. It takes precedence.

    Returns:
        A handle that removes the ranges on ``remove()`` or at the end of a ``with`` block.

    >>> import torch
    >>> from compat_nvtx import annotate_modules
    >>> model = torch.nn.Sequential(torch.nn.Linear(4, 2), torch.nn.ReLU())
    >>> with annotate_modules(model, include=torch.nn.Linear):
    ...     model(torch.ones(4)).shape
    torch.Size([2])
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"annotate_modules needs a torch.nn.Module, not {type(model).__name__}")
    if depth is not None and (type(depth) is not int or depth < 0):
        raise ValueError(f"depth must be None or a whole number from 0, not {depth!r}")
    included, excluded = (
        _matcher("include", include, default=True),
        _matcher("exclude", exclude, default=False),
    )
    if IMPLEMENTATION != "live":
        warn_if_switched_late()
        return Handle()
    chosen = [
        (path, each)
        for path, each in _submodules(model, depth)
        if included(path, each) and not excluded(path, each)
    ]
    return Handle(*[_annotate(module, path) for path, module in chosen])


def _annotate(module: torch.nn.Module, name: str) -> Callable[[], None]:
    return annotate_module(module, emitter_for_label(make_label(name, (), {})))


def _submodules(model: torch.nn.Module, depth: int | None) -> Iterator[tuple[str, torch.nn.Module]]:
    """Yield each submodule with its path, leaving out the wrappers of ``torch.compile``.

    A shared module is yielded once, under its first path.
    """
    for path, module in model.named_modules():
        parts = without_compile_wrappers(path)
        if parts and not is_compile_wrapper(module) and (depth is None or len(parts) <= depth):
            yield ".".join(parts), module


def _matcher(name: str, selector: Selector | None, default: bool) -> Callable[[str, torch.nn.Module], bool]:
    """Validate ``selector`` and convert it to a predicate on a path and a module."""
    if selector is None:
        return lambda path, module: default
    if callable(selector) and not isinstance(selector, type):
        return selector
    items = list(selector) if isinstance(selector, Iterable) and not isinstance(selector, str) else [selector]
    if not all(isinstance(item, str | type) for item in items):
        raise TypeError(f"{name} takes globs, module types or a function, not {selector!r}")
    return lambda path, module: any(
        fnmatch.fnmatchcase(path, item) if isinstance(item, str) else isinstance(module, item)
        for item in items
    )
