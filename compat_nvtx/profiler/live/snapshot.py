"""Turn a session into a record."""

import dataclasses
from collections.abc import Sequence

from ...compiler.backends.packages import has_loaded_a_package
from ...internals.fallbacks import warning_on_failure
from ...internals.places import short_file
from ...settings import Steps
from ..launcher.cpu_peaks import with_cpu_peaks
from ..record.incidents import Ending
from ..record.rows import Record, Row
from ..record.sources import with_sources
from ..record.steps import with_step_work
from . import process
from .accounting import Accounts, generation
from .auto.outside import with_outside
from .endings import with_shown_paths
from .session import Session
from .totals.as_rows import as_rows


def snapshot(
    session: Session, *, clear: bool = False, waits: bool = True, ending: Ending | None = None
) -> Record:
    """Return a record of what the session has measured so far. Without ``waits``, make no device call."""
    if session.costs is not None:
        session.costs.finish_measuring()
    clock, loop, shapes, compilations = session.clock, session.loop, session.shapes, session.compilations()
    step_count = clock.steps_timed if loop is None else clock.steps_with_work
    finished_steps = 0 if loop is None else loop.finished_steps
    summaries = session.summarise(clear=clear, waits=waits)
    shown, accounts = shapes.shown_paths(summaries.paths), Accounts(session, summaries.steps)
    step_log = accounts.step_log(shown)
    whole_step = accounts.whole_step(step_log)
    if accounts.apart and ending is None:
        step_count = finished_steps or step_count  # an evaluation after the last step is no further one
    rows: Sequence[Row] = as_rows(summaries.paths, summaries.steps.streams)
    record = Record(
        rows=(),
        overflow=summaries.overflow,
        skipped=summaries.skipped,
        steps=None if clock.chosen == Steps() else str(clock.chosen),
        rank=process.rank(),
        unfinished=session.device.unfinished,
        has_package=has_loaded_a_package(),
        step_count=step_count,
        untimed_device=session.device.untimed_device(),
        whole_step=whole_step,
        step_log=step_log,
        compilations=compilations,
        ending=ending and dataclasses.replace(ending, open=with_shown_paths(ending, shown)),
        compiler_events=tuple(session.compiler_events.copy().values()),
        world_size=process.world_size(),
    )
    if loop is not None and whole_step is not None:
        eager_calls = sum(summary.eager_calls for summary in summaries.paths)
        prefills, decodes = (
            {shown[row.path] for row in rows if row.path[-1] in patterns}
            for patterns in shapes.of_generation()
        )
        record = dataclasses.replace(
            record,
            wall_time=None if clear else accounts.wall_time(eager_calls, compilations.total_ms),
            overhead=accounts.overhead(summaries.paths),
            hot_lines=loop.sampler.hot_lines(shown),
            generation=None if loop.has_trained else generation(step_log, prefills, decodes),
        )
        rows = with_outside(rows, whole_step, accounts.outside_in_the_warm_up())
    costs, texts = None, dict[str, str]()
    if session.costs is not None:
        with warning_on_failure("costs", "the report will have only times"):
            rows, costs = session.costs.added_to(rows, shapes, shown, accounts.apart, summaries.steps.logged)
            texts = session.costs.texts_of_lines()
    record = dataclasses.replace(record, rows=shapes.with_whole_models(rows, shown), costs=costs)
    return with_step_work(with_sources(record, short_file, lambda line: texts.get(line, "")))


def whole_record(session: Session, *, clear: bool = False) -> Record:
    """Return a snapshot to show or save, with the process's description and the CPU's peak rates added."""
    record = dataclasses.replace(snapshot(session, clear=clear), origin=process.origin())
    return with_cpu_peaks(record, process.interpreter())
