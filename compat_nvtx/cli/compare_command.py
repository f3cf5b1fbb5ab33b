"""Implement ``compat-nvtx compare``, which compares two runs and can fail on a regression."""

import argparse
import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..profiler.record import benchmarks, storing
from ..profiler.record.rows import Record
from ..profiler.report import markdown, page, summary, text
from ..profiler.report.benchmarks_view import benchmarks_view, pair_up
from ..profiler.report.changes import regressions
from ..profiler.report.comparison import Comparison, with_paired_roots
from ..profiler.report.comparison_view import ComparisonView
from ..profiler.report.counts import CountComparison
from ..profiler.report.counts_view import counts_view
from ..profiler.report.document import Document, Options, Section, Statement
from ..profiler.report.folding import Folding
from ..profiler.report.matching import matching_names, matching_rows
from ..profiler.report.overview import overview, title_of
from ..profiler.report.ranks import missing_ranks
from ..profiler.report.refusals import difference_of_threads, refusals_of_counts, refusals_of_times
from ..profiler.report.tallies import PEAK
from ..profiler.timeline import opening
from ..util import files
from ..util.errors import InputError
from ..util.tables import show, some_of
from .options import add_html, check_output, percentage, require_costs, whole_number

_MAX_NAMED = 12
_WORK = "The work of a step"


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "compare",
        help="compare two timing files, traces or folders of ranks, or two benchmark records",
        description="Exits with 1 on a regression past --fail-above, and with 2 if it could not compare.",
    )
    parser.add_argument("before", metavar="A.json")
    parser.add_argument("after", metavar="B.json")
    parser.add_argument(
        "--fail-above",
        type=percentage,
        metavar="PERCENT",
        help="fail if B is slower by more than this and its noise, or with --costs, does more by this",
    )
    add = parser.add_argument
    add("--only", action="append", metavar="PATTERN", help="only rows whose path or name matches can fail")
    add("--depth", type=whole_number(0), metavar="N", help="show only this many levels of ranges")
    add("--top", type=whole_number(0), default=5, metavar="N", help="how many of the largest changes to list")
    add("--costs", action="store_true", help="judge counts, such as FLOPs and bytes, in place of times")
    add("--markdown", action="store_true", help="print a short summary for a pull request")
    add_html(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    check_output("--html", options.html, [options.before, options.after])
    in_a, in_b = (opening.files_among([path]) for path in (options.before, options.after))
    if len(in_a) == len(in_b) == 1:
        document = _of_files(opening.read(in_a[0]), opening.read(in_b[0]), options)
    else:
        document = _of_ranks(_ranks_in(in_a), _ranks_in(in_b), options)
    depth = None if options.depth is None else options.depth + 1  # the whole step is no level of ranges
    show(markdown.render(document) if options.markdown else text.render(document, depth=depth), sys.stdout)
    return 1 if document.failure else 0


class _Verdict(NamedTuple):
    """This is the comparison of two records."""

    before: Record
    after: Record
    judged: Section
    sections: list[Section]
    """The HTML page shows these sections, which include ``judged``."""
    failed: list[str]


def _of_files(
    before: Record | files.JsonFile, after: Record | files.JsonFile, options: argparse.Namespace
) -> Document:
    needs_timing = options.costs or options.html is not None
    if (
        isinstance(before, Record)
        or isinstance(after, Record)
        or before.kind() == storing.KIND
        or needs_timing
    ):
        verdict = _judge(opening.as_record(before), opening.as_record(after), options)
        return _document(verdict, verdict.failed, [], options)
    return _of_benchmarks(benchmarks.from_file(before), benchmarks.from_file(after), options)


def _ranks_in(paths: Sequence[str]) -> dict[int, Record]:
    return opening.by_rank(list(map(opening.read_record, paths)), paths)


def _of_ranks(before: dict[int, Record], after: dict[int, Record], options: argparse.Namespace) -> Document:
    """Compare the jobs rank by rank. Show the first rank that fails in full, or else the first rank."""
    ranks = sorted(before.keys() & after.keys())
    if not ranks:
        raise InputError("the two jobs have no rank in common")
    unseen = [
        f"{side} has no record of rank {some_of(list(map(str, missing)), _MAX_NAMED)}."
        for side, own, other in (("A", before, after), ("B", after, before))
        if (missing := sorted({*missing_ranks(own), *other} - own.keys()))
    ]
    if options.fail_above is not None:
        _refuse_for(unseen)
    verdicts = {}
    for rank in ranks:
        try:
            verdicts[rank] = _judge(before[rank], after[rank], options)
        except InputError as error:
            raise InputError(f"rank {rank}: {error}") from None
    shown = min(ranks, key=lambda rank: not verdicts[rank].failed)
    lines = [Statement(line, is_bad=True) for line in unseen]
    lines += [
        Statement(f"Rank {rank}: {each.judged.headline or _changed_counts(each)}", is_bad=bool(each.failed))
        for rank, each in verdicts.items()
    ]
    lines.append(Statement(f"The rest is of rank {shown}. For another in full, compare its two files."))
    failed = [f"{name} on rank {rank}" for rank, each in verdicts.items() for name in each.failed]
    return _document(verdicts[shown], failed, lines, options)


def _changed_counts(verdict: _Verdict) -> str:
    counts = CountComparison(verdict.before, verdict.after).counts()
    changed = [count.title for count in counts if count.is_comparable and not count.is_the_same()]
    return (
        f"B differs, over all ranges, in {', '.join(changed)}."
        if changed
        else "No count that both runs know differs."
    )


def _judge(before: Record, after: Record, options: argparse.Namespace) -> _Verdict:
    if options.costs:
        require_costs(before, options.before)
        require_costs(after, options.after)
    after = with_paired_roots(before, after)
    has_counts = before.costs is not None and after.costs is not None
    counts = CountComparison(before, after) if has_counts else None
    of_times = of_counts = None
    failed: list[str] = []
    if not options.costs or options.html is not None:
        is_alike = before.costs and after.costs and before.costs.counted_by == after.costs.counted_by
        of_times, failed = _times(before, after, counts if is_alike else None, options)
    if options.costs:
        of_counts, failed = _counts(before, after, options)
    elif counts is not None:
        of_counts = counts_view(counts, options.top, _WORK, list(refusals_of_counts(before, after, None)))
    judged = of_counts if options.costs else of_times
    assert judged is not None
    return _Verdict(before, after, judged, list(filter(None, (of_times, of_counts))), failed)


def _document(
    verdict: _Verdict, failed: list[str], of_ranks: list[Statement], options: argparse.Namespace
) -> Document:
    """Return the document to print, and write the HTML page, which has more sections, if it was requested."""
    lead = [Section([], summary=of_ranks)] if of_ranks else []
    document = Document([*lead, verdict.judged], title_of(verdict.after), _failure(failed, options))
    if options.html is not None:
        run_b = overview(verdict.after, Options(top=options.top, has_details=True), "Run B")
        first = _opening(verdict.before, verdict.after, options)
        sections = [dataclasses.replace(first, summary=[*of_ranks, *first.summary]), *verdict.sections, run_b]
        files.write_atomically(options.html, page.render(dataclasses.replace(document, sections=sections)))
    return document


def _opening(before: Record, after: Record, options: argparse.Namespace) -> Section:
    """Return the page's first section, which names both files and says if a run ended abnormally."""
    first, second = _distinct_names(options.before, options.after)
    endings = [
        statement
        for side, record in (("B", after), ("A", before))
        for statement in summary.of_ending(record, Folding(record.rows).name_at, side)
    ]
    return Section([], facts=[f"A is {first}", f"B is {second}"], summary=endings)


def _distinct_names(*paths: str) -> list[str]:
    """Return the shortest path suffixes that tell the files apart, since a page may be shared."""
    parts = [Path(path).absolute().parts for path in paths]
    lengths = range(1, max(map(len, parts)) + 1)
    length = next((each for each in lengths if len({path[-each:] for path in parts}) > 1), 1)
    return [Path(*path[-length:]).as_posix() for path in parts]


def _counts(before: Record, after: Record, options: argparse.Namespace) -> tuple[Section, list[str]]:
    """Compare counts such as FLOPs, bytes and peak memory. Return their section and the names that fail."""
    only = matching_rows([before, after], options.only, "--only") if options.only else None
    counts = CountComparison(before, after, only)
    reasons, failed = list(refusals_of_counts(before, after, only)), []
    if options.fail_above is not None:
        if options.only:
            matching_rows([after], options.only, "in B, --only")  # this raises if nothing matches
        failed = [count.title for count in counts.counts() if count.has_risen(options.fail_above)]
        if failed == [PEAK] and (threads := difference_of_threads(before, after)):
            reasons.append(threads)
        _refuse_for(reasons)
    title = f"{_WORK}, only in {', '.join(options.only)}" if options.only else _WORK
    return counts_view(counts, options.top, title, reasons), failed


def _refuse_for(reasons: Sequence[str]) -> None:
    if reasons:
        raise InputError(f"the gate can give no verdict. {' '.join(reasons)}")


def _times(
    before: Record, after: Record, counts: CountComparison | None, options: argparse.Namespace
) -> tuple[Section | None, list[str]]:
    """Compare the times, and return the report section and the paths of the ranges that fail."""
    try:
        comparison = Comparison(before, after)
    except InputError:
        if options.costs:  # records with no range in common can still be compared by counts
            return None, []
        raise
    section = ComparisonView(comparison, counts).section(options.top)
    if options.costs:
        return section, []
    changes = [change for group in comparison.whole.walk() for change in (group, *group.members)]
    spellings = {change: comparison.spellings(change) for change in changes}
    gated = _gated([name for names in spellings.values() for name in names], options.only)
    if options.fail_above is None:
        return section, []
    _refuse_for(list(refusals_of_times(before, after)))
    if options.only:
        in_b = [name for change, names in spellings.items() if change.after is not None for name in names]
        matching_names(in_b, options.only, "in B, --only")
    found = regressions(comparison.whole, options.fail_above)
    failed = [change.path for change in found if spellings[change] & gated]
    # The deepest come first, since a parent often fails only for what is inside it.
    return section, sorted(failed, key=lambda path: -path.count("/"))


def _of_benchmarks(
    before: Sequence[benchmarks.PerfResult],
    after: Sequence[benchmarks.PerfResult],
    options: argparse.Namespace,
) -> Document:
    pairs = pair_up(before, after)
    changes = [pair.change for pair in pairs]
    gated, failed = _gated([change.name for change in changes], options.only), []
    if options.fail_above is not None:
        slower = (change for change in changes if change.verdict == "slower" and change.name in gated)
        failed = [change.name for change in slower if change.reading.ratio > 1 + options.fail_above / 100]
    return Document([benchmarks_view(before, after, pairs)], failure=_failure(failed, options))


def _gated(paths: list[str], patterns: list[str] | None) -> set[str]:
    return matching_names(paths, patterns, "--only") if patterns else set(paths)


def _failure(failed: list[str], options: argparse.Namespace) -> str:
    if not failed:
        return ""
    names = ", ".join(failed[:_MAX_NAMED])
    if len(failed) > _MAX_NAMED:
        names += f", and {len(failed) - _MAX_NAMED:,} more"
    return f"more than {options.fail_above:g}% {'higher' if options.costs else 'slower'}: {names}"
