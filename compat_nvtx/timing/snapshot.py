"""From a session to a record."""

import dataclasses

from ..compiler.backends.packages import has_loaded_a_package
from ..job.cpu_peaks import with_cpu_peaks
from ..places import short_file
from ..record.rows import Record, Row
from ..record.sources import with_sources
from ..settings import Steps
from . import process
from .auto.outside import with_outside
from .session import Session
from .totals.as_rows import as_rows
from .totals.sums import Summary


def snapshot(session: Session, *, clear: bool = False) -> Record:
    if session.costs is not None:
        session.costs.finish_measuring()
    step_count, compilations = session.clock.steps_timed, session.compilations()
    functions_outside = () if session.loop is None else session.loop.gaps.sampler.largest()
    summaries = session.summarise(clear=clear)
    whole_step = _row_of(summaries.whole_step)
    if session.loop is None or whole_step is None:
        rows = as_rows(summaries.paths)
    else:
        rows = with_outside(as_rows(summaries.paths, around_all=summaries.whole_step), whole_step)
        step_count = whole_step.count
    shown_paths = session.shapes.shown_paths(summaries.paths)
    costs = None
    if session.costs is not None:
        rows, costs = session.costs.added_to(rows, shown_paths)
    record = Record(
        rows=session.shapes.with_whole_models(rows, shown_paths),
        overflow=summaries.overflow,
        skipped=summaries.skipped,
        steps=None if session.clock.chosen == Steps() else str(session.clock.chosen),
        rank=process.rank(),
        unfinished=session.device.unfinished,
        has_package=has_loaded_a_package(),
        step_count=step_count,
        untimed_device=session.device.untimed_device(),
        whole_step=whole_step,
        pace=_row_of(summaries.pace),
        compilations=compilations,
        outside=functions_outside,
        costs=costs,
    )
    return record if session.costs is None else with_sources(record, short_file, session.costs.text_at)


def whole_record(session: Session, *, clear: bool = False) -> Record:
    """With its origin and its peaks, to show or to save."""
    record = dataclasses.replace(snapshot(session, clear=clear), origin=process.origin())
    return with_cpu_peaks(record, process.interpreter())


def _row_of(summary: Summary | None) -> Row | None:
    return None if summary is None else as_rows([summary])[0]
