"""``compat-nvtx compare``."""

import argparse
from typing import Any

from ..bench import read_json
from ..bench.comparison import Pair, differences, pair_up
from ..files import kind_of
from ..tables import duration, printable, table
from .options import percentage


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
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    if kind_of(options.before) == "timing":
        return _compare_timing(options)
    before, after = read_json(options.before), read_json(options.after)
    pairs = pair_up(before, after)
    print(table(["result", "A", "B", "B/A", "noise", ""], list(map(_cells, pairs)), "<>>>><"))
    paired = {result.name for pair in pairs for result in (pair.before, pair.after)}
    for side, results in (("A", before), ("B", after)):
        if alone := [result.name for result in results if result.name not in paired]:
            print(printable(f"Only in {side}: {', '.join(alone)}"))
    if different := differences(pairs):
        rows = [[name, *map(_shown, values)] for name, *values in different]
        print(f"\nThe environments differ:\n{table(['', 'A', 'B'], rows, '<<<')}")
    else:
        print("\nThe environments are the same.")
    failed = [
        pair.name for pair in pairs if options.fail_above is not None and pair.regressed(options.fail_above)
    ]
    return _verdict(options.fail_above, failed)


def _compare_timing(options: argparse.Namespace) -> int:
    from ..timing import comparison, exports, text

    before, after = exports.read_record(options.before), exports.read_record(options.after)
    changes = comparison.changes(before, after)
    cells = [
        [
            text.shortened("/".join(each.path), 62),
            *map(text.milliseconds, (each.before_ms, each.after_ms)),
            "-" if each.ratio is None else f"{each.ratio:.3f}",
            "-" if each.noise is None else f"+-{each.noise:.3f}",
            each.verdict,
        ]
        for each in changes
    ]
    print(
        f"Steady time in a step, of {comparison.steps_of(before):,} and {comparison.steps_of(after):,} steps"
    )
    print(table(["range", "A", "B", "B/A", "noise", ""], cells, "<>>>><"))
    if len({row.clock for record in (before, after) for row in record.rows if row.count}) > 1:
        print("The rows are by different clocks.")
    limit = options.fail_above
    if limit is not None and (alone := sum(None in (each.before_ms, each.after_ms) for each in changes)):
        print(f"Ranges that are in one file only, and so cannot fail: {alone:,}")
    return _verdict(
        limit, ["/".join(each.path) for each in changes if limit is not None and each.regressed(limit)]
    )


def _verdict(limit: float | None, failed: list[str]) -> int:
    if failed:
        print("\n" + printable(f"FAIL: more than {limit:g}% slower: {', '.join(failed)}"))
    return int(bool(failed))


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
