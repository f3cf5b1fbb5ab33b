"""Emit NVTX events through torch, or through NVIDIA's ``nvtx`` package."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from ..diagnostics import warn_once
from ..labels import Label

# NVTX never frees a domain or a category name.
MAX_DOMAINS_AND_CATEGORIES = 1024
# An `nvtx` package too old for `get_domain` never frees a message either.
MAX_OLD_PACKAGE_NAMES = 16384
OVERFLOW_NAME = "(too many names)"


class Events(NamedTuple):
    """The NVTX calls of one label, with their arguments already bound."""

    push: Callable[[], object]
    pop: Callable[[], object]
    start: Callable[[], object]
    end: Callable[[Any], object]
    mark: Callable[[], object]


def _nothing(handle: object = None) -> None:
    pass


SILENT = Events(_nothing, _nothing, _nothing, _nothing, _nothing)

_torch_nvtx: Any = torch.cuda.nvtx
_TORCH = Events(*(getattr(_torch_nvtx, name) for name in ("range_push", "range_pop", "range_start", "range_end", "mark")))
_groups: set[tuple[object, ...]] = set()
_old_package_labels: set[Label] = set()


def torch_has_nvtx() -> bool:
    return bool(torch.version.cuda or torch.version.hip)


@functools.cache
def nvtx_package() -> Any:
    try:
        import nvtx

        nvtx.annotate  # noqa: B018  (a folder named nvtx imports too)
    except Exception:
        return None
    return nvtx


def warn_if_silent() -> None:
    if not torch_has_nvtx() and nvtx_package() is None:
        warn_once(
            "no sink",
            "ranges are on, but this torch has no NVTX and the nvtx package is missing, so nothing is "
            "emitted; install it with `pip install nvtx`",
        )


def events_for(label: Label) -> Events:
    styled = any(field is not None for field in label[1:])
    if (styled or not torch_has_nvtx()) and nvtx_package() is not None:
        label = _within_limits(label)
        # A colour that needs matplotlib, or an odd payload, must not cost the range itself.
        for attempt in (label, label._replace(color=None), Label(label.name, domain=label.domain)):
            try:
                return _package_events(nvtx_package(), attempt)
            except Exception as error:
                warn_once("style", f"the nvtx package rejected part of the range {label.name!r}: {error}")
    return _torch_events(label.shown_name) if torch_has_nvtx() else SILENT


def _torch_events(name: str) -> Events:
    bind = functools.partial
    return Events(bind(_TORCH.push, name), _TORCH.pop, bind(_TORCH.start, name), _TORCH.end, bind(_TORCH.mark, name))


def _within_limits(label: Label) -> Label:
    if label.domain is not None or type(label.category) is str:
        group = (label.domain, label.category if type(label.category) is str else None)
        if group not in _groups and len(_groups) >= MAX_DOMAINS_AND_CATEGORIES:
            return label._replace(domain=None, category=None)
        _groups.add(group)
    return label


def _package_events(nvtx: Any, label: Label) -> Events:
    if not hasattr(nvtx, "get_domain"):
        return _old_package_events(nvtx, label)
    domain = nvtx.get_domain(label.domain)
    if not nvtx.enabled() or not hasattr(domain, "handle"):  # no profiler is attached
        return SILENT
    attributes = domain.get_event_attributes(None, label.color, label.category, label.payload)
    register = domain.get_registered_string
    # The package remembers every message for ever; its undecorated method does not.
    uncached = getattr(register, "__wrapped__", None)
    attributes.message = uncached(domain, label.shown_name) if uncached else register(label.shown_name)
    bind = functools.partial
    return Events(
        bind(domain.push_range, attributes),
        domain.pop_range,
        bind(domain.start_range, attributes),
        domain.end_range,
        bind(domain.mark, attributes),
    )


def _old_package_events(nvtx: Any, label: Label) -> Events:
    label = label._replace(payload=None)
    if label not in _old_package_labels and len(_old_package_labels) >= MAX_OLD_PACKAGE_NAMES:
        label = Label(OVERFLOW_NAME)
    _old_package_labels.add(label)
    arguments = (label.shown_name, label.color, label.domain, label.category)
    nvtx.annotate(*arguments)  # rejects a bad colour now rather than in the model
    bind = functools.partial
    return Events(
        bind(nvtx.push_range, *arguments),
        bind(nvtx.pop_range, label.domain),
        bind(nvtx.start_range, *arguments),
        nvtx.end_range,
        bind(nvtx.mark, *arguments),
    )
