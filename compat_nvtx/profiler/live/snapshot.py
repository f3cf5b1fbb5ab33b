"""From a session to a record."""

import dataclasses
from collections.abc import Sequence

from ...compiler.backends.packages import has_loaded_a_package
from ...internals.fallbacks import warning_on_failure
from ...internals.places import short_file
from ...settings import Steps
from ..launcher.cpu_peaks import with_cpu_peaks
from ..record.incidents import Ending
from ..record.rows import Record, Row, top_rows
from ..record.sources import with_sources
from ..record.steps import with_step_work
from . import process
from .auto.outside import steady_ms_of, with_outside
from .endings import with_shown_paths
from .session import Session
from .totals.as_rows import as_rows
from .totals.sums import Summary


def snapshot(
    session: Session, *, clear: bool = False, waits: bool = True, ending: Ending | None = None
) -> Record:
    if session.costs is not None:
        session.costs.finish_measuring()
    step_count = session.clock.steps_timed if session.loop is None else session.clock.steps_with_work
    compilations = session.compilations()
    functions_outside = () if session.loop is None else session.loop.gaps.sampler.largest()
    summaries = session.summarise(clear=clear, waits=waits)
    whole_step = _row_of(summaries.steps.whole)
    usual_step_ms = None
    rows: Sequence[Row]
    if session.loop is None or whole_step is None:
        rows = as_rows(summaries.paths)
    else:
        rows = as_rows(summaries.paths, around_all=summaries.steps.whole)
        patterns = session.shapes.between_steps()
        evaluations = [row for row in rows if row.path[-1] in patterns]
        rows = with_outside(rows, whole_step, evaluations)
        if session.shapes.of_evaluations() and (finished := session.loop.finished_steps):
            if evaluations:
                usual_step_ms = _usual_step_ms(_row_of(summaries.steps.usual), rows, evaluations, finished)
            if ending is None:  # an evaluation after the last step is no further one
                step_count = finished
    shown_paths = session.shapes.shown_paths(summaries.paths)
    costs = None
    if session.costs is not None:
        with warning_on_failure("costs", "the report will have only times"):
            rows, costs = session.costs.added_to(rows, session.shapes, shown_paths)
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
        pace=_row_of(summaries.steps.pace),
        compilations=compilations,
        outside=functions_outside,
        costs=costs,
        usual_step_ms=usual_step_ms,
        ending=ending and dataclasses.replace(ending, open=with_shown_paths(ending, shown_paths)),
        compiler_events=tuple(session.compiler_events.copy().values()),
        world_size=process.world_size(),
    )
    if session.costs is None:
        return record
    texts = session.costs.texts_of_lines()
    return with_step_work(with_sources(record, short_file, lambda line: texts.get(line, "")))


def _usual_step_ms(usual: Row | None, rows: Sequence[Row], evaluations: Sequence[Row], steps: int) -> float:
    """If each steady step has an evaluation, the rows must tell."""
    if usual is not None and usual.mean_ms is not None:
        return usual.mean_ms
    return max(steady_ms_of(top_rows(rows)) - steady_ms_of(evaluations), 0.0) / steps


def whole_record(session: Session, *, clear: bool = False) -> Record:
    """With its origin and its peaks, to show or to save."""
    record = dataclasses.replace(snapshot(session, clear=clear), origin=process.origin())
    return with_cpu_peaks(record, process.interpreter())


def _row_of(summary: Summary | None) -> Row | None:
    return None if summary is None else as_rows([summary])[0]
