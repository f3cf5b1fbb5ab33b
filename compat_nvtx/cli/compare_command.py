"""``compat-nvtx compare``."""

import argparse
import sys
from typing import Any

from ..bench import read_json
from ..bench.comparison import Pair, differences, pair_up
from ..files import kind_of
from ..tables import duration, printable, show, table
from .options import matching, percentage, whole_number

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
        help="fail if a result of B is slower by more than this, and by more than its noise",
    )
    add = parser.add_argument
    add("--only", action="append", metavar="PATTERN", help="only rows whose path or name matches can fail")
    add("--depth", type=whole_number(0), metavar="N", help="show only this many levels of ranges")
    add("--top", type=whole_number(0), default=5, metavar="N", help="how many of the largest changes to list")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    lines, failed = _timing(options) if kind_of(options.before) == "timing" else _benchmarks(options)
    if failed:
        named = ", ".join(failed[:_MAX_NAMED]) + f", and {len(failed) - _MAX_NAMED:,} more" * (
            len(failed) > _MAX_NAMED
        )
        lines.append("\n" + printable(f"FAIL: more than {options.fail_above:g}% slower: {named}"))
    show("\n".join(lines), sys.stdout)
    return int(bool(failed))


def _timing(options: argparse.Namespace) -> tuple[list[str], list[str]]:
    """The lines to print, and the names of what fails."""
    from ..timing import comparison, comparison_table, exports

    records = exports.read_record(options.before), exports.read_record(options.after)
    compared = comparison.Comparison(*records)
    paths = [each.path for _, line in compared.whole.walk() for each in (line, *line.members)]
    gated = _gated(paths, options.only)
    found = (
        [] if options.fail_above is None else list(comparison.regressions(compared.whole, options.fail_above))
    )
    # The deepest come first, since a parent often fails only for what is inside it.
    failed = sorted((each for each in found if each.path in gated), key=lambda each: -each.path.count("/"))
    text = comparison_table.comparison_text(compared, records, options.depth, options.top)
    return [text], [each.path for each in failed]


def _benchmarks(options: argparse.Namespace) -> tuple[list[str], list[str]]:
    before, after = read_json(options.before), read_json(options.after)
    pairs = pair_up(before, after)
    lines = [table(["result", "A", "B", "B/A", "noise", ""], list(map(_cells, pairs)), "<>>>><")]
    paired = {result.name for pair in pairs for result in (pair.before, pair.after)}
    for side, results in (("A", before), ("B", after)):
        if alone := [result.name for result in results if result.name not in paired]:
            lines.append(printable(f"Only in {side}: {', '.join(alone)}"))
    if different := differences(pairs):
        rows = [[name, *map(_shown, values)] for name, *values in different]
        lines.append(f"\nThe environments differ:\n{table(['', 'A', 'B'], rows, '<<<')}")
    else:
        lines.append("\nThe environments are the same.")
    gated, limit = _gated([pair.name for pair in pairs], options.only), options.fail_above
    return lines, [
        pair.name for pair in pairs if limit is not None and pair.name in gated and pair.regressed(limit)
    ]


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
