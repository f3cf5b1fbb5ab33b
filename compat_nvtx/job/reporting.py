"""One report, and the files that were asked for, from what the job's processes have handed in."""

import contextlib
import dataclasses
import functools
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from .. import files
from ..errors import InputError
from ..tables import printable, show
from ..timing import exports, ranks
from ..timing.cpu_peaks import with_cpu_peaks
from ..timing.handing_in import Delivery
from ..timing.origin import Origin
from ..timing.processes import rank, with_tag
from ..timing.rows import Record
from ..timing.summing import added_up
from ..timing.text import as_text
from .outputs import Outputs

_NOT_JOINED = (
    "No process of the job was seen to import torch. A script that sets PYTHONPATH must keep its old"
    " value in it, and Python must run without -I, -E and -S."
)


def with_peaks(delivery: Delivery) -> Delivery:
    if delivery.interpreter is None:
        return delivery
    return dataclasses.replace(delivery, record=with_cpu_peaks(delivery.record, delivery.interpreter))


def report(
    deliveries: Sequence[Delivery], lost: int, status: int, wanted: Mapping[str, str], outputs: Outputs
) -> bool:
    """``lost`` processes have timed something and kept it. Returns whether every file is written."""
    shown = _main_first(deliveries)
    theirs = {kind: outputs.written_by_the_job(path) for kind, path in wanted.items()}
    their_files = [file for each in theirs.values() for file in each]
    has_times = any(each.record.has_something() for each in shown)
    lines = []
    if has_times or not their_files:
        lines += [*_tables(shown), *shown[0].notes]
    if not (deliveries or lost or their_files):
        lines.append(_NOT_JOINED)
    if lost:
        lines.append(
            f"Processes that are left out, as they were killed, called os._exit or still run: {lost:,}"
        )
    lines += [f"kept {printable(file)}, which the job has written itself" for file in their_files]
    if has_times or not (their_files or (lost and not deliveries)):
        writes = [
            write
            for kind, path in wanted.items()
            for write in _writes(kind, path, shown, status, theirs[kind])
        ]
    elif "html" in wanted and not theirs["html"] and (records := _records_in(theirs.get("json", []))):
        writes = _writes("html", wanted["html"], _main_first(records), status, [])
    else:
        writes = []
    is_written = True
    for path, write in writes:
        try:
            write()
            lines.append(f"wrote {printable(path)}")
        except InputError as error:
            lines.append(f"compat_nvtx: {printable(error)}")
            is_written = False
    show("\n".join(lines), sys.stderr)
    return is_written


def _records_in(paths: Sequence[Path]) -> list[Delivery]:
    found = []
    for path in paths:
        with contextlib.suppress(InputError):
            found.append(Delivery(exports.read_record(path), is_worker=".pid" in path.name))
    return found


def _writes(
    kind: str, path: str, shown: list[Delivery], status: int, theirs: Sequence[Path]
) -> list[tuple[Path, Callable[[], None]]]:
    """Each file of one kind, and what writes it. None takes the place of one of ``theirs``."""
    if kind == "html":
        page = with_tag(path, "pid", os.getpid() if Path(path) in theirs else None)
        return [(page, functools.partial(_write_page, page, shown, status))]
    return [
        (own, functools.partial(_write, kind, own, delivery, status))
        for delivery, own in _names(shown, path, set(theirs))
    ]


def _main_first(deliveries: Sequence[Delivery]) -> list[Delivery]:
    """Those that have something to show. The main process is the oldest of them that is no worker.

    Of several that run one after another, it is the first that has steps.
    """
    ordered = sorted(deliveries, key=lambda each: (each.is_worker, each.began))
    shown = [each for each in ordered if each.record.has_something()]
    if shown and not shown[0].is_worker:
        in_turn = (
            each for each in shown if each is shown[0] or (each.began > shown[0].ended and not each.is_worker)
        )
        main = next((each for each in in_turn if each.record.step_count > 1), shown[0])
        return [main, *(each for each in shown if each is not main)]
    # With nothing timed anywhere, the process that has got furthest says the most.
    launcher = max(
        (each for each in ordered if not each.is_worker), key=lambda each: each.notes, default=None
    )
    return [launcher or Delivery(Record((), rank=rank())), *shown]


def _by_rank(shown: list[Delivery]) -> dict[int, Delivery]:
    """Empty unless there are several."""
    by_rank: dict[int, Delivery] = {}
    for each in shown:
        if each.record.rank is not None and each.record.has_something():
            by_rank.setdefault(each.record.rank, each)
    return by_rank if len(by_rank) > 1 else {}


def _tables(shown: list[Delivery]) -> Iterator[str]:
    by_rank = _by_rank(shown)
    in_ranks = set(map(id, by_rank.values()))
    main, *others = shown
    others = [each for each in others if id(each) not in in_ranks]
    if id(main) not in in_ranks and (main.record.has_something() or not shown[1:]):
        yield as_text(main.record, None if main.record.rank is None else f"rank {main.record.rank}")
    if by_rank:
        yield ranks.over_ranks({number: each.record for number, each in sorted(by_rank.items())}).as_text()
    if others:
        owner = f"{len(others):,} other processes together" if others[1:] else f"process {others[0].pid}"
        yield as_text(added_up([each.record for each in others]), owner)


def _names(shown: list[Delivery], path: str, taken: set[Path]) -> Iterator[tuple[Delivery, Path]]:
    for each in shown:
        own = with_tag(path, "rank", each.record.rank)
        if each.is_worker or own in taken:
            own = with_tag(with_tag(path, "pid", each.pid), "rank", each.record.rank)
        taken.add(own)
        yield each, own


def _write(kind: str, path: Path, delivery: Delivery, status: int) -> None:
    if kind == "trace":
        files.write_atomically(path, delivery.trace or exports.trace_text([]))
    else:
        (exports.save_csv if kind == "csv" else exports.save_json)(
            path, _with_status(delivery.record, status)
        )


def _write_page(path: Path, shown: list[Delivery], status: int) -> None:
    """It shows the ranks, or else the main process, or else all the others together."""
    from ..timing import page

    main, *others = (_with_status(each.record, status) for each in shown)
    if by_rank := _by_rank(shown):
        text = page.page_of_ranks(
            {number: _with_status(each.record, status) for number, each in by_rank.items()}
        )
    else:
        text = page.page_of(main if main.has_something() or not others else added_up(others))
    files.write_atomically(path, text)


def _with_status(record: Record, status: int) -> Record:
    origin = dataclasses.replace(
        record.origin or Origin(), exit_status=status if status >= 0 else 128 - status
    )
    return dataclasses.replace(record, origin=origin)
