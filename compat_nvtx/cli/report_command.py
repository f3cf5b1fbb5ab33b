"""Implement ``compat-nvtx report``, which shows saved timing files and traces."""

import argparse
import dataclasses
import sys
from typing import Any

from ..profiler.launcher.processes import name_of_process, with_tag
from ..profiler.record.rows import Record
from ..profiler.record.steps import with_step_work
from ..profiler.record.storing import save_json
from ..profiler.report import page, text
from ..profiler.report.document import Document, Options
from ..profiler.report.kernels_view import kernels_view
from ..profiler.report.matching import matching_rows
from ..profiler.report.overview import document_of, title_of
from ..profiler.report.ranks import RankReport
from ..profiler.timeline.opening import by_rank, files_among, read_record
from ..util.errors import InputError
from ..util.files import write_atomically
from ..util.tables import show
from .options import add_html, add_peak, check_output, require_costs, whole_number


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "report",
        help="show saved timing files, or traces",
        description="One file gives its table, and the files of several ranks give one table over them.",
    )
    add = parser.add_argument
    add(
        "files",
        nargs="+",
        metavar="FILE",
        help="a file of `run --json`, a trace of torch.profiler or Nsight Systems, or a folder of ranks",
    )
    add("--json", metavar="FILE", help="save the record, which opens far more quickly than a trace")
    add("--depth", type=whole_number(1), metavar="N", help="only this many levels of ranges")
    add("--unfold", action="store_true", help="every row, column and list, with whole names")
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
    check_output("--html", options.html, options.files)
    check_output("--json", options.json, options.files)
    files = files_among(options.files)
    records = [read_record(file) for file in files]
    if options.range or options.peak:
        records = [_with_costs(records, options)]
    record = records[0]
    view = Options(is_folded=not options.unfold, top=options.top, has_details=options.html is not None)
    if len(records) > 1:
        document = Document(RankReport(by_rank(records, files)).sections(view), title_of(record))
    else:
        document = document_of(record, view, name_of_process(record.rank, None))
    if options.json is not None:
        for each in records:
            save_json(with_tag(options.json, "rank", each.rank if len(records) > 1 else None), each)
    if options.html is not None:
        write_atomically(options.html, page.render(document))
    if options.range and record.costs:
        chosen = matching_rows(records, options.range, "--range")
        document = Document([kernels_view(record.rows, record.costs, chosen, is_folded=view.is_folded)])
    show(
        text.render(
            document, depth=options.depth, is_trimmed=view.is_folded, fits=options.top <= Options().top
        ),
        sys.stdout,
    )
    return 0


def _with_costs(records: list[Record], options: argparse.Namespace) -> Record:
    record, *others = records
    if others:
        raise InputError("--range and --peak take one file")
    require_costs(record, options.files[0])
    if not options.peak:
        return record
    costs = record.costs and record.costs.with_given_peaks(dict(options.peak))
    return with_step_work(dataclasses.replace(record, costs=costs))
