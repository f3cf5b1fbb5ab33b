"""Build one report, and the requested files, from the results that the job's processes submitted."""

import dataclasses
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from ...util.errors import InputError
from ...util.files import is_a_stream
from ...util.signals import ignoring, reraise_from_handler
from ...util.tables import printable, show
from ..record import storing
from ..record.merging import merge_records
from ..record.rows import Origin, Record, top_rows
from ..report import page, text
from ..report.document import Document, Options, Section, Statement
from ..report.overview import overview, title_of
from ..report.ranks import RankReport, of_missing_ranks
from . import outputs
from .cpu_peaks import with_cpu_peaks
from .process_results import FailedChild, ProcessResult
from .processes import is_a_daemon, name_of_process, rank_from_launcher, with_tag
from .writing import Writer

_NOT_JOINED = (
    "No process of the job was seen to import torch. A script that sets PYTHONPATH must keep its old"
    " value in it, and Python must run without -I, -E and -S."
)


def with_peaks(result: ProcessResult) -> ProcessResult:
    if result.interpreter is None:
        return result
    return dataclasses.replace(result, record=with_cpu_peaks(result.record, result.interpreter))


def report_alone(result: ProcessResult, wanted: Mapping[str, str]) -> None:
    """Print and save a result that cannot be submitted, without overwriting other processes' files."""
    result = with_peaks(result)
    lines = []
    if result.record.has_something():
        owner = name_of_process(result.record.rank, result.pid if result.is_worker else None)
        lines.append(text.render(Document([overview(result.record, Options(), owner)])))
    if result.is_worker and is_a_daemon():
        result = dataclasses.replace(result, record=dataclasses.replace(result.record, rank=None))
    writer = Writer(is_taken=outputs.is_of_this_job, is_alone=True)
    for kind, path in wanted.items():
        with outputs.locked(Path(path).parent):
            writer.write_each(kind, path, [result])
    _show_last([*lines, *result.notes, *writer.lines])


def _show_last(lines: Sequence[str]) -> None:
    """Print the final lines to stderr, tolerating a closed or missing stream."""
    with ignoring(OSError, ValueError, AttributeError):
        try:
            show("\n".join(lines), sys.stderr)
        except RuntimeError as error:  # a signal has interrupted a write to it
            reraise_from_handler(error)
            os.write(2, "\n".join([*lines, ""]).encode(errors="backslashreplace"))


def report(
    results: Sequence[ProcessResult],
    lost: int,
    status: int,
    wanted: Mapping[str, str],
    before: outputs.Outputs,
) -> bool:
    """Print the job's report, write the requested files, and return whether all of them were written.

    ``lost`` is the number of processes that timed something but submitted no record.
    """
    failed = next((each.failed_child for each in results if each.failed_child), None)
    shown = [_with_status(result, status, failed) for result in _main_first(results)]
    theirs = [file for path in wanted.values() for file in before.written_by_the_job(path)]
    has_times = any(result.record.has_something() for result in shown)
    document = _document(shown, Options(has_details="html" in wanted))
    if failed is not None:
        document = _with_first_line(document, _of_failed_child(failed, results))
    lines = []
    if has_times or not theirs:
        lines += [text.render(document), *shown[0].notes]
    if not (results or lost or theirs):
        lines.append(_NOT_JOINED)
    if lost:
        lines.append(
            f"Processes that are left out, as they were killed, called os._exit or still run: {lost:,}"
        )
    if stopped := sum(each.is_worker and _is_interim(each) and not status for each in results):
        lines.append(f"Workers whose last seconds are missing, as a signal ended them: {stopped:,}")
    lines += [f"kept {printable(file)}, which the job has written itself" for file in theirs]
    writer = Writer(is_taken=theirs.__contains__)
    has_files = has_times or not (theirs or (lost and not results))
    for kind, path in wanted.items():
        if kind != "html" and has_files:
            writer.write_each(kind, path, shown)
    if path := wanted.get("html", ""):
        if has_files:
            own = with_tag(path, "pid", os.getpid()) if Path(path) in theirs else Path(path)
            writer.write_text(own, page.render(document))
        elif Path(path) not in theirs and (found := _records_in(theirs)):
            writer.write_text(
                Path(path), page.render(_document(_main_first(found), Options(has_details=True)))
            )
    _show_last([*lines, *writer.lines])
    is_all_there = has_files or bool(theirs) or not wanted
    return is_all_there and not writer.has_failed


def _of_failed_child(failed: FailedChild, results: Sequence[ProcessResult]) -> Statement:
    ranks = (each.record.rank for each in results if each.pid == failed.pid)
    rank = next((each for each in ranks if each is not None), failed.rank)
    how = f", by {failed.signal}" if failed.signal else ""
    return Statement(f"Rank {rank} failed first{how}. Its launcher then stopped any others.", is_bad=True)


def _with_first_line(document: Document, statement: Statement) -> Document:
    first, *others = document.sections
    first = dataclasses.replace(first, summary=[statement, *first.summary])
    return dataclasses.replace(document, sections=[first, *others])


