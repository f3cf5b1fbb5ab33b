"""``annotate_modules``: a range for each submodule, with no edit to the model."""

import fnmatch
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

import torch

from ..diagnostics import warn_once
from ..labels import make_label
from . import IMPLEMENTATION
from .handle import Handle

Selector: TypeAlias = str | type | Iterable[str | type] | Callable[[str, torch.nn.Module], bool]

# Each module's ranges, oldest first. The oldest is shown, so annotating twice doubles nothing.
_claims: dict[int, list[tuple[object, object]]] = {}


def annotate_modules(
    model: torch.nn.Module,
    depth: int | None = None,
    *,
    include: Selector | None = None,
    exclude: Selector | None = None,
) -> Handle:
    """Give each submodule a range named by its path, such as ``transformer.h.3.attn``.

    ``depth`` limits the number of parts in a path. ``include`` and ``exclude`` each take a glob for
    the path, a module type, a list of those, or a function of the path and the module.
    While ranges are off, this checks its arguments and does nothing else.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"annotate_modules needs a torch.nn.Module, not {type(model).__name__}")
    if depth is not None and (type(depth) is not int or depth < 0):
        raise ValueError(f"depth must be None or a whole number from 0, not {depth!r}")
    included, excluded = (
        _matcher("include", include, default=True),
        _matcher("exclude", exclude, default=False),
    )
    releases = []
    if IMPLEMENTATION == "live":
        from .live import range_for_label

        chosen = [
            (path, each)
            for path, each in _submodules(model, depth)
            if included(path, each) and not excluded(path, each)
        ]
        for path, module in chosen:
            releases.append(claim(module, range_for_label(make_label(path, (), {}))))
    return Handle(*releases)


def annotate_every_model() -> None:
    """From now on, a module that is called without a range is taken for a model, and named by its class."""
    from ..internals import module_calls as modules
    from .live import range_for_label

    def adopt(model: torch.nn.Module) -> None:
        if not isinstance(model, torch.fx.GraphModule) and not type(model).__module__.startswith("torch._"):
            claim(model, range_for_label(make_label(type(model).__name__, (), {})))
            annotate_modules(model)

    modules.intercept_calls()
    modules.on_unannotated_call = adopt


def _submodules(model: torch.nn.Module, depth: int | None) -> Iterator[tuple[str, torch.nn.Module]]:
    """A module that is shared goes by its first path. ``torch.compile``'s wrappers are not part of a path."""
    from ..internals.module_calls import is_compile_wrapper, without_compile_wrappers

    for path, module in model.named_modules():
        parts = without_compile_wrappers(path)
        if parts and not is_compile_wrapper(module) and (depth is None or len(parts) <= depth):
            yield ".".join(parts), module


def _matcher(name: str, selector: Selector | None, default: bool) -> Callable[[str, torch.nn.Module], bool]:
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


def claim(module: torch.nn.Module, opened: object) -> Callable[[], object]:
    """Put ``opened`` around the calls of ``module`` until it dies, or the result is called."""
    from ..internals import module_calls as modules

    identity, kind, entry = id(module), type(module), (object(), opened)
    try:
        modules.intercept_calls()
        modules.forget_bare_compilations(kind)
    except Exception as error:
        warn_once(
            "modules", f"module ranges may be missing; torch's internals are not as expected ({error!r})"
        )

    def release() -> None:
        modules.annotated_types[kind] -= 1
        if not modules.annotated_types[kind]:
            del modules.annotated_types[kind]
        _claims[identity].remove(entry)
        if _claims[identity]:
            modules.ranges_by_id[identity] = _claims[identity][0][1]
        else:
            del _claims[identity], modules.ranges_by_id[identity]

    _claims.setdefault(identity, []).append(entry)
    modules.ranges_by_id.setdefault(identity, opened)
    modules.annotated_types[kind] += 1
    finalizer = weakref.finalize(module, release)
    finalizer.atexit = False
    return finalizer
