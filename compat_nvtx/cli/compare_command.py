"""``compat-nvtx compare``."""

import argparse
import sys
from typing import Any, NamedTuple

from .. import markdown
from ..bench import read_json
from ..bench.comparison import Pair, differences, pair_up
from ..files import kind_of, write_atomically
from ..tables import duration, printable, show, table
from .options import add_html, check_output, matching, percentage, require_costs, whole_number

_MAX_NAMED = 12


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "compare",
        help="compare two timing files, or two benchmark records",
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


class _Outcome(NamedTuple):
    text: str
    markdown: list[str]
    """Its paragraphs."""
    failed: list[str]


def run(options: argparse.Namespace) -> int:
    check_output("--html", options.html, [options.before, options.after])
    is_timing = kind_of(options.before) == "timing" or options.costs or options.html is not None
    outcome = _timing(options) if is_timing else _benchmarks(options)
    failure = _failure(outcome.failed, options)
    if options.markdown:
        first = [f"**FAIL:** {markdown.text(markdown.Code(failure.removeprefix('FAIL: ')))}"] * bool(failure)
        show("\n\n".join([*first, *outcome.markdown]), sys.stdout)
    else:
        show("\n\n".join(filter(None, [outcome.text, failure])), sys.stdout)
    return int(bool(failure))


def _failure(failed: list[str], options: argparse.Namespace) -> str:
    if not failed:
        return ""
    more = f", and {len(failed) - _MAX_NAMED:,} more" * (len(failed) > _MAX_NAMED)
    how = "higher" if options.costs else "slower"
    return printable(f"FAIL: more than {options.fail_above:g}% {how}: {', '.join(failed[:_MAX_NAMED])}{more}")


def _timing(options: argparse.Namespace) -> _Outcome:
    from ..timing import exports

    records = exports.read_record(options.before), exports.read_record(options.after)
    only = _chosen(records, options.only) if options.costs and options.only else None
    outcome = _counts(records, only, options) if options.costs else _times(records, options)
    if options.html is not None:
        from ..timing.page import page_of_comparison

        write_atomically(options.html, page_of_comparison(*records, _failure(outcome.failed, options), only))
    return outcome


def _times(records: tuple[Any, Any], options: argparse.Namespace) -> _Outcome:
    from ..timing import comparison, comparison_table

    compared, limit = comparison.Comparison(*records), options.fail_above
    paths = [each.path for _, line in compared.whole.walk() for each in (line, *line.members)]
    gated = _gated(paths, options.only)
    found = [] if limit is None else [each.path for each in comparison.regressions(compared.whole, limit)]
    # The deepest come first, since a parent often fails only for what is inside it.
    failed = sorted((path for path in found if path in gated), key=lambda path: -path.count("/"))
    view = comparison_table.ComparisonView(compared)
    return _Outcome(view.as_text(options.depth, options.top), view.as_markdown(options.top), failed)


def _counts(records: tuple[Any, Any], only: set[Any] | None, options: argparse.Namespace) -> _Outcome:
    from ..timing.costing.counts import CountComparison
    from ..timing.costing.counts_table import CountsView

    for record, path in zip(records, (options.before, options.after), strict=True):
        require_costs(record, path)
    view, limit = CountsView(CountComparison(*records, only), options.top), options.fail_above
    failed = [each.title for each in view.counts if limit is not None and each.has_risen(limit)]
    return _Outcome(view.as_text(), view.as_markdown(), failed)


def _chosen(records: tuple[Any, Any], patterns: list[str]) -> set[Any]:
    from ..timing.folding import paths_called

    return paths_called((each.rows for each in records), lambda names: matching(names, patterns, "--only"))


def _benchmarks(options: argparse.Namespace) -> _Outcome:
    before, after = read_json(options.before), read_json(options.after)
    pairs = pair_up(before, after)
    header, cells, notes = ["result", "A", "B", "B/A", "noise", ""], list(map(_cells, pairs)), []
    paired = {result.name for pair in pairs for result in (pair.before, pair.after)}
    for side, results in (("A", before), ("B", after)):
        if alone := [result.name for result in results if result.name not in paired]:
            notes.append(printable(f"Only in {side}: {', '.join(alone)}"))
    different = [[name, *map(_shown, values)] for name, *values in differences(pairs)]
    environments = f"differ:\n{table(['', 'A', 'B'], different, '<<<')}" if different else "are the same."
    text = "\n".join([table(header, cells, "<>>>><"), *notes, f"\nThe environments {environments}"])
    summary = [markdown.table(header, [[markdown.Code(name), *rest] for name, *rest in cells], "<>>>><")]
    summary += [
        *map(markdown.text, notes),
        *[markdown.table(["differs", "A", "B"], different, "<<<")] * bool(different),
    ]
    gated, limit = _gated([pair.name for pair in pairs], options.only), options.fail_above
    failed = [
        pair.name for pair in pairs if limit is not None and pair.name in gated and pair.regressed(limit)
    ]
    return _Outcome(text, summary, failed)


def _gated(paths: list[str], patterns: list[str] | None) -> set[str]:
    return matching(paths, patterns, "--only") if patterns else set(paths)


def _cells(pair: Pair) -> list[str]:
    return [
        pair.name,
        duration(pair.before.median_seconds),
        duration(pair.after.median_seconds),
        "-" if pair.ratio is None else f"{pair.ratio:.3f}",
        "unknown" if pair.noise is None else f"+-{pair.noise:.3f}",
        pair.verdict,
    ]


def _shown(value: object) -> object:
    if isinstance(value, tuple):
        return ", ".join(map(str, value)) or "none"
    return "-" if value is None else value
