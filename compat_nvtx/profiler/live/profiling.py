"""Implement ``timing.profile``, which profiles a model in one call."""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from ...internals.modules import class_name, unwrapped
from ...labels import make_label
from ...listeners.open_ranges.calls import outside_of_all
from ...listeners.open_ranges.registry import registry
from ...ranges.choice import IMPLEMENTATION
from ...settings import SWITCH
from ...util.files import FilePath, write_atomically
from ..record import storing
from ..record.rows import Record, Row
from ..report import page, text
from ..report.document import Document, Notes, Options
from ..report.overview import overview, title_of
from . import timer
from .session import Session, sessions
from .snapshot import whole_record

_WARM_UP, _FEWEST_CALLS, _MOST_CALLS, _SECONDS = 2, 5, 50, 2
_ONLY_MODULES = (
    f"Only modules have rows. For your own ranges too, set {SWITCH}=1 before compat_nvtx is imported."
)
_have_ranges_been_on = IMPLEMENTATION == "live"


class Profile:
    """This is the result of ``profile``. It prints as a table, and a notebook displays it as an HTML page."""

    def __init__(self, record: Record) -> None:
        self._record = record

    @property
    def rows(self) -> list[Row]:
        """Return the rows, with parents before children. ``pandas.DataFrame`` accepts them directly."""
        return list(self._record.rows)

    def save(self, path: FilePath) -> Path:
        """Write the profile to a file, and return its path.

        Args:
            path: The output file. Its suffix selects the format: ``.html``, ``.csv``, or ``.json``, which the
                ``report`` and ``compare`` commands read.
        """
        suffix = Path(path).suffix.lower()
        if suffix == ".html":
            write_atomically(path, self._page())
        elif suffix == ".json":
            storing.save_json(path, self._record)
        elif suffix == ".csv":
            storing.save_csv(path, self._record)
        else:
            raise ValueError(f"the file's name must end in .html, .json or .csv, unlike {str(path)!r}")
        return Path(path)

    def _page(self) -> str:
        return page.render(self._document(Options(has_details=True)))

    def _document(self, options: Options) -> Document:
        section = overview(self._record, options)
        if IMPLEMENTATION != "live":
            section = dataclasses.replace(section, blocks=[*section.blocks, Notes([_ONLY_MODULES])])
        return Document([section], title_of(self._record))

    def __repr__(self) -> str:
        return text.render(self._document(Options()))

    def _repr_html_(self) -> str:
        return page.in_a_notebook(self._document(Options(has_details=True)), repr(self))


def profile(
    model: Callable[..., Any],
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    calls: int | None = None,
    peaks: Mapping[str, float] | None = None,
) -> Profile:
    """Annotate the modules that ``model(*args, **kwargs)`` calls, time them, and measure their costs.

    The model is called twice to warm up, ``calls`` times for timing, and once for costs. Ranges need not be
    on. Earlier totals and annotations are left unchanged.

    Args:
        model: A module or any other callable.
        args: The positional arguments, as a tuple or list, or a single tensor.
        kwargs: The keyword arguments.
        calls: The number of timed calls. By default, as many as fit in two seconds, from 5 to 50.
        peaks: The hardware's peak rates, as for ``costs``.

    >>> import torch
    >>> from compat_nvtx import timing
    >>> report = timing.profile(torch.nn.Linear(4, 2), torch.ones(1, 4), calls=5)
    >>> [(row.path, row.flops) for row in report.rows]
    [(('Linear',), 16)]
    """
    from .costs.block import Block

    if not callable(model):
        raise TypeError(f"profile needs a module or a function, not {type(model).__name__}")
    if not isinstance(args, tuple | list | torch.Tensor):
        raise TypeError(
            f"args must be a tuple of arguments, not {type(args).__name__}; keywords go in kwargs"
        )
    if calls is not None and (type(calls) is not int or calls < 1):
        raise ValueError(f"calls must be None or a whole number from 1, not {calls!r}")
    measuring = Block(peaks or {})
    arguments = (args,) if isinstance(args, torch.Tensor) else args
    with _session_of_its_own() as session, _with_module_ranges(model) as around:

        def step() -> None:
            with around():
                model(*arguments, **kwargs or {})
            session.end_step()

        for _ in range(_WARM_UP):
            step()
        session.reset()
        deadline = time.monotonic() + _SECONDS
        for done in range(calls or _MOST_CALLS):
            if calls is None and done >= _FEWEST_CALLS and time.monotonic() > deadline:
                break
            step()
        with measuring:
            step()
    # The costs are those of a whole step. So sizes that vary only within each step make no sample of them.
    steps = session.clock.steps_so_far(is_open_step_whole=False).logged
    if len({frozenset(part.inputs.items()) for each in steps for part in each.parts.values()}) == 1:
        session.shapes.forget_variation()
    return Profile(whole_record(session))


@contextlib.contextmanager
def _session_of_its_own() -> Iterator[Session]:
    if sessions.current.costs is not None:
        sessions.current.costs.finish_measuring()
    timer.install()
    with contextlib.ExitStack() as undo, outside_of_all():
        undo.callback(registry.expect_timing, IMPLEMENTATION == "live")
        registry.expect_timing(True)
        session = Session(is_on=True)
        undo.callback(sessions.begin(session))
        yield session


@contextlib.contextmanager
def _with_module_ranges(model: Any) -> Iterator[Callable[[], contextlib.AbstractContextManager[None]]]:
    """Annotate modules, and yield a context factory that adds a range unless the model has its own."""
    from ...compiler import activate
    from ...compiler.plan.module_ranges import emitter_of
    from ...listeners.everyone import add_listeners
    from .auto.every_model import annotate_every_model
    from .auto.watchers import telling_calls_apart
    from .auto.wrapping import in_range

    global _have_ranges_been_on
    add_listeners()
    activate.activate()
    is_a_module = isinstance(model, torch.nn.Module)
    if not (is_a_module and _have_ranges_been_on):  # a function does not tell which modules it calls
        activate.forget_code_without_ranges(were_on=_have_ranges_been_on)
    _have_ranges_been_on = True
    name = class_name(unwrapped(model)) if is_a_module else str(getattr(model, "__name__", "<lambda>"))

    label = make_label(name.replace("<lambda>", "call"), (), {})
    in_a_range = functools.partial(contextlib.contextmanager(in_range), label)
    with contextlib.ExitStack() as undo:
        annotate_every_model(undo=undo)
        undo.enter_context(telling_calls_apart())
        if isinstance(owner := getattr(model, "__self__", None), torch.nn.Module):
            emitter_of(unwrapped(owner))  # so that a method's modules are named by their paths
        yield contextlib.nullcontext if is_a_module and emitter_of(unwrapped(model)) else in_a_range