class InterimFiles:
    """This keeps ``--json`` current during the job, because a scheduler's SIGKILL kills the launcher too."""

    def __init__(self, path: str | None, before: outputs.Outputs) -> None:
        self._before = before
        self._path = None if path is None or is_a_stream(path) else path
        self._written: dict[Path, int] = {}

    def update(self, results: Sequence[ProcessResult]) -> None:
        with ignoring(OSError, InputError):
            if self._path is None or self._before.written_by_the_job(self._path):
                return
            writer = Writer(is_taken=lambda _: False)
            shown = _main_first(results)
            writer.write_each("json", self._path, [each for each in shown if each.record.has_something()])
            self._before.note_as_ours(self._path, writer.written)
            self._written.update((file, file.stat().st_mtime_ns) for file in writer.written)

    def remove_outdated(self) -> None:
        """Delete the interim files that the final report replaced under other names."""
        with ignoring(OSError):
            outdated = [file for file, time in self._written.items() if file.stat().st_mtime_ns == time]
            if len(outdated) < len(self._written):
                for file in outdated:
                    file.unlink()


def _records_in(paths: Sequence[Path]) -> list[ProcessResult]:
    found = []
    for path in paths:
        with ignoring(InputError):  # not a timing record
            found.append(ProcessResult(storing.load(path), is_worker=".workers" in path.name))
    return found


def _main_first(results: Sequence[ProcessResult]) -> list[ProcessResult]:
    """Return the main process's result, followed by the other results that have data.

    The main process is the oldest that is not a worker or, of several that run in turn, the first with steps.
    """
    ordered = sorted(results, key=lambda result: (result.is_worker, result.began))
    shown = [result for result in ordered if result.record.has_something()]
    if shown and not shown[0].is_worker:
        oldest = shown[0]
        in_turn = [oldest, *(each for each in shown if each.began > oldest.ended and not each.is_worker)]
        main = next((each for each in in_turn if each.record.step_count > 1), oldest)
        return [main, *(each for each in shown if each is not main)]
    # If no main process timed anything, report the one that got furthest.
    launchers = [result for result in ordered if not result.is_worker]
    if not launchers:
        return [ProcessResult(Record((), rank=rank_from_launcher())), *shown]
    return [max(launchers, key=_how_far_it_got), *shown]


def _how_far_it_got(result: ProcessResult) -> tuple[bool, int]:
    return bool(result.notes), result.steps_ended


def _by_rank(shown: Sequence[ProcessResult]) -> dict[int, ProcessResult]:
    """Return the first result of each rank, or an empty dict if there are fewer than two ranks."""
    by_rank: dict[int, ProcessResult] = {}
    for result in shown:
        if result.record.rank is not None and result.record.has_something():
            by_rank.setdefault(result.record.rank, result)
    return by_rank if len(by_rank) > 1 else {}


def _document(shown: Sequence[ProcessResult], options: Options) -> Document:
    """Build the report: the main process, then the ranks side by side, then all other processes merged."""
    by_rank, sections = _by_rank(shown), list[Section]()
    main, *others = shown
    rest = [each for each in others if all(each is not rank for rank in by_rank.values())]
    if all(main is not rank for rank in by_rank.values()) and (main.record.has_something() or not others):
        section = overview(main.record, options, name_of_process(main.record.rank, None))
        if main.record.rank is not None and not by_rank and rank_from_launcher() is None:
            missing = of_missing_ranks({main.record.rank: main.record})
            section = dataclasses.replace(section, summary=[*missing, *section.summary])
        sections.append(section)
    if by_rank:
        sections += RankReport({rank: each.record for rank, each in by_rank.items()}).sections(options)
    if rest:
        owner = f"{len(rest):,} other processes together" if len(rest) > 1 else f"process {rest[0].pid}"
        sections.append(overview(merge_records([each.record for each in rest]), options, owner))
    with_news = [each for each in rest if each.record.has_costs() or _has_ended_badly(each)]
    if len(rest) > 1 and with_news:
        slowest = max(with_news, key=_urgency)
        title = f"process {slowest.pid}" + ("" if _has_ended_badly(slowest) else ", the slowest")
        sections.append(overview(slowest.record, options, title))
    return Document(sections, title_of(next((each for each in shown if each.record.rows), main).record))


def _has_ended_badly(result: ProcessResult) -> bool:
    """Return whether the process raised or stopped inside a range. Killing an idle pool worker is normal."""
    ending = result.record.ending
    return ending is not None and (ending.cause == "exception" or bool(ending.open))


def _urgency(result: ProcessResult) -> tuple[bool, float]:
    return _has_ended_badly(result), sum(row.steady_ms for row in top_rows(result.record.rows))


def _is_interim(result: ProcessResult) -> bool:
    return result.record.ending is not None and result.record.ending.cause == "running"


def _with_status(result: ProcessResult, status: int, failed: FailedChild | None) -> ProcessResult:
    """Add the job's exit status to a result, and mark the process as killed if its last record is interim."""
    exit_status = status if status >= 0 else 128 - status
    origin = dataclasses.replace(result.record.origin or Origin(), exit_status=exit_status)
    ending = result.record.ending
    if ending is not None and _is_interim(result):
        name = failed.signal if failed is not None and failed.pid == result.pid else None
        ending = dataclasses.replace(ending, cause="vanished", name=name or "")
        if not status and result.is_worker:
            ending = None  # that is how a pool ends its workers
    return dataclasses.replace(
        result, record=dataclasses.replace(result.record, origin=origin, ending=ending)
    )
