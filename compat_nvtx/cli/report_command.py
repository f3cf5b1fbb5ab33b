"""``compat-nvtx report``."""

import argparse
import dataclasses
import functools
import sys
from typing import Any

from ..errors import InputError
from ..files import write_atomically
from ..tables import show
from .options import add_html, add_peak, check_output, matching, require_costs, whole_number


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "report",
        help="show saved timing files",
        description="One file gives its table, and the files of several ranks give one table over them.",
    )
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="a file of `run --json`")
    add("--depth", type=whole_number(1), metavar="N", help="only this many levels of ranges")
    add("--unfold", action="store_true", help="every row and column, with whole names")
    add("--top", type=whole_number(0), default=5, metavar="N", help="how many of the largest to end with")
    add(
        "--range",
        action="append",
        metavar="PATTERN",
        help="list the kernels of these ranges, with their lines",
    )
    add_peak(parser)
    add_html(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    from ..timing import exports, page, ranks, text

    check_output("--html", options.html, options.files)
    records = list(map(exports.read_record, options.files))
    if options.range or options.peak:
        records = [_with_costs(records, options)]
    by_rank = _by_rank(records, options.files) if records[1:] else {}
    view = {"depth": options.depth, "fold": not options.unfold, "top": options.top}
    if options.range:
        from ..timing.costing.listing import kernels_of

        chosen = functools.partial(matching, patterns=options.range, option="--range")
        shown = "\n".join(kernels_of(records[0], chosen, fold=not options.unfold))
    elif by_rank:
        shown = ranks.over_ranks(by_rank).as_text(**view)
    else:
        shown = text.as_text(
            records[0], None if records[0].rank is None else f"rank {records[0].rank}", **view
        )
    if options.html is not None:
        write_atomically(options.html, page.page_of_ranks(by_rank) if by_rank else page.page_of(records[0]))
    show(shown, sys.stdout)
    return 0


def _by_rank(records: list[Any], files: list[str]) -> dict[int, Any]:
    by_rank: dict[int, Any] = {}
    for file, record in zip(files, records, strict=True):
        if record.rank is None or record.rank in by_rank:
            problem = "has no rank" if record.rank is None else f"is of rank {record.rank} too"
            raise InputError(f"{file} {problem}; several files must be those of one job's ranks")
        by_rank[record.rank] = record
    return by_rank


def _with_costs(records: list[Any], options: argparse.Namespace) -> Any:
    from ..timing.costing.peaks import with_given

    if records[1:]:
        raise InputError("--range and --peak take one file")
    require_costs(records[0], options.files[0])
    return dataclasses.replace(records[0], costs=with_given(records[0].costs, dict(options.peak)))
