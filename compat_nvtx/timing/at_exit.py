"""When a process ends, print the table and write the files that were asked for. Nothing is collective.

Under ``compat-nvtx run``, the process hands its record in, and the command does both.
"""

import atexit
import dataclasses
import multiprocessing.util
import os
import sys
import threading

from .. import signals
from ..errors import InputError
from ..listeners.device.clock import SECONDS_AT_EXIT
from ..listeners.totals.recorder import recorder
from ..settings import SETTINGS
from ..signals import ignoring, reraise_from_handler
from ..tables import printable, show
from . import exports, handing_in, origin, own_files
from .auto.steps import steps
from .control import snapshot
from .cpu_peaks import with_cpu_peaks
from .processes import describe_process, worker
from .rows import Record
from .text import as_text

_WRITERS = {"json": exports.write_json, "csv": exports.write_csv, "trace": exports.write_trace}
_SECONDS_FOR_ANOTHER_THREAD = 30
_finishing = threading.RLock()
_finished_in: int | None = None


def finish() -> None:
    """Report, once. If another thread is doing that, wait for it, since the caller will end the process."""
    global _finished_in
    # A program that has started the timing itself also prints it itself.
    if not (SETTINGS.timing or (recorder.has_been_on and own_files.FILES)):
        return
    with signals.postponed():
        if not _finishing.acquire(timeout=_SECONDS_FOR_ANOTHER_THREAD):
            return
        try:
            if _finished_in != os.getpid():
                _finished_in = os.getpid()
                _hand_in_or_report()
        finally:
            _finishing.release()


def _hand_in_or_report() -> None:
    recorder.device.wait_at_most(SECONDS_AT_EXIT)
    record = snapshot()
    is_handed_in = bool(handing_in.FOLDER) and handing_in.hand_in(_delivery(record))
    with ignoring(OSError, ValueError, AttributeError, RuntimeError):  # as in `_show_last`
        sys.stdout.flush()
    if not is_handed_in:
        _report(with_cpu_peaks(record, origin.interpreter()))


def _notes(record: Record) -> list[str]:
    if record.rows or recorder.step >= recorder.steps.start or worker():
        return []
    began = f"Timing was to begin at step {recorder.steps.start}, but {recorder.step} steps ended."
    return [f"{began} {steps.why_none()}"]


def _delivery(record: Record) -> handing_in.Delivery:
    trace = exports.trace_text(exports.trace_events()) if "trace" in own_files.FILES else None
    record = dataclasses.replace(record, origin=origin.of_this_process())
    return handing_in.Delivery(
        record, tuple(_notes(record)), trace, is_worker=worker() is not None, interpreter=origin.interpreter()
    )


def _report(record: Record) -> None:
    lines = [as_text(record, describe_process())] if record.has_something() else []
    lines += _notes(record) if lines or recorder.step else []
    for kind, path in own_files.FILES.items() if lines or recorder.timeline else ():
        try:
            if written := own_files.write(path, _WRITERS[kind], is_empty=not record.rows):
                lines.append(f"wrote {printable(written)}")
        except InputError as error:
            lines.append(f"compat_nvtx: {printable(error)}")
    if lines:
        _show_last("\n".join(lines))


def _show_last(text: str) -> None:
    """A stream may be closed or gone, or a signal may have interrupted a write to it (RuntimeError)."""
    with ignoring(OSError, ValueError, AttributeError):
        try:
            show(text, sys.stderr)
        except RuntimeError as error:
            reraise_from_handler(error)
            os.write(2, f"{text}\n".encode(errors="backslashreplace"))


def _in_worker(_: object = None) -> None:
    # multiprocessing ends a forked worker without running atexit.
    multiprocessing.util.Finalize(None, finish, exitpriority=0)


def register() -> None:
    atexit.register(finish)
    multiprocessing.util.register_after_fork(_in_worker, _in_worker)
    if worker():
        _in_worker()
